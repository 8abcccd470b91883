# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""The bytes of Examples and SequenceExamples to dictionaries, with no message built.

Only the usual encodings are read. Anything else, such as an unknown field, a value given twice or
malformed bytes, gives None, and is left for the protobuf runtime to judge.
"""

from array import array
from struct import unpack_from
from typing import Any

import cython

from pbstream.wire.bytes_inline import load32
from pbstream.wire.values_inline import count_varints, signed
from pbstream.wire.wire_inline import read_span, read_varint

# Tags. A Feature's are those of its three kinds.
FIRST = cython.declare(cython.const[cython.int], 0x0A)
SECOND = cython.declare(cython.const[cython.int], 0x12)
THIRD = cython.declare(cython.const[cython.int], 0x1A)
ONE_INTEGER = cython.declare(cython.const[cython.int], 0x08)
ONE_FLOAT = cython.declare(cython.const[cython.int], 0x0D)

# What a map's values are, and what they become.
LISTS = cython.declare(cython.const[cython.int], 0)
STEPS = cython.declare(cython.const[cython.int], 1)
BUFFERS = cython.declare(cython.const[cython.int], 2)
_ONE_INTEGER = cython.declare(object, array("q", [0]))

# Long lists are mostly of small numbers, such as token ids, whose objects can be shared.
SHARED_INTEGERS = cython.declare(cython.const[cython.ulonglong], 1 << 16)
LONG_LIST = cython.declare(cython.const[cython.int], 32)
_INTEGERS = cython.declare(list, [])


@cython.final
@cython.cclass
class Names:
    """The keys of a record in their order on the wire. The next is likely to have the same."""

    keys: list[bytes]
    names: list[str]
    ordered: dict[str, Any]

    def __init__(self, keys: list[bytes]) -> None:
        self.keys = keys
        self.names = [key.decode("utf-8") for key in keys]
        self.ordered = dict.fromkeys(sorted(self.names))


# The names last met, for each of the three forms.
_LATEST = cython.declare(list, [Names([]), Names([]), Names([])])


@cython.cfunc
@cython.inline
def to_float(record: bytes, at: cython.Py_ssize_t) -> object:
    if not cython.compiled:
        return unpack_from("<f", record, at)[0]
    bits: cython.uint[1] = [load32(record, at)]
    number: cython.float[1] = [0]
    place: cython.int
    for place in range(4):  # bytewise, as C lets nothing else look at one type as another
        cython.cast(cython.p_uchar, number)[place] = cython.cast(cython.p_uchar, bits)[place]
    return number[0]


@cython.cfunc
def packed_integers(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> Any:
    count: cython.Py_ssize_t = count_varints(data, at, end)
    place: cython.Py_ssize_t
    bits: cython.ulonglong
    if count < 0:
        return None
    if count >= LONG_LIST and not _INTEGERS:
        _INTEGERS[:] = range(SHARED_INTEGERS)
    shared: cython.ulonglong = len(_INTEGERS)
    values: list[Any] = [None] * count
    for place in range(count):
        at, bits = read_varint(data, at, end)
        values[place] = _INTEGERS[bits] if bits < shared else signed(bits)
    return values


@cython.cfunc
def take_values(record: bytes, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> Any:
    """The values of a Feature."""
    data: cython.p_const_uchar = record
    values: list[Any] | None = None
    more: list[Any] | None
    place: cython.Py_ssize_t
    start: cython.Py_ssize_t
    stop: cython.Py_ssize_t
    bits: cython.ulonglong
    if at == end:
        return []
    kind: cython.int = data[at]
    at, stop = read_span(data, at + 1, end)
    if stop != end or kind not in (FIRST, SECOND, THIRD):
        return None
    while at < end:
        more = None
        if data[at] == FIRST:
            start, at = read_span(data, at + 1, end)
            if start >= 0 and kind == FIRST:
                if values is not None:
                    values.append(data[start:at])
                    continue
                more = [data[start:at]]
            elif start >= 0 and kind == THIRD:
                more = packed_integers(data, start, at)
            elif start >= 0 and at - start == 4:
                more = [to_float(record, start)]
            elif start >= 0 and (at - start) % 4 == 0:
                more = [None] * ((at - start) // 4)
                for place in range((at - start) // 4):
                    more[place] = to_float(record, start + 4 * place)
        elif data[at] == ONE_INTEGER and kind == THIRD:
            at, bits = read_varint(data, at + 1, end)
            more = [signed(bits)] if at >= 0 else None
        elif data[at] == ONE_FLOAT and kind == SECOND and end - at > 4:
            more, at = [to_float(record, at + 1)], at + 5
        if more is None:
            return None
        if values is None:
            values = more
        else:
            values.extend(more)
    return [] if values is None else values


@cython.cfunc
def take_buffer(record: bytes, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> Any:
    """As `take_values`, with numbers in a buffer. They must be packed in one run."""
    data: cython.p_const_uchar = record
    kind: cython.int = data[at] if at < end else FIRST
    start: cython.Py_ssize_t
    stop: cython.Py_ssize_t
    place: cython.Py_ssize_t
    bits: cython.ulonglong
    if kind not in (SECOND, THIRD):
        return take_values(record, at, end)
    at, stop = read_span(data, at + 1, end)
    if stop != end:
        return None
    start, stop = field_span(data, at, end, FIRST)
    if stop != end:
        return None
    if kind == SECOND:
        return None if (end - start) % 4 else bytearray(data[start:end])
    count: cython.Py_ssize_t = count_varints(data, start, end)
    if count <= 0:
        return None if count else []
    values = _ONE_INTEGER * count
    out: cython.longlong[::1] = values
    for place in range(count):
        start, bits = read_varint(data, start, end)
        out[place] = signed(bits)
    return values


@cython.cfunc
def take_steps(record: bytes, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> Any:
    """The values of each step of a FeatureList."""
    data: cython.p_const_uchar = record
    steps: list[Any] = []
    start: cython.Py_ssize_t
    while at < end:
        if data[at] != FIRST:
            return None
        start, at = read_span(data, at + 1, end)
        if start < 0 or (values := take_values(record, start, at)) is None:
            return None
        steps.append(values)
    return steps


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_key(
    key: bytes, data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.bint:
    known: cython.p_const_uchar = key
    place: cython.Py_ssize_t
    if len(key) != end - at:
        return False
    for place in range(end - at):  # noqa: SIM110
        if known[place] != data[at + place]:
            return False
    return True


@cython.cfunc
def take_map(record: bytes, at: cython.Py_ssize_t, end: cython.Py_ssize_t, form: cython.int) -> Any:
    data: cython.p_const_uchar = record
    latest: Names = _LATEST[form]
    keys: Any = None  # made only once this record's differ from the latest
    found: list[Any] = []
    entry: cython.Py_ssize_t
    start: cython.Py_ssize_t
    key_start: cython.Py_ssize_t
    key_stop: cython.Py_ssize_t
    number: cython.Py_ssize_t
    while at < end:
        if data[at] != FIRST:
            return None
        entry, at = read_span(data, at + 1, end)
        key_start, key_stop = field_span(data, entry, at, FIRST)
        start, entry = field_span(data, key_stop, at, SECOND)
        if entry < 0 or entry != at:
            return None
        if form == LISTS:
            values = take_values(record, start, at)
        elif form == STEPS:
            values = take_steps(record, start, at)
        else:
            values = take_buffer(record, start, at)
        if values is None:
            return None
        number = len(found)
        if keys is None and not (
            number < len(latest.keys) and is_key(latest.keys[number], data, key_start, key_stop)
        ):
            keys = latest.keys[:number]
        if keys is not None:
            keys.append(data[key_start:key_stop])
        found.append(values)
    if keys is not None or len(found) < len(latest.keys):
        try:
            latest = _LATEST[form] = Names(latest.keys[: len(found)] if keys is None else keys)
        except UnicodeDecodeError:
            return None
    result: dict[str, Any] = latest.ordered.copy()
    for number in range(len(found)):
        result[latest.names[number]] = found[number]
    return result


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def field_span(
    data: cython.p_const_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t, tag: cython.int
) -> tuple[cython.Py_ssize_t, cython.Py_ssize_t]:
    """The span of the field at `at` if it has this tag, and otherwise an empty span there."""
    if 0 <= at < end and data[at] == tag:
        return read_span(data, at + 1, end)
    return at, at


def example_dict(record: bytes) -> Any:
    """An Example's features, sorted by name, each as a list."""
    start: cython.Py_ssize_t
    stop: cython.Py_ssize_t
    start, stop = field_span(record, 0, len(record), FIRST)
    return take_map(record, start, stop, LISTS) if stop == len(record) else None


def example_buffers(data: bytes, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> Any:
    """The same for `data[at:end]`, with floats in a `bytearray` and integers in an `array`."""
    start: cython.Py_ssize_t
    stop: cython.Py_ssize_t
    start, stop = field_span(data, at, end, FIRST)
    return take_map(data, start, stop, BUFFERS) if stop == end else None


def sequence_dict(record: bytes) -> Any:
    """A SequenceExample's `context` and `feature_lists`."""
    start: cython.Py_ssize_t
    stop: cython.Py_ssize_t
    lists: cython.Py_ssize_t
    end: cython.Py_ssize_t
    start, stop = field_span(record, 0, len(record), FIRST)
    lists, end = field_span(record, stop, len(record), SECOND)
    if end != len(record) or (context := take_map(record, start, stop, LISTS)) is None:
        return None
    steps = take_map(record, lists, end, STEPS)
    return None if steps is None else {"context": context, "feature_lists": steps}
