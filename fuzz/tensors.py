"""Fuzz the features that `schema` gives as a `Tensor`, raw or serialized.

    python -m fuzz.tensors -max_total_time=600

The first byte of an input chooses the tensor; the rest is its stored bytes. A row that is taken has
the values that NumPy finds in them.
"""

import os
import random
import sys

# Arrow's own allocator would hide an overrun from AddressSanitizer.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

import atheris
import numpy as np
import pyarrow as pa

with atheris.instrument_imports(include=["pbstream.columns"]):
    import pbstream
    from pbstream.columns.decode.tensors import proto_dtype
    from pbstream.protos import Example, TensorProto

TENSORS = [
    pbstream.Tensor(dtype, shape, encoding)
    for dtype in ("uint8", "int32", "int64", "bool")
    for shape in ((), (2,), (2, 3), (-1,), (2, -1), (-1, 2))
    for encoding in ("bytes", "proto")
] + [pbstream.Tensor(pa.string(), shape, "proto") for shape in ((), (2,), (-1,))]


def stored(tensor, rng):
    shape = [rng.randrange(3) if size < 0 else size for size in tensor.shape]
    proto = TensorProto(
        dtype=proto_dtype(tensor), tensor_shape={"dim": [{"size": n} for n in shape]}
    )
    if tensor.dtype == pa.string():
        proto.string_val.extend([b"text"] * int(np.prod(shape)))
    else:
        proto.tensor_content = np.ones(shape, tensor.dtype.to_pandas_dtype()).tobytes()
    return proto.SerializeToString() if tensor.encoding == "proto" else proto.tensor_content


def values_in(tensor, data):
    if tensor.dtype == pa.string():
        return [text.decode() for text in TensorProto.FromString(data).string_val]
    data = TensorProto.FromString(data).tensor_content if tensor.encoding == "proto" else data
    return np.frombuffer(data, tensor.dtype.to_pandas_dtype()).tolist()


def test_one_input(data):
    if not data:
        return
    tensor = TENSORS[data[0] % len(TENSORS)]
    cells = [stored(tensor, random.Random(len(data))), data[1:]]
    payloads = pa.array([pbstream.example({"x": cell}).SerializeToString() for cell in cells])
    try:
        table = pbstream.decode(payloads, Example, schema={"x": tensor})
    except pbstream.DecodeError as error:
        assert error.index == 1
        return
    table.validate(full=True)
    for cell, row in zip(cells, table["x"].to_pylist(), strict=True):
        assert np.ravel(np.array(row, object)).tolist() == values_in(tensor, cell)


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    if rng.random() < 0.3:
        choice = rng.randrange(len(TENSORS))
        data = (bytes([choice]) + stored(TENSORS[choice], rng))[:max_size]
    return atheris.Mutate(data, max_size)


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-len_control=0"], test_one_input, custom_mutator=mutate)
    atheris.Fuzz()
