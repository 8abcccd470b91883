# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Dictionaries of Python values to the bytes of Examples and SequenceExamples, and back.

Numbers, text, bytes and lists of them are written directly. Anything else goes to `flatten`,
which returns a list of such values, and the kind that it has even if it is empty.
"""

from collections.abc import Callable, Mapping
from struct import pack, unpack, unpack_from
from typing import Any

import cython

from pbstream.messages.feature_inline import (
    BYTES_LIST,
    FLOAT_LIST,
    FOREIGN,
    INT64_LIST,
    KINDLESS,
    kind_of,
    put_values,
    utf8,
)
from pbstream.messages.misfit import MisfitError, shown
from pbstream.messages.output_inline import Output
from pbstream.wire.wire_inline import (
    DELIMITED,
    FIXED32,
    VARINT,
    read_span,
    read_tag,
    read_varint,
    skip_field,
)

Flatten = Callable[[Any], tuple[list[Any], int]]
FLOAT32_END = cython.declare(cython.double, 2.0**128 - 2.0**103)  # from here it would be infinite


@cython.cfunc
def classify(value: Any, flatten: Any) -> tuple:  # type: ignore[type-arg]
    values = value if type(value) is list else [] if value is None else [value]
    kind: cython.int = kind_of(values)
    if kind == FOREIGN:
        values, kind = flatten(value)
        kind = kind or kind_of(values)
    if kind == FLOAT_LIST:
        refuse_rounding(values)
    return values, kind


@cython.cfunc
def refuse_rounding(values: list) -> cython.void:  # type: ignore[type-arg]
    """From 2**24 up, float32 cannot even hold every whole number."""
    number: cython.double
    for value in values:
        if isinstance(value, float):
            number = value
            if 2.0**24 < abs(number) < FLOAT32_END and unpack("f", pack("f", number))[0] != number:
                raise MisfitError(
                    f"float32 would change {shown(number)}; pass an int, or numpy.float32(value) "
                    "to round it"
                )


@cython.cfunc
def begin_entry(output: Output, name: object) -> cython.Py_ssize_t:
    if not isinstance(name, str):
        raise MisfitError(f"the name {shown(name)} is not a str")
    entry: cython.Py_ssize_t = output.begin(1)
    output.delimited(1, utf8(name))
    return entry


@cython.cfunc
def put_steps(output: Output, steps: Any, flatten: Any) -> cython.void:
    """All steps get one kind, as TensorFlow demands."""
    if steps is None:
        return
    if isinstance(steps, (str, bytes, Mapping)) or not hasattr(steps, "__iter__"):
        raise MisfitError(f"takes a list with an entry for each step, not {shown(steps)}")
    classified = [None if step is None else classify(step, flatten) for step in steps]
    kinds = {step[1] for step in classified if step is not None} - {KINDLESS}
    if BYTES_LIST in kinds and len(kinds) > 1:
        raise MisfitError("mixes steps of numbers with steps of text or bytes")
    kind = FLOAT_LIST if kinds == {FLOAT_LIST, INT64_LIST} else max(kinds, default=KINDLESS)
    for step in classified:
        start: cython.Py_ssize_t = output.begin(1)
        if step is not None:
            put_values(output, step[0], kind)
        output.finish(start)


def encode(values: Any, flatten: Flatten, stepwise: cython.bint = False) -> bytes:
    """A record that has these features, or, if `stepwise`, these feature lists."""
    output: Output = Output()
    start: cython.Py_ssize_t = output.begin(2 if stepwise else 1)
    for name, value in values.items():
        try:
            entry: cython.Py_ssize_t = begin_entry(output, name)
            feature: cython.Py_ssize_t = output.begin(2)
            if stepwise:
                put_steps(output, value, flatten)
            else:
                items, kind = classify(value, flatten)
                put_values(output, items, kind)
        except MisfitError as misfit:
            raise misfit.within(f"feature {shown(name)}") from None
        output.finish(feature)
        output.finish(entry)
    output.finish(start)
    return output.contents()


@cython.cfunc
def find(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t, number: cython.uint
) -> tuple[cython.Py_ssize_t, cython.Py_ssize_t]:
    """The span of the next length-delimited field of this number. Negative if none is left."""
    tag: cython.uint
    while 0 <= at < end:
        at, tag = read_tag(data, at, end)
        if tag == number << 3 | DELIMITED:
            return read_span(data, at, end)
        at = skip_field(data, at, end, tag, 0)
    return -1, -1


@cython.cfunc
def is_in_map(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.bint:
    """The runtime keeps an entry that has more than a key and a value as an unknown field."""
    tag: cython.uint
    while 0 <= at < end:
        at, tag = read_tag(data, at, end)
        if tag & 7 != DELIMITED or tag >> 3 > 2:
            return False
        at = skip_field(data, at, end, tag, 0)
    return True


@cython.cfunc
def take_values(record: bytes, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> list:  # type: ignore[type-arg]
    """The values of a Feature. The runtime writes its list first, and any unknown fields after."""
    data: cython.p_const_uchar = record
    values: list[Any] = []
    start: cython.Py_ssize_t
    tag: cython.uint
    bits: cython.ulonglong
    number: cython.longlong
    if at >= end or data[at] & 7 != DELIMITED or data[at] >> 3 > INT64_LIST:
        return values
    kind: cython.int = data[at] >> 3
    unpacked: cython.uint = 1 << 3 | (FIXED32 if kind == FLOAT_LIST else VARINT)
    at, end = read_span(data, at + 1, end)
    while 0 <= at < end:
        start, tag = read_tag(data, at, end)
        at = skip_field(data, start, end, tag, 0)
        if tag == 1 << 3 | DELIMITED:
            start = read_span(data, start, end)[0]
        elif tag != unpacked or kind == BYTES_LIST:
            continue
        if kind == BYTES_LIST:
            values.append(record[start:at])
        elif kind == FLOAT_LIST:
            count: cython.Py_ssize_t = (at - start) // 4
            values += unpack_from("<f" if count == 1 else f"<{count}f", record, start)
        else:
            while 0 <= start < at:
                start, bits = read_varint(data, start, at)
                number = cython.cast(cython.longlong, bits)
                values.append(number if cython.compiled or bits >> 63 == 0 else int(bits) - 2**64)
    return values


@cython.cfunc
def take_steps(record: bytes, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> list:  # type: ignore[type-arg]
    steps = []
    start: cython.Py_ssize_t
    start, at = find(record, at, end, 1)
    while start >= 0:
        steps.append(take_values(record, start, at))
        start, at = find(record, at, end, 1)
    return steps


def decode(record: bytes, stepwise: cython.bint = False) -> dict[str, Any]:
    """The features, or the feature lists, of a record that the runtime wrote, sorted by name."""
    data: cython.p_const_uchar = record
    found = {}
    at: cython.Py_ssize_t
    end: cython.Py_ssize_t
    start: cython.Py_ssize_t
    stop: cython.Py_ssize_t
    entry: cython.Py_ssize_t
    at, end = find(data, 0, len(record), 2 if stepwise else 1)
    entry, at = find(data, at, end, 1)
    while entry >= 0:
        if is_in_map(data, entry, at):
            start, stop = find(data, entry, at, 1)
            name = record[start:stop].decode("utf-8") if start >= 0 else ""
            start, stop = find(data, entry, at, 2)
            found[name] = (
                take_steps(record, start, stop) if stepwise else take_values(record, start, stop)
            )
        entry, at = find(data, at, end, 1)
    return {name: found[name] for name in sorted(found)}
