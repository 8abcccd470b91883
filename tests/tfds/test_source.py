"""`FOLDER#SPLIT` as a source, on every front."""

import json
import re
from pathlib import Path

import fsspec
import pytest

import pbstream
from pbstream.protos import Example
from tests.cli.conftest import cli  # noqa: F401
from tests.formats.test_fronts import COUNTERS, READERS, by_engine, ids
from tests.formats.test_real_files import fingerprint
from tests.tfds.support import edit_info, features, make_folder, numbered

SLICES = {
    "train": range(100),
    "all": range(110),
    "train[25:85]": range(25, 85),
    "train[-3:]": range(97, 100),
    "train[:12.5%]": range(12),
    "train[2shard]": range(30, 80),
    "train[:-1shard]": range(80),
    "train[40:45] + test[:2]+train[32:35]": [*range(40, 45), 100, 101, 32, 33, 34],
    "train[5:5]": [],
}


@pytest.fixture(params=["tfrecord", "array_record"])
def form(request):
    numbered(form=request.param)
    return request.param


@pytest.mark.parametrize("spec", SLICES)
def test_every_front_gives_the_slice(form, spec):
    source, expected = f"d#{spec}", list(SLICES[spec])
    for front in READERS.values() if expected else [READERS["read"]]:
        assert front(source) == expected
    assert [count(source) for count in COUNTERS.values()] == [len(expected)] * 2
    assert ids(pbstream.Dataset(source, Example)) == expected
    assert sorted(READERS["read"](source, shuffle=1)) == sorted(expected)
    shares = [READERS["read"](source, shard=(n, 3)) for n in range(3)]
    assert sorted(number for share in shares for number in share) == sorted(expected)
    by_engine(source, "copy.tfrecord")
    assert READERS["read"]("copy.tfrecord") == expected


def test_positions_and_indexes_keep_to_the_slice(form):
    source = "d#train[40:45]+train[60:65]"
    if form == "tfrecord":
        assert pbstream.write_index(source).written == 100
    assert pbstream.count(source) == 10
    for taken in 2, 5, 7:
        reader = pbstream.read(source, Example, limit=taken)
        found = ids(reader) + ids(pbstream.read(source, Example, start=reader.position))
        assert found == [*range(40, 45), *range(60, 65)]
        assert ids(pbstream.Dataset(source, Example, start=reader.position)) == found[taken:]
        assert ids(pbstream.Dataset(source, Example, limit=taken)) == found[:taken]
    placed = [position for position, _ in pbstream.read(source, with_position=True)]
    assert list(map(pbstream.Dataset(source).position, range(10))) == placed


def test_shares_of_a_slice_are_even():
    numbered()
    assert all(8 <= pbstream.count("d#train[10:31]", shard=(n, 2)) <= 13 for n in range(2))


def test_a_state_of_one_slice_is_refused_by_another():
    numbered()
    state = pbstream.read("d#train[1:5]").state_dict()
    with pytest.raises(pbstream.Error):
        pbstream.read("d#train[2:6]").load_state_dict(state)


def test_from_a_store(form):
    fsspec.filesystem("memory").put("d", f"/tfds-{form}", recursive=True)
    try:
        assert READERS["read"](f"memory://tfds-{form}#train[25:35]") == list(range(25, 35))
        assert pbstream.tfds.load(f"memory://tfds-{form}", "test")[3]["id"] == 103
    finally:
        fsspec.filesystem("memory").rm(f"/tfds-{form}", recursive=True)


def test_a_folder_with_several_splits_needs_one_named():
    numbered("data/toy/1.0.0")
    for source in "data/toy/1.0.0", "data/toy/1.0.0/*", "data":
        with pytest.raises(pbstream.Error, match=r"splits train, test: .* data/toy/1.0.0#train"):
            pbstream.count(source, allow_missing=True)
    assert pbstream.verify("data").records == 110
    assert pbstream.count("data/toy/1.0.0/*-test.*") == 10
    with pytest.raises(pbstream.NoMatchError, match=r"such as data/toy/1\.0\.0/"):
        pbstream.count("data/toy#train")
    numbered("data/toy/2.0.0")
    with pytest.raises(pbstream.Error, match="among other files"):
        pbstream.count("data")


def test_one_split_needs_no_name_and_a_file_may_have_the_mark():
    assert pbstream.count(make_folder("one", features(), {"train": [[{"a": 1}]]})) == 1
    pbstream.write("take#2", [b"a"])
    assert pbstream.count("take#2") == 1


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("trian", "no split 'trian': choose from train, test"),
        ("train[:101]", "past the 100 records"),
        ("train[9shard]", "no shard 9"),
        *((each, "write it as in") for each in ("train[5]", "train[:]", "train[1%:2shard]", "a b")),
        *((each, "write it as in") for each in ("train[:101%]", "train[1.5:]", "train[1:2:3]")),
    ],
)
def test_a_wrong_split_is_named(spec, cause):
    numbered()
    with pytest.raises(pbstream.Error, match=re.escape(cause)):
        pbstream.count(f"d#{spec}")


@pytest.mark.parametrize("stated", [49, 51])
def test_a_shard_of_the_wrong_length_is_named(form, stated):
    edit_info(lambda info: info["splits"][0]["shardLengths"].__setitem__(2, str(stated)))
    cause = f"00002-of-00004.*has 50 records, but dataset_info.json states {stated}"
    for front in *READERS.values(), *COUNTERS.values(), pbstream.Dataset:
        for source in "d#train", "d#train[40:]":
            with pytest.raises(pbstream.RecordError, match=cause):
                front(source)
    [error] = pbstream.verify("d").errors
    assert re.search(cause, str(error))


@pytest.mark.parametrize(
    ("stated", "shares", "options"),
    [
        (51, 3, {}),
        (50, 3, {}),
        (49, 7, {"shuffle": 0}),
        (51, 1, {"shuffle": 0, "shuffle_buffer": 40, "shuffle_bytes": 600}),
    ],
)
def test_the_length_of_a_shard_that_is_read_in_parts_is_checked(form, stated, shares, options):
    edit_info(lambda info: info["splits"][0]["shardLengths"].__setitem__(2, str(stated)))
    errors, found = [], []
    for share in range(shares):
        given = {"shard": (share, shares), "on_error": errors.append, **options}
        found += ids(pbstream.read("d#train", Example, **given))
    assert sorted(found) == list(range(100))
    expected = f"the shard has 50 records, but dataset_info.json states {stated}"
    assert [error.reason for error in errors] == [expected] * (stated != 50)


def test_a_missing_shard_matters_only_to_slices_that_reach_it():
    numbered()
    Path("d/toy-train.tfrecord-00003-of-00004").unlink()
    with pytest.raises(pbstream.NoMatchError, match="00003-of-00004 is missing"):
        pbstream.count("d#train")
    assert pbstream.count("d#train[:80]") == pbstream.count("d#train", allow_missing=True) == 80
    assert [error.path for error in pbstream.verify("d").errors] == [
        "d/toy-train.tfrecord-00003-of-00004"
    ]


@pytest.mark.parametrize("template", ["../{SHARD_INDEX}", "/{SHARD_INDEX}", "s3://b/{SHARD_INDEX}"])
def test_no_path_leaves_the_folder(template):
    numbered()
    pbstream.write("00000", [b"outside"] * 10)
    edit_info(lambda info: info["splits"][1].update(filepathTemplate=template))
    with pytest.raises(pbstream.Error, match="outside its folder"):
        pbstream.count("d#test")


@pytest.mark.parametrize("text", ["", "[]", '{"splits": [{"shardLengths": ["x"], "name": "a"}]}'])
def test_a_malformed_description_is_named(text):
    numbered()
    Path("d/dataset_info.json").write_text(text)
    with pytest.raises(pbstream.Error, match=r"d/dataset_info\.json"):
        pbstream.count("d#train")


def test_the_published_folder(corpus):
    folder = corpus.parent / "published"
    entries = json.loads((folder / "manifest.json").read_text())
    entry = next(each for each in entries if "builder-validation.tfrecord-00001" in each["path"])
    found = fingerprint(pbstream.read(f"{folder}/maxtext-c4#validation[50%:]"))
    assert found == (100, entry["sha256_of_payloads"])
    assert isinstance(pbstream.tfds.load(folder / "maxtext-c4", "validation")[150]["text"], bytes)


def test_the_command_shows_features_and_class_names(cli):  # noqa: F811
    numbered()
    assert cli("count", "d#train[:10%]").out == "10\n"
    assert cli("verify", "d").status == 0 and cli("repair", "d", "out").status == 1
    for command in ["schema"], ["stats"], ["head", "--format", "table"]:
        shown = cli(*command, "d#test")
        assert "toy 1.0.0: train (100), test (10)" in shown.out and not shown.err
        assert re.search(r"label +class label +int64 +\(\) +2: cat, dog", shown.out)
        assert command == ["schema"] or "1 dog" in shown.out
    assert cli("schema", "d#test", "--json").json["tfds"]["features"][0]["dtype"] == "int32"


@pytest.mark.slow
def test_beam():
    import apache_beam as beam

    from pbstream.beam import Convert, ReadRecords, WriteRecords

    source = f"{numbered()}#train[25:85]"
    with beam.Pipeline(argv=["--runner=FnApiRunner"]) as pipeline:
        _ = pipeline | Convert(source, "converted.tfrecord", Example, split_size=500)
        _ = pipeline | ReadRecords(source, Example, split_size=500) | WriteRecords("read.tfrecord")
    for copy in "converted.tfrecord", "read.tfrecord":
        assert sorted(READERS["read"](copy)) == list(range(25, 85))


def test_the_parquet_form_is_refused_with_advice_that_works():
    stored = [{"data": pbstream.example({"id": n}).SerializeToString()} for n in range(3)]
    make_folder("d", features(), {"train": [stored]}, "parquet")
    for front in pbstream.count, pbstream.tfds.load:
        with pytest.raises(pbstream.Error, match="parquet form"):
            front("d#train")
    column = pbstream.read_table("d/*-train.*", Example, schema="infer")["data"]
    assert pbstream.decode(column, Example)["id"].to_pylist() == [[0], [1], [2]]
