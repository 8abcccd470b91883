"""Examples and SequenceExamples as columns, with and without a schema."""

import pyarrow as pa
import pytest

from pbstream import Error
from pbstream.columns.decode import features
from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.decode.inference import infer_from_blocks
from pbstream.core.block import Block
from pbstream.core.errors import raise_error
from pbstream.protos import Example, SequenceExample
from tests.columns.generate import example_of, set_feature
from tests.columns.oracle import check_examples, decode

pytestmark = pytest.mark.kernel
INTS = pa.list_(pa.int64())


def payloads_of(*values):
    """An Example with a feature `x` for each value; without it for `...`."""
    return [(Example() if x is ... else example_of(x=x)).SerializeToString() for x in values]


def column(*values, kind=None):
    decoder = Decoder(Example, schema=None if kind is None else {"x": kind})
    batch, errors = decode(decoder, payloads_of(*values))
    batch.validate(full=True)
    assert kind is None or batch["x"].type == kind
    return batch["x"].to_pylist(), {row: error.reason for row, error in errors.items()}


def sequence_of(context, **lists):
    result = SequenceExample(context=example_of(**context).features)
    for name, steps in lists.items():
        target = result.feature_lists.feature_list[name]
        for step in steps:
            set_feature(target.feature.add(), step)
    return result.SerializeToString()


def test_absent_and_kindless_are_null_and_empty_is_empty():
    assert column([1], "int64_list", None, ...) == ([[1], [], None, None], {})


def test_the_type_does_not_depend_on_the_count():
    decoder = Decoder(Example)
    assert [decode(decoder, payloads_of(x))[0]["x"].type for x in ([1], [1, 2], ...)] == [INTS] * 3


def test_a_change_of_kind_names_the_feature_and_the_record():
    values, errors = column(None, [1.5], [1], [2.5])
    assert values == [None, [1.5], [2.5]]
    assert errors[2].startswith("feature 'x' is int64_list here, but float_list in earlier")


@pytest.mark.parametrize(
    ("kind", "given", "values", "misfit", "problem"),
    [
        (pa.int64(), [[-7], None, [3.0]], [-7, None, 3], [1, 2], "has 2 values instead of 1"),
        (pa.int64(), [[-(2.0**63)]], [-(2**63)], [2.0**63], "would change"),
        (pa.int64(), [[1]], [1], [float("nan")], "would change"),
        (pa.int64(), [[1]], [1], "int64_list", "has 0 values"),
        (pa.int64(), [[1]], [1], [b"1"], "is bytes_list"),
        (pa.float32(), [[0.5], [-(2**40)], [2**24]], [0.5, -(2**40), 2**24], [2**24 + 1], "change"),
        (pa.float64(), [[0.5], [2**53], [-(2**63)]], [0.5, 2**53, -(2**63)], [2**53 + 1], "change"),
        (pa.string(), [["é".encode()], ...], ["é", None], [b"\xc3"], "not UTF-8"),
        (pa.list_(pa.string()), [[b"a", b""]], [["a", ""]], [b"a", b"\xff"], "not UTF-8"),
        (
            pa.list_(pa.int64(), 2),
            [[1, 2], ..., [3, 4]],
            [[1, 2], None, [3, 4]],
            [1],
            "instead of 2",
        ),
        (
            pa.list_(pa.binary(), 2),
            [..., [b"a", b"b"]],
            [None, [b"a", b"b"]],
            [b"a"],
            "instead of 2",
        ),
        (pa.large_list(pa.uint8()), [[1, 255], ...], [[1, 255], None], [256], "does not fit"),
        (pa.bool_(), [[0], [1]], [False, True], [2], "would change"),
        (pa.float16(), [[0.5]], [0.5], [0.1], "would change"),
        (pa.binary(2), [[b"ab"]], [b"ab"], [b"abc"], "does not fit"),
        (
            pa.dictionary(pa.int32(), pa.string()),
            [[b"a"], [b"a"]],
            ["a", "a"],
            [1],
            "is int64_list",
        ),
        (pa.fixed_shape_tensor(pa.int32(), [2, 2]), [[1, 2, 3, 4]], [[1, 2, 3, 4]], [1], "of 4"),
        (pa.null(), [None, ...], [None, None], [1], "is int64_list"),
    ],
    ids=str,
)
def test_schema(kind, given, values, misfit, problem):
    decoded, errors = column(*given, misfit, *given, kind=kind)
    assert decoded == values * 2
    assert list(errors) == [len(given)]
    assert "'x'" in errors[len(given)]
    assert problem in errors[len(given)]


def test_a_field_that_is_not_nullable_must_be_there():
    schema = pa.schema([pa.field("x", pa.int64(), nullable=False)], {"note": "kept"})
    batch, errors = decode(Decoder(Example, schema=schema), payloads_of([1], ..., None))
    assert batch.schema.equals(schema, check_metadata=True)
    assert list(errors) == [1, 2]


def test_columns_choose_and_schema_types_some():
    decoder = Decoder(Example, columns=["b", "a"], schema={"a": pa.int8(), "c": pa.int8()})
    batch, _ = decode(decoder, [example_of(a=[1], b=[2], c=[3]).SerializeToString()])
    assert batch.schema == pa.schema({"b": INTS, "a": pa.int8()})


def test_a_feature_cannot_be_a_list_of_lists():
    with pytest.raises(Error, match="feature 'x' cannot hold"):
        Decoder(Example, schema={"x": pa.list_(INTS)})


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([[1], ..., None], pa.int64()),
        ([[1], "int64_list"], INTS),
        ([[1, 2], [3, 4]], pa.list_(pa.int64(), 2)),
        ([[1, 2], ...], INTS),
        ([[b"a"], [b"b"]], pa.string()),
        ([[b"a"], [b"\xff"]], pa.binary()),
        ([None, ...], pa.null()),
        ([[2**30], [0.5]], pa.float32()),
        ([[2**24 + 1], [0.5]], pa.float64()),
        (
            [[2**53 + 1], [0.5]],
            pa.struct({"float_list": pa.list_(pa.float32()), "int64_list": INTS}),
        ),
        ([[1], [b"a"]], pa.struct({"bytes_list": pa.list_(pa.string()), "int64_list": INTS})),
    ],
    ids=str,
)
def test_inference(values, kind):
    payloads = payloads_of(*values)
    for blocks in ([Block.of(payloads)], [Block.of([each]) for each in payloads]):
        assert infer_from_blocks(blocks, Example, raise_error) == pa.schema({"x": kind})


def test_feature_lists():
    payloads = [
        sequence_of({"x": [1]}, x=[[2**40, 2], None, "int64_list"]),
        sequence_of({}, x=[]),
        sequence_of({}, y=[[b"a"]]),
    ]
    assert decode(Decoder(SequenceExample), payloads)[0].to_pylist() == [
        {"x": [1], "feature_lists": {"x": [[2**40, 2], None, []], "y": None}},
        {"x": None, "feature_lists": {"x": [], "y": None}},
        {"x": None, "feature_lists": {"x": None, "y": [[b"a"]]}},
    ]
    for columns, names in [
        (["x"], ["x", "feature_lists"]),
        (["feature_lists.y"], ["feature_lists"]),
    ]:
        batch, _ = decode(Decoder(SequenceExample, columns=columns), payloads)
        assert batch.schema.names == names
        assert batch["feature_lists"].type.num_fields == 1


def test_a_step_that_does_not_fit_names_its_record():
    schema = {"feature_lists": pa.struct({"x": INTS})}
    payloads = [sequence_of({}, x=[[1], [2], [3]]), sequence_of({}, x=[[4], [5, 6]]), b""]
    batch, errors = decode(Decoder(SequenceExample, schema=schema), payloads)
    assert batch["feature_lists"].to_pylist() == [{"x": [1, 2, 3]}, {"x": None}]
    assert errors[1].reason.startswith("a step of feature list 'x' has 2 values")


def test_kindless_steps_survive_a_cast_beside_them():
    schema = {"feature_lists": pa.struct({"x": pa.list_(pa.null()), "y": pa.list_(pa.int8())})}
    payloads = [sequence_of({}, x=[None] * 5, y=[[1]]), sequence_of({}, y=[[128]])]
    batch, errors = decode(Decoder(SequenceExample, schema=schema), payloads)
    assert batch["feature_lists"].to_pylist() == [{"x": [None] * 5, "y": [1]}]
    assert list(errors) == [1]


@pytest.mark.parametrize(
    "feature",
    ["1a04 0801 0802", "1a06 0a0101 0a0102", "1a030a0101 1a030a0102", "1a030a0101 0a030a0161"],
    ids=["unpacked", "two chunks", "two lists", "two kinds"],
)
def test_features_that_tensorflow_misreads(feature):
    def nested(tag, body):
        return bytes([tag, len(body)]) + body

    entry = nested(0x0A, b"x") + nested(0x12, bytes.fromhex(feature))
    payload = nested(0x0A, nested(0x0A, entry))
    assert not check_examples(Example, [payload, payload + payloads_of([5])[0], payload])


def test_more_features_and_steps_than_there_is_first_room_for():
    sparse = [example_of(**{f"f{n}": [n], f"g{n % 7}": [b"a"]}) for n in range(100)]
    assert not check_examples(Example, [each.SerializeToString() for each in sparse])
    assert not check_examples(SequenceExample, [sequence_of({}, x=[None] * 500)])


def test_too_many_features_are_refused(monkeypatch):
    monkeypatch.setattr(features, "MAX_FEATURES", 40)
    payloads = [example_of(**{f"f{n}": [n]}).SerializeToString() for n in range(41)]
    with pytest.raises(Error, match="more than 40 feature names"):
        decode(Decoder(Example), payloads)
    assert len(decode(Decoder(Example, columns=["f3"]), payloads)[0]) == 41


def test_more_values_than_a_dictionarys_indices_can_number():
    decoder = Decoder(Example, schema={"x": pa.dictionary(pa.int8(), pa.string())})
    with pytest.raises(Error, match=r"'x' has too many values for dictionary.*schema="):
        decode(decoder, payloads_of(*([b"%d" % n] for n in range(300))))
