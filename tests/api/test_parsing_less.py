"""`select`, `drop`, `as_dict` and `columns` give what parsing each record in full would."""

import math
import random

import pytest
from google.protobuf import descriptor_pb2, struct_pb2
from google.protobuf.message import DecodeError

import pbstream
from pbstream.messages import dicts_kernel
from pbstream.messages.plain import from_dict
from pbstream.protos import Example, SequenceExample

pytestmark = pytest.mark.kernel
NAMES = ["a", "b", "é", "image/x", "image/y", "", "zz" * 80]
VALUES = [
    lambda rng: rng.choice([0, 1, 300, 65535, 65536, -1, 2**63 - 1, -(2**63)]),
    lambda rng: rng.choice([0.5, -0.0, math.inf, 3.0]),
    lambda rng: rng.randbytes(rng.randrange(4)),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def features(rng):
    names = rng.sample(NAMES, rng.randrange(len(NAMES)))
    kinds = (rng.choice(VALUES) for _ in names)
    return {
        n: [k(rng) for _ in range(rng.choice([0, 1, 2, 40]))]
        for n, k in zip(names, kinds, strict=True)
    }


def message(rng, cls):
    if cls is Example:
        return pbstream.example(features(rng))
    steps = {name: [values] * rng.randrange(3) for name, values in features(rng).items()}
    return pbstream.sequence_example(features(rng), steps)


def by_the_runtime(message):
    def values(feature):
        return list(getattr(feature, kind).value) if (kind := feature.WhichOneof("kind")) else []

    def plain(held):
        return {name: values(held.feature[name]) for name in sorted(held.feature)}

    if isinstance(message, Example):
        return plain(message.features)
    lists = message.feature_lists.feature_list
    steps = {name: list(map(values, lists[name].feature)) for name in sorted(lists)}
    return {"context": plain(message.context), "feature_lists": steps}


@pytest.mark.parametrize("cls", [Example, SequenceExample])
def test_dicts_are_those_of_parsed_records_however_these_are_spoilt(cls):
    rng, records = random.Random(0), []
    for _ in range(600):
        record = bytearray(message(rng, cls).SerializeToString())
        if record and rng.random() < 0.5:
            record[rng.randrange(len(record))] = rng.choice([0, 1, 8, 10, 13, 18, 26, 128, 255])
        records.append(bytes(record) + rng.choice([b"", b"", b"\x18\x01", *records[-1:]])[:3000])
    pbstream.write("a", records)
    expected, bad = [], []
    for index, record in enumerate(records):
        try:
            expected.append(by_the_runtime(cls.FromString(record)))
        except (DecodeError, UnicodeDecodeError):
            bad.append(index)
    faults = []
    assert repr(list(pbstream.read("a", cls, as_dict=True, on_error=faults.append))) == repr(
        expected
    )
    assert [fault.index for fault in faults] == bad and 50 < len(bad) < 400


def test_usual_records_need_no_message():
    unpacked = bytes.fromhex("0a1b0a0b0a016112061a04080108020a0c0a0162120712050d0000803f")
    assert dicts_kernel.example_dict(unpacked) == {"a": [1, 2], "b": [1.0]}
    rng = random.Random(1)
    for cls, kernel in (Example, "example_dict"), (SequenceExample, "sequence_dict"):
        for each in (message(rng, cls) for _ in range(50)):
            assert getattr(dicts_kernel, kernel)(each.SerializeToString()) == by_the_runtime(each)


@pytest.mark.parametrize("name", ["a", "a.jsonl"])
@pytest.mark.parametrize("cls", [Example, SequenceExample])
def test_dicts_are_written_as_they_are_read(name, cls):
    rng = random.Random(2)
    dicts = [by_the_runtime(message(rng, cls)) for _ in range(50)]
    pbstream.write(name, dicts, cls)
    assert list(pbstream.read(name, cls, as_dict=True)) == dicts
    assert pbstream.Dataset(name, cls, as_dict=True)[10:20] == dicts[10:20]


@pytest.mark.parametrize("as_dict", [False, True])
def test_select_and_drop_on_reads(as_dict):
    rng = random.Random(3)
    rows = [features(rng) for _ in range(200)]
    pbstream.write("a", rows)
    options = {"select": ["a", "image/*"], "drop": "image/y", "as_dict": as_dict}
    kept = [{name: row[name] for name in ("a", "image/x") if name in row} for row in rows]
    dataset = pbstream.Dataset("a", Example, **options)
    for found in pbstream.read("a", Example, **options), dataset, dataset[:]:
        assert [each if as_dict else by_the_runtime(each) for each in found] == kept
    with pytest.raises(pbstream.Error, match="no record has"):
        pbstream.Dataset("a", Example, drop="emial")


def changes(seen):
    """Removes, replaces, adds, drops and doubles, by what it sees."""
    assert seen.keys() <= {"a", "b"}
    choice = sum(map(len, seen.values())) % 7
    results = [{}, {"a": [7]}, {**seen, "new": [1]}, {"é": [b"over"]}, seen][choice % 5]
    return [[results], [], [results, seen]][max(0, choice - 4)]


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_function_of_some_features_leaves_the_rest(as_dict):
    rng = random.Random(4)
    rows = [features(rng) for _ in range(400)]
    pbstream.write("a", rows)
    function = changes if as_dict else lambda m: map(pbstream.example, changes(by_the_runtime(m)))
    pbstream.convert("a", "b", Example, map=function, columns=["a", "b"], as_dict=as_dict, jobs=1)
    expected = [
        {name: value for name, value in row.items() if name not in ("a", "b")} | result
        for row in rows
        for result in changes({name: row[name] for name in ("a", "b") if name in row})
    ]
    assert list(pbstream.read("b", Example, as_dict=True)) == expected
    sizes = [len(from_dict(row)) for row in expected]  # so no replaced value lingers on the wire
    assert all(len(r) <= size for r, size in zip(pbstream.read("b"), sizes, strict=True))


def test_a_function_of_some_fields_leaves_the_rest():
    cls = descriptor_pb2.FileDescriptorProto
    options = {"java_package": "j", "go_package": "g", "objc_class_prefix": "o"}
    pbstream.write("a", [cls(name="n", package="p", dependency=["d"], options=options)])

    def change(seen):
        assert seen == cls(name="n", options={"go_package": "g"})
        return cls(dependency=["e"], options={"go_package": "G", "java_package": "J"})

    pbstream.convert("a", "b", cls, map=change, columns=["name", "options.go_package"], jobs=1)
    options |= {"go_package": "G", "java_package": "J"}
    assert list(pbstream.read("b", cls)) == [cls(package="p", dependency=["e"], options=options)]
    with pytest.raises(pbstream.Error, match="name the whole"):
        pbstream.convert("a", "c", cls, map=change, columns=["message_type.name"])
    with pytest.raises(pbstream.Error, match="must be a FileDescriptorProto"):
        pbstream.convert("a", "c", cls, map=lambda _: Example(), columns=["name"])


def test_a_dead_letter_has_the_whole_record_and_a_predicate_sees_it():
    pbstream.write("a", [{"n": n, "rest": n} for n in range(4)])
    summary = pbstream.convert(
        "a",
        "b",
        Example,
        where=lambda row: row["rest"] != [3],
        map=lambda row: {"n": 6 // row["n"][0]},
        columns=["n"],
        as_dict=True,
        dead_letter="dead",
    )
    assert (summary.written, summary.dropped, summary.failed) == (2, 1, 1)
    [letter] = pbstream.read("dead", Example, as_dict=True)
    assert letter["payload"] == [next(pbstream.read("a"))]
    with pytest.raises(pbstream.Error, match="no record has"):
        pbstream.convert("a", "c", Example, map=lambda row: row, columns=["m"])


def test_dicts_lose_no_field_unasked():
    pbstream.write("a", [pbstream.sequence_example({"n": 1}, {"steps": [[1]]})])
    with pytest.raises(pbstream.DecodeError, match="SequenceExample"):
        pbstream.convert("a", "b", Example, map=lambda row: row, as_dict=True)
    with pytest.raises(pbstream.Error, match="is for Examples"):
        pbstream.read("a", struct_pb2.Struct, as_dict=True)
    with pytest.raises(pbstream.Error, match="goes with"):
        pbstream.convert("a", "b", Example, as_dict=True)


@pytest.mark.slow
def test_on_beam_and_the_command(tmp_path):
    import apache_beam as beam

    from pbstream.beam import ReadRecords, WriteRecords
    from pbstream.cli.app import run

    pbstream.write("a", [{"n": n, "m": 1, "rest": 0} for n in range(3)])
    with beam.Pipeline(argv=["--runner=FnApiRunner"]) as pipeline:
        rows = pipeline | ReadRecords("a", Example, as_dict=True, drop="rest")
        _ = rows | beam.Map(lambda row: {**row, "k": 2}) | WriteRecords("b.parquet")
    (tmp_path / "f.py").write_text("def f(row):\n    return {'n': len(row) + row['n'][0]}\n")
    assert run(["convert", "b.parquet", "c", "--map", "f.py:f", "--columns", "n", "--as-dict"]) == 0
    expected = [{"k": [2], "m": [1], "n": [n]} for n in (1, 2, 3)]
    assert list(pbstream.read("c", Example, as_dict=True)) == expected
