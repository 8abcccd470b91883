# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Write a list of Python values as the contents of a Feature. The values choose its kind."""

from struct import Struct, pack, unpack
from typing import Any

import cython

from pbstream.messages.misfit import MisfitError, shown
from pbstream.messages.output_inline import Output
from pbstream.wire.wire_inline import wrap64

# The field numbers of a Feature.
KINDLESS = cython.declare(cython.const[cython.int], 0)
BYTES_LIST = cython.declare(cython.const[cython.int], 1)
FLOAT_LIST = cython.declare(cython.const[cython.int], 2)
INT64_LIST = cython.declare(cython.const[cython.int], 3)
# Not a kind: the list holds something other than numbers, text and bytes.
FOREIGN = cython.declare(cython.const[cython.int], 4)

_pack_float = cython.declare(object, Struct("<f").pack)


@cython.cfunc
def kind_of(values: list) -> cython.int:  # type: ignore[type-arg]
    texts: cython.bint = False
    floats: cython.bint = False
    integers: cython.bint = False
    for value in values:
        if isinstance(value, int):
            integers = True
        elif isinstance(value, float):
            floats = True
        elif isinstance(value, (bytes, str)):
            texts = True
        else:
            return FOREIGN
    if texts and (floats or integers):
        raise MisfitError("mixes numbers with text or bytes, but a feature holds one kind")
    return BYTES_LIST if texts else FLOAT_LIST if floats else INT64_LIST if integers else KINDLESS


@cython.cfunc
def utf8(text: object) -> bytes:
    try:
        return cython.cast(str, text).encode("utf-8")
    except UnicodeEncodeError:
        raise MisfitError(f"{shown(text)} holds a lone surrogate, so it is not text") from None


@cython.cfunc
def _as_bytes(value: Any) -> bytes:
    if type(value) is bytes:
        return value
    return utf8(value) if isinstance(value, str) else bytes(value)


@cython.cfunc
def float32_bytes(values: list) -> bytes:  # type: ignore[type-arg]
    """Floats are rounded, as everywhere in Examples. An integer among them must stay exact."""
    for value in values:
        inexact = isinstance(value, int) and not -(2**24) <= value <= 2**24
        if inexact and (value.bit_length() > 127 or unpack("f", pack("f", value))[0] != value):
            raise MisfitError(f"{shown(value)} is among floats, and float32 would change it")
    try:
        return _pack_float(values[0]) if len(values) == 1 else pack(f"<{len(values)}f", *values)
    except OverflowError:
        largest = max([abs(value) for value in values if value - value == 0])
        raise MisfitError(f"a value of size {shown(largest)} is too large for float32") from None


@cython.cfunc
def put_values(output: Output, values: list, kind: cython.int) -> cython.void:  # type: ignore[type-arg]
    number: cython.longlong
    packed: cython.Py_ssize_t
    if kind == KINDLESS:
        return
    start: cython.Py_ssize_t = output.begin(kind)
    if kind == BYTES_LIST:
        for value in values:
            output.delimited(1, _as_bytes(value))
    elif kind == FLOAT_LIST:
        output.delimited(1, float32_bytes(values))
    else:
        packed = output.begin(1)
        for value in values:
            try:
                number = value
                if not cython.compiled and not -(2**63) <= value < 2**63:
                    raise OverflowError
            except OverflowError:
                raise MisfitError(f"{shown(value)} does not fit in int64") from None
            output.varint(wrap64(cython.cast(cython.ulonglong, number)))
        output.finish(packed)
    output.finish(start)
