import json
import math
import pickle
import random
import statistics as plain
import sys
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from pbstream import Scan, statistics
from pbstream.core.errors import DecodeError, Error
from pbstream.protos import Example, SequenceExample
from pbstream.stats import Statistics, frequencies, images, records, walking
from pbstream.stats.distribution import MAX_BINS, Distribution
from tests.where.support import example, sequence_example, visit_type
from tests.wire import T

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def features_of(result, **options):
    facts = result.to_dict(**options)
    assert json.loads(json.dumps(facts, allow_nan=False)) == facts
    return {feature["name"]: feature for feature in facts["features"]}


def common(feature):
    return [(item["value"], item["count"]) for item in feature["most_common"]]


def written(tmp_path, messages):
    path = tmp_path / "data.tfrecord"
    path.write_bytes(T(*(m if isinstance(m, bytes) else m.SerializeToString() for m in messages)))
    return str(path)


NUMBERS = {
    "small": lambda rng: rng.randrange(-3, 9),
    "ids": lambda rng: 2**62 + rng.randrange(100),
    "any int64": lambda rng: rng.choice([-(2**63), 2**63 - 1, rng.getrandbits(62)]),
    "uint64": lambda rng: 2**64 - 1 - rng.getrandbits(rng.randrange(1, 63)),
    "unit": lambda rng: rng.random(),
    "close": lambda rng: 1 + rng.randrange(3) * 2**-52,
    "extreme": lambda rng: rng.choice([-1, 1]) * rng.choice([sys.float_info.max, 5e-324, 0.0, 1.0]),
    "tiny": lambda rng: rng.randrange(-50, 50) * 5e-324,
}


@pytest.mark.parametrize("name", NUMBERS)
@pytest.mark.parametrize("piece", [1, 7, 200])
def test_a_distribution_is_the_same_however_it_is_pieced_together(name, piece):
    rng = random.Random(name)
    numbers = [NUMBERS[name](rng) for _ in range(200)]
    array = np.array(numbers, np.uint64 if name == "uint64" else None)
    total = Distribution()
    for start in range(0, len(numbers), piece):
        total.merge(Distribution.of(array[start : start + piece]))
    facts = total.to_dict()
    assert (facts["min"], facts["max"]) == (min(numbers), max(numbers))
    assert (facts["count"], facts["zeros"]) == (200, numbers.count(0))
    close = {"abs": max(1e-13 * max(map(abs, numbers)), 1e-321)}
    assert facts["mean"] == pytest.approx(float(sum(map(Fraction, numbers)) / 200), **close)
    assert facts["std"] == pytest.approx(plain.pstdev(numbers), **close)
    bins = facts["histogram"]
    assert bins == Distribution.of(array).to_dict()["histogram"] and len(bins) <= MAX_BINS
    for each in bins:
        closed = each is bins[-1] or isinstance(numbers[0], int)
        inside = [
            each["low"] <= n < each["high"] or (closed and n == each["high"]) for n in numbers
        ]
        assert each["count"] == sum(inside)


def test_presence_kinds_and_values():
    values = [1, [2, 2], 2.0, 0.1, [math.nan, math.inf], [], None, b"a"]
    messages = [*(example(x=value) for value in values), example(never=None)]
    result = Statistics(Example).add(messages)
    x, never = map(features_of(result).get, ("x", "never"))
    assert (result.records, result.payload_bytes) == (9, sum(m.ByteSize() for m in messages))
    assert [x[key] for key in ("present", "missing", "kindless", "empty")] == [7, 2, 1, 1]
    assert x["kinds"] == {"bytes": 1, "float": 3, "int64": 3}
    assert (x["values"], x["lengths"]["min"], x["lengths"]["max"]) == (8, 0, 2)
    assert [x["numbers"][key] for key in ("min", "max", "nans", "infinities")] == [0.1, 2, 1, 1]
    assert common(x) == [(2, 3), (0.1, 1), (1, 1), ("a", 1)]
    assert (x["distinct"], x["count_error"]) == (4, 0)
    assert (never["kinds"], never["present"], never["kindless"]) == ({}, 0, 1)


def test_without_values_the_rest_is_the_same():
    messages = [example(x=[1, 2], y=b"a"), example(x=0.5)]
    full = features_of(Statistics(Example).add(messages))
    for name, feature in features_of(Statistics(Example, values=False).add(messages)).items():
        assert feature.items() < full[name].items() and "most_common" not in feature


def test_long_and_binary_values():
    long = ("a" + "é" * 100).encode()
    messages = [example(x=[long, long, long + b"!", b"\xff\0"])]
    first, second, third = features_of(Statistics(Example).add(messages))["x"]["most_common"]
    assert (first["value"], first["size"], first["count"]) == ("a" + "é" * 39, 201, 2)
    assert (first["shortened"], first["binary"]) == (True, False)
    assert (second["size"], second["count"]) == (202, 1)
    assert (third["value"], third["binary"]) == (r"\xff\x00", True)


@pytest.mark.parametrize("form", [int, lambda number: b"%d" % number])
def test_approximate_counts_keep_their_promise_in_bounded_memory(form, monkeypatch):
    monkeypatch.setattr(frequencies, "CAPACITY", 50)
    rng, result, truth, sizes = random.Random(0), Statistics(Example), Counter(), []
    for step in range(40):
        values = [int(rng.paretovariate(0.3)) % 10**9 for _ in range(500)]
        values += [-1] * 90 * (step >= 20)  # a latecomer
        truth.update(map(str, values))
        result.add([example(x=list(map(form, values)))])
        sizes.append(len(pickle.dumps(result)))
    x = features_of(result)["x"]
    assert x["distinct"] is None and 0 < x["count_error"] <= truth.total() / 50
    assert [str(value) for value, _ in common(x)[:3]] == [v for v, _ in truth.most_common(3)]
    assert all(0 <= truth[str(value)] - count <= x["count_error"] for value, count in common(x))
    assert max(sizes) < sizes[0] + 2000


def test_values_that_never_repeat_give_examples():
    result = Statistics(Example).add([example(x=[b"%d" % n for n in range(3000)])])
    x = features_of(result.merge(pickle.loads(pickle.dumps(result))))["x"]
    assert (x["most_common"], x["distinct"]) == ([], None)
    assert [item["value"] for item in x["examples"]] == ["0", "1", "2"]


def test_merging_pickled_parts_is_like_adding_all_and_leaves_them_alone():
    rng = random.Random(1)
    messages = [
        example(**{f"f{rng.randrange(5)}": rng.choice([1, 4, [2, 3], 0.5, b"a", PNG, [], None])})
        for _ in range(256)
    ]
    parts = [Statistics(Example).add(messages[at : at + 64]) for at in range(0, 256, 64)]
    before = parts[0].to_dict()
    merged = Statistics(Example).merge(parts[0])
    for part in parts[1:]:
        merged.merge(pickle.loads(pickle.dumps(part)))

    def rounded(result):
        features = features_of(result, images=True).values()
        text = json.dumps([{**feature, "examples": None} for feature in features])
        return json.loads(text, parse_float=lambda number: round(float(number), 9))

    assert rounded(merged) == rounded(Statistics(Example).add(messages))
    assert parts[0].to_dict() == before


def test_what_does_not_belong_together_is_refused():
    with pytest.raises(Error, match="merge only"):
        Statistics(Example).merge(Statistics(Example, values=False))
    with pytest.raises(Error, match=r"not of tensorflow\.SequenceExample"):
        Statistics(Example).add([SequenceExample()])
    with pytest.raises(Error, match="columns= needs the message type"):
        Statistics(columns=["x"])


def test_sparse_features_are_decoded_in_pieces(monkeypatch):
    monkeypatch.setattr(walking, "MAX_CELLS", 500)
    messages = [example(shared=1, **{f"f{n}": n}) for n in range(100)]
    features = features_of(Statistics(Example).add(messages))
    assert features.pop("shared")["present"] == 100
    assert [common(features[f"f{n}"]) for n in range(100)] == [[(n, 1)] for n in range(100)]


def test_feature_lists():
    messages = [
        sequence_example({"x": 7}, x=[[1, 2], None, [0.5]]),
        sequence_example({}, x=[]),
        sequence_example({}),
    ]
    context, steps = Statistics(SequenceExample).add(messages).to_dict()["features"]
    assert (context["feature_list"], common(context)) == (False, [(7, 1)])
    assert [steps[key] for key in ("present", "missing", "empty", "kindless")] == [2, 1, 1, 1]
    assert (steps["steps"]["max"], steps["lengths"]["max"], steps["values"]) == (3, 2, 3)
    assert steps["kinds"] == {"float": 1, "int64": 1}


def test_leaf_fields_of_a_message():
    visit = visit_type()
    messages = [
        visit(kind="TAP", key=2**64 - 1, device={"os": "ios"}, tags={"a": "b"}, mark={}, paid=True),
        visit(
            kind=9,
            items=[{"words": ["a", "b"], "device": {"width": 4}}, {"words": ["a"]}],
            time={"seconds": -62135596800},
            stay={"seconds": 1, "nanos": 500_000_000},
            previous={"id": 1},
        ),
        visit(kind="TAP", price=2.5, time={"seconds": 86400}),
    ]
    result = Statistics(visit).add(messages[:1]).add(messages[1:])
    fields = features_of(pickle.loads(pickle.dumps(result)))
    assert list(fields)[:3] == ["id", "key", "label"]
    assert fields["key"]["numbers"]["max"] == 2**64 - 1
    assert common(fields["kind"]) == [("TAP", 2), (9, 1)]
    assert common(fields["paid"]) == [(False, 2), (True, 1)]
    assert (fields["price"]["missing"], fields["price"]["numbers"]["mean"]) == (2, 2.5)
    assert (fields["device.os"]["present"], common(fields["device.os"])) == (1, [("ios", 1)])
    words = fields["items.words"]
    assert (words["present"], words["empty"], words["lengths"]["max"]) == (3, 2, 3)
    assert common(words) == [("a", 2), ("b", 1)]
    assert common(fields["items.device.width"]) == [(4, 1)]
    assert (common(fields["tags.key"]), common(fields["tags.value"])) == ([("a", 1)], [("b", 1)])
    times = fields["time"]["numbers"]
    assert (times["min"], times["max"]) == ("0001-01-01T00:00:00Z", "1970-01-02T00:00:00Z")
    assert common(fields["stay"]) == [("1.5s", 1)]
    assert (fields["previous"]["kinds"], fields["previous"]["sizes"]["max"]) == ({"message": 1}, 2)
    assert (fields["mark"]["present"], fields["campaign"]["kinds"]) == (1, {"int32": 0})
    chosen = Statistics(visit, columns=["previous.id", "time.seconds"]).add(messages)
    assert [f["numbers"]["max"] for f in features_of(chosen).values()] == [1, 86400]


def test_images_are_counted_and_a_few_are_kept(monkeypatch):
    others = [b"\xff\xd8\xff\xe0" + bytes(20), b"GIF89a" + bytes(20), b"RIFF1234WEBP" + bytes(20)]
    values = [b"RIFF1234WAVE" + bytes(20), *others, *(PNG + b"%d" % n for n in range(20)), b"\x89"]
    x = features_of(Statistics(Example).add([example(x=values)]), images=True)["x"]
    assert x["image_formats"] == {"png": 20, "jpeg": 1, "gif": 1, "webp": 1}
    assert [image["format"] for image in x["images"]] == ["jpeg", "gif", "webp", *["png"] * 5]

    monkeypatch.setattr(images, "MAX_SAMPLE_BYTES", 100)
    monkeypatch.setattr(records, "MAX_IMAGE_BYTES", 120)
    result = Statistics(Example).add([example(x=[PNG + bytes(100), *values], y=values)])
    kept = [
        [image["size"] for image in f["images"]] for f in features_of(result, images=True).values()
    ]
    assert kept == [[24, 26], [24, 26]]


def test_a_file_with_a_filter_and_a_fault(tmp_path):
    messages = [example(x=n, y=1) for n in range(1000)]
    path = written(tmp_path, [*messages, b"\xff", example(y=1)])
    options = {"columns": ["x"]}
    for where in (None, "x < 100"):
        with pytest.raises(DecodeError, match="record 1000"):
            statistics(path, Example, where=where, **options)
    result = statistics(path, Example, where="x < 100", on_error="skip", **options)
    assert (result.records, result.dropped, result.unknown, result.skipped) == (100, 901, 1, 1)
    assert [f["numbers"]["mean"] for f in features_of(result).values()] == [pytest.approx(49.5)]
    result = statistics(path, Example, on_error="skip", **options)
    assert (result.records, result.skipped) == (1001, 1)


def test_misspelt_names_are_errors(tmp_path):
    path = written(tmp_path, [example(label=1)])
    for options in ({"columns": ["lable"]}, {"where": "lable > 1"}):
        with pytest.raises(Error, match=r"(?s)lable.*label"):
            statistics(path, Example, **options)


def test_no_type_and_no_records(tmp_path):
    facts = statistics(written(tmp_path, [b"", b"abc"])).to_dict()
    assert (facts["records"], facts["bytes"], facts["features"]) == (2, 3, [])
    assert (facts["sizes"]["min"], facts["sizes"]["max"]) == (0, 3)
    assert statistics(written(tmp_path, []), Example, where="x > 1").records == 0
    assert Statistics(Example).add([]).to_dict()["sizes"]["mean"] is None


def test_the_taxi_files_agree_with_the_runtime(corpus):
    source = sorted(corpus.glob("tfx-taxi/data_tfrecord-*"))
    expected = {}
    for block in Scan(source).blocks():
        for payload in block.payloads():
            for name, feature in Example.FromString(payload).features.feature.items():
                kind = feature.WhichOneof("kind")
                lists = expected.setdefault(name, [])
                lists += [list(getattr(feature, kind).value)] if kind else []
    features = features_of(statistics(source, Example))
    assert set(features) == set(expected)
    for name, lists in expected.items():
        feature, values = features[name], [value for each in lists for value in each]
        assert (feature["present"], feature["values"]) == (len(lists), len(values))
        if "numbers" in feature:
            assert feature["numbers"]["mean"] == pytest.approx(plain.fmean(values))
        if feature.get("distinct"):
            counts = Counter(values)
            assert feature["distinct"] == len(counts)
            assert [n for _, n in common(feature)] == [n for _, n in counts.most_common(10)]


def test_more_numbers_than_are_taken_at_once():
    x = features_of(Statistics(Example).add([example(x=[1] * 100_000 + [5])]))["x"]
    assert (x["numbers"]["count"], x["numbers"]["max"]) == (100_001, 5)
    assert common(x) == [(1, 100_000), (5, 1)]


@pytest.mark.parametrize("most_waiting", [0, 20_000, 2**25])
def test_putting_summaries_off_changes_nothing(monkeypatch, most_waiting):
    rng = random.Random(2)
    choices = [1, [2, 3], 0.5, b"a", b"b", b"c", b"d", PNG, [], None]
    groups = [
        [example(**{f"f{rng.randrange(3)}": rng.choice(choices)}) for _ in range(size)]
        for size in (1, 2, 300, 5, 1, 200, 3)
    ]

    def described(few_bytes):
        monkeypatch.setattr(walking, "FEW_BYTES", few_bytes)
        total = Statistics(Example)
        for group in groups:
            total.merge(Statistics(Example).add(group))
        text = json.dumps(total.to_dict(images=True))
        return json.loads(text, parse_float=lambda number: round(float(number), 9))

    monkeypatch.setattr("pbstream.stats.records.MAX_WAITING_BYTES", most_waiting)
    assert described(500) == described(0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Statistics(Example).add(example(x=[1])), "a list of records"),
        (lambda: Statistics(Example).add(b""), "a list of records"),
        (lambda: Statistics(Example).add([{"x": 1}]), "their bytes, not dict"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises(Error, match=message):
        call()


def test_merging_with_itself_doubles_the_records():
    messages = [example(x=[1, 3], y=b"a"), example(x=[3, 1])]
    own, twin, other = (Statistics(Example).add(messages) for _ in range(3))
    assert own.to_dict() == twin.to_dict() == other.to_dict()
    assert own.merge(own).to_dict() == twin.merge(other).to_dict()
