"""`Tensor`, `pad`, and the forms of NumPy columns."""

import numpy as np
import pyarrow as pa
import pytest

from pbstream import Tensor, encode, example, sequence_example
from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.decode.numpy_view import NumpyView, Ragged
from pbstream.columns.edit.defaults import Defaults
from pbstream.core.errors import DecodeError, Error, raise_error
from pbstream.protos import Event, Example, TensorProto
from tests.where.support import block_of

DTYPES = {"float32": "DT_FLOAT", "uint8": "DT_UINT8", "bool": "DT_BOOL", "float16": "DT_HALF"}


def batch_of(rows, report=raise_error, **options):
    messages = [example(row) if isinstance(row, dict) else row for row in rows]
    decoder = Decoder(type(messages[0]), **options)
    batch = decoder.padded(decoder.decode(block_of(messages), report)[0])
    assert batch.schema.equals(decoder.schema)
    batch.validate(full=True)
    return batch


def stored(array, encoding):
    if encoding == "proto":
        shape = {"dim": [{"size": size} for size in array.shape]}
        dtype = DTYPES[array.dtype.name]
        proto = TensorProto(dtype=dtype, tensor_shape=shape, tensor_content=array.tobytes())
        return proto.SerializeToString()
    return array.tobytes() if encoding else array


@pytest.mark.parametrize("encoding", [None, "bytes", "proto"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_a_fixed_shape(encoding, dtype, shape):
    arrays = np.arange(3 * np.prod(shape, dtype=int)).reshape(3, *shape).astype(dtype)
    rows = [{"x": stored(np.asarray(each), encoding)} for each in arrays]
    schema = {"x": Tensor(dtype, shape, encoding)}
    values = NumpyView()(batch_of(rows, schema=schema))["x"]
    assert type(values) is np.ndarray and values.dtype == dtype and values.flags.writeable
    assert values.tolist() == arrays.tolist()
    gapped = NumpyView()(batch_of([rows[1], {}, rows[2]], schema=schema))["x"]
    assert gapped.mask[1].all() and gapped[::2].tolist() == arrays[1:].tolist()


@pytest.mark.parametrize("encoding", [None, "bytes", "proto"])
@pytest.mark.parametrize("axis", range(3))
def test_a_free_size(encoding, axis):
    def shape(size):
        return (*(2, 3)[:axis], size, *(2, 3)[axis:])

    arrays = [np.arange(6 * n, dtype=np.float32).reshape(shape(n)) for n in (2, 0, 1)]
    rows = [*({"x": stored(each, encoding)} for each in arrays), {}]
    schema = {"x": Tensor(pa.float32(), shape(-1), encoding)}
    assert batch_of(rows, schema=schema)["x"].to_pylist() == [*(a.tolist() for a in arrays), None]
    expected = np.full((4, *shape(2)), -1, np.float32)
    for row, array in enumerate(arrays):
        expected[(row, *map(slice, array.shape))] = array
    padded = NumpyView()(batch_of(rows, schema=schema, pad={"x": -1}))["x"]
    assert padded.dtype == np.float32 and padded.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("tensor", "good", "bad"),
    [
        (Tensor("int64", (2, 2)), [1] * 4, [1] * 3),
        (Tensor("int64", (-1, 2)), [1] * 4, [1] * 3),
        (Tensor("uint8", (1,)), [255], [256]),
        (Tensor("int32", (-1,), "bytes"), bytes(8), bytes(7)),
        (Tensor("int32", (2,), "bytes"), bytes(8), bytes(4)),
        *(
            (Tensor("float32", (2, 2), "proto"), stored(np.ones((2, 2), "f"), "proto"), bad)
            for bad in (
                b"\xff",
                stored(np.ones((4, 1), "f"), "proto"),
                stored(np.ones(4, "f"), "proto"),
                stored(np.ones((2, 2), "uint8"), "proto"),
            )
        ),
    ],
)
def test_a_record_of_another_shape_is_a_fault(tensor, good, bad):
    faults = []
    rows = [{"x": good}, {"x": bad}, {"x": good}]
    batch = batch_of(rows, lambda error, _: faults.append(error), schema={"x": tensor})
    assert len(batch) == 2 and [(e.index, "'x'" in e.reason) for e in faults] == [(1, True)]


@pytest.mark.parametrize("encoding", [None, "bytes", "proto"])
def test_a_default_takes_the_tensors_shape_and_encoding(encoding):
    schema = {"x": Tensor("float32", (2, 2), encoding)}
    [block] = Defaults(Example, {"x": 7}, schema).apply(block_of([Example()]), raise_error)
    batch, _ = Decoder(Example, schema=schema).decode(block, raise_error)
    assert NumpyView()(batch)["x"].tolist() == [[[7, 7], [7, 7]]]


@pytest.mark.parametrize(
    "arguments",
    [
        ("float32", (-1, -1)),
        ("float32", (0,)),
        ("nope", (1,)),
        (">f4", (1,)),
        ("int8", (1,), "raw"),
    ],
)
def test_a_tensor_that_makes_no_sense(arguments):
    with pytest.raises(Error, match="Tensor"):
        Tensor(*arguments)


@pytest.mark.slow
def test_what_tensorflow_serializes():
    tf = pytest.importorskip("tensorflow")
    for value, dtype in ((np.int32([[1, -2]]), "int32"), ([[b"a\0", b""]], pa.binary())):
        row = {"x": tf.io.serialize_tensor(tf.constant(value))}
        values = NumpyView()(batch_of([row], schema={"x": Tensor(dtype, (1, 2), "proto")}))["x"]
        assert values.tolist() == [np.asarray(value, object).tolist()]
    for value in (b"ab", b"ab\0", [b"a\0", b"b"]):
        assert example({"x": tf.constant(value)}) == example({"x": value})
        encoded = encode({"x": [tf.constant(value)]}, Example)[0].as_py()
        assert Example.FromString(encoded) == example({"x": value})


def test_pad_to_the_longest_or_to_the_size_in_schema():
    rows = [{"t": [1, 2], "w": ["a\0"]}, {"t": [3], "w": ["b", "c"]}, {}]
    columns = NumpyView()(batch_of(rows, pad={"t": 0, "w": "\0"}))
    assert columns["t"].tolist() == [[1, 2], [3, 0], [0, 0]]
    assert columns["w"].tolist() == [[b"a\0", b"\0"], [b"b", b"c"], [b"\0", b"\0"]]
    options = {"schema": {"t": pa.list_(pa.int16(), 3)}, "pad": {"t": -1}}
    values = NumpyView()(batch_of(rows, **options))["t"]
    assert values.dtype == np.int16 and values.tolist() == [[1, 2, -1], [3, -1, -1], [-1, -1, -1]]
    with pytest.raises(DecodeError, match="'t' has 4 values"):
        batch_of([{"t": [1, 2, 3, 4]}], **options)


def test_pad_feature_lists():
    clips = [sequence_example({}, {"f": [[1, 2], [3]]}), sequence_example({}, {"f": [[4]]})]
    values = NumpyView()(batch_of(clips, pad={"f": 0}))["feature_lists"]["f"]
    assert values.tolist() == [[[1, 2], [3, 0]], [[4, 0], [0, 0]]]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([{"t": [1]}], {"pad": {"t": 0.5}}),
        ([{"t": [1]}], {"pad": {"t": "0"}}),
        ([{"t": [1]}], {"pad": ["t"]}),
        ([{"t": [1]}], {"pad": {"u": 0}, "columns": ["t"]}),
        ([Event(step=1)], {"pad": {"step": 0}}),
    ],
)
def test_pads_that_make_no_sense(rows, options):
    with pytest.raises(Error, match="pad="):
        batch_of(rows, **options)


def test_a_column_keeps_its_form():
    schema = {"n": pa.int64(), "t": pa.list_(pa.int64())}
    full, gapped = (batch_of([row], schema=schema) for row in ({"n": 1, "t": [1]}, {}))
    for view, batches in ((NumpyView(schema), [full, gapped]), (NumpyView(), [gapped, full])):
        for columns in map(view, batches):
            assert type(columns["n"]) is np.ma.MaskedArray
            assert type(columns["t"]) is Ragged and type(columns["t"].values) is np.ndarray
    view = NumpyView()
    assert type(view(full)["n"]) is np.ndarray
    with pytest.raises(Error, match=r"defaults=\{'n': None\}"):
        view(gapped)


@pytest.mark.parametrize("schema", [None, {"x": pa.list_(pa.float32())}])
@pytest.mark.parametrize("value", [1e300, 2.0**24 + 1])
def test_a_pad_is_rounded_to_float32_as_any_value_is(schema, value):
    rows = [{"x": [1.5]}, {"x": [1.5, 2.5]}]
    with pytest.raises(Error, match="float32 would change"):
        batch_of(rows, schema=schema, pad={"x": value})
    cast = batch_of(rows, schema=schema, pad={"x": np.float32(2.0**24 + 1)})
    assert cast["x"][0].as_py() == [1.5, 2.0**24]


def test_a_default_beyond_float32_does_not_become_infinite():
    with pytest.raises(Error, match="does not fit"):
        Defaults(Example, {"x": 1e300}, {"x": pa.float32()})
