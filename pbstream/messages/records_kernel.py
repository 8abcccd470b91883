# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""The loops that must touch a Python object for each record."""

from array import array
from collections.abc import Iterable
from functools import cache
from typing import Any

import cython

from pbstream.core.block import Block, Origin, Position
from pbstream.core.errors import DecodeError, Error, FunctionError, Report, spelt
from pbstream.framing.frames import frame
from pbstream.messages.parsing import dict_advice, missing_required, traits_of
from pbstream.wire.bytes_inline import varint_size

# Small records are parsed several to a call. They then share an arena, which any one of them keeps
# alive, so groups stay small.
GROUP_RECORDS = cython.declare(cython.Py_ssize_t, 64)
GROUP_BYTES = cython.declare(cython.Py_ssize_t, 2048)
FEWEST_TO_GROUP = 200
LARGEST_TO_GROUP = 400

_new_tuple = tuple.__new__  # three times as fast as calling a named tuple's class

MOST_RESULT_BYTES = cython.declare(cython.Py_ssize_t, 4 << 20)
RESULT_OVERHEAD = cython.declare(cython.Py_ssize_t, 64)

MOST_TYPES = 256
_TRAITS = cython.declare(dict, {})


@cython.final
@cython.cclass
class Records:
    """Iterates over a block's records: as messages, or as bytes if `parser` is None.

    `row` is that of the record last given.
    """

    row = cython.declare(cython.Py_ssize_t, visibility="readonly")
    block = cython.declare(object, visibility="readonly")
    _count: cython.Py_ssize_t
    _raw: cython.p_const_uchar  # slices of a pointer are made faster than those of `bytes`
    _data: bytes
    _starts: cython.const[cython.longlong][::1]
    _ends: cython.const[cython.longlong][::1]
    _parser: Any
    _parse: Any
    _quickly: Any
    _report: Any
    _checks_required: cython.bint
    _fields: Any
    _fields_at: cython.Py_ssize_t
    _group: Any
    _group_start: cython.Py_ssize_t
    _group_stop: cython.Py_ssize_t

    def __init__(self, block: Block, parser: Any, report: Report) -> None:
        self.block = block
        self.row = -1
        self._count = len(block)
        self._data, self._starts, self._ends = block.data, block.starts, block.ends
        self._raw = self._data
        self._parser, self._report = parser, report
        self._parse = parser and parser.parse
        self._quickly = parser and parser.quickly
        self._checks_required = parser is not None and parser.checks_required
        self._fields = self._group = None
        self._fields_at = self._group_start = self._group_stop = 0
        many = parser is not None and self._count >= FEWEST_TO_GROUP
        if many and block.payload_size < LARGEST_TO_GROUP * len(block) and parser.parse_group:
            self._fields = bytes(frame(block, "field"))

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        row: cython.Py_ssize_t
        while self.row + 1 < self._count:
            row = self.row = self.row + 1
            if self._parse is None:
                if self._count == 1:
                    return self._payload(row)
                return self._raw[self._starts[row] : self._ends[row]]
            if self._quickly is not None:
                found = self._quickly(self._payload(row))
                if found is not None:
                    return found
            if self._fields is not None and row >= self._group_stop:
                self._parse_group(row)
            if self._group is not None:
                message = self._group[row - self._group_start]
            else:
                try:
                    message = self._parse(self._payload(row))
                except self._parser.failures as failure:
                    self._fail(self._parser.explain(failure))
                    continue
            if not self._checks_required or message.IsInitialized():
                return message
            self._fail(missing_required(message))
        raise StopIteration

    def stop(self) -> None:
        self._count = 0

    @cython.cfunc
    @cython.inline
    @cython.final
    def _payload(self, row: cython.Py_ssize_t) -> bytes:
        if self._ends[row] - self._starts[row] == len(self._data):
            return self._data
        return self._raw[self._starts[row] : self._ends[row]]

    @cython.cfunc
    def _parse_group(self, row: cython.Py_ssize_t) -> cython.int:
        """If the group does not parse, its records are left to be parsed one by one."""
        start: cython.Py_ssize_t = self._fields_at
        size: cython.Py_ssize_t
        self._group_start = row
        while row < self._count and row - self._group_start < GROUP_RECORDS:
            size = self._ends[row] - self._starts[row]
            if row > self._group_start and self._fields_at - start + size > GROUP_BYTES:
                break
            self._fields_at += 1 + varint_size(size) + size
            row += 1
        self._group_stop = row
        self._group = None
        if row - self._group_start > 1:
            try:
                group = self._parser.parse_group(self._fields[start : self._fields_at])
            except self._parser.failures:
                return 0
            self._group = group.items[:]
        return 0

    def _fail(self, reason: str) -> None:
        self._report(self.block.error(DecodeError, self.row, reason), self.block.payload(self.row))


@cython.cclass
class Selection:
    """The records that pass a `predicate`, if any, and with their positions if that is wanted.

    A generator would end at its first exception, and `filter` at a predicate's `StopIteration`.
    """

    _records: Records
    _predicate: Any
    _path: Any
    _indices: cython.const[cython.longlong][::1]
    _offsets: cython.const[cython.longlong][::1]

    def __init__(self, records: Records, predicate: Any, with_position: bool) -> None:
        self._records = records
        self._predicate = predicate
        self._path = None
        if with_position:
            self._path, self._indices, self._offsets, _ = records.block.origin

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        for record in self._records:
            try:
                if self._predicate is not None and not self._predicate(record):
                    continue
            except StopIteration as stop:
                raise RuntimeError("where raised StopIteration") from stop
            except Exception as failure:
                if advice := dict_advice(record, failure):
                    failure.add_note(f"where: {spelt(advice)}")
                raise
            if self._path is None:
                return record
            row: cython.Py_ssize_t = self._records.row
            path = self._path if type(self._path) is str else self._records.block.path_of(row)
            place = path, None if self._indices[row] < 0 else self._indices[row], self._offsets[row]
            return _new_tuple(Position, place), record
        raise StopIteration


@cython.ccall
def serialize(record: Any, allow_partial: cython.bint) -> bytes:
    """A message's bytes, the same from run to run. Bytes stay as they are; a dict is an Example."""
    if type(record) is bytes:
        return record
    traits: tuple = _TRAITS.get(type(record))  # type: ignore[type-arg]
    if traits is None:
        if isinstance(record, bytes | bytearray | memoryview):
            return bytes(record)
        if isinstance(record, dict):
            return _from_dict()(record)
        if len(_TRAITS) >= MOST_TYPES:
            _TRAITS.clear()
        traits = _TRAITS[type(record)] = traits_of(type(record))
    may_lack, is_upb = traits
    # Not `SerializeToString`: upb can crash as it looks for the missing fields to name.
    if may_lack and not allow_partial and not record.IsInitialized():
        raise Error(missing_required(record))
    try:
        if is_upb:  # which also takes `deterministic` by position, and is then a quarter faster
            return record.SerializePartialToString(True)
        return record.SerializePartialToString(deterministic=True)
    except Exception as failure:
        raise Error(f"the message cannot be serialized: {failure}") from failure


@cache
def _from_dict() -> Any:
    """`from_dict`, imported late: reading and writing bytes do not load the protobuf runtime."""
    from pbstream.messages.plain import from_dict

    return from_dict


@cython.cclass
class Collector:
    """Gathers records, and calls `_drain` when they would fill a block.

    It calls `_change_type` before a record whose class is not that of the one before.
    """

    _pending: list[bytes]
    _room: cython.Py_ssize_t
    _block_size: cython.Py_ssize_t
    _allow_partial: cython.bint
    _limit = cython.declare(cython.Py_ssize_t, visibility="public")
    _type = cython.declare(object, visibility="public")

    def __init__(self, block_size: int, limit: int, allow_partial: bool) -> None:
        self._pending = []
        self._room = self._block_size = block_size
        self._limit = limit
        self._type = bytes
        self._allow_partial = allow_partial

    @cython.ccall
    def write(self, record: Any) -> object:
        """Add a message, a dict of features, or bytes."""
        payload: bytes = serialize(record, self._allow_partial)
        if len(payload) > self._limit:
            raise self._refusal(len(payload), len(self._pending))
        if type(record) is not self._type:
            self._change_type(type(record))
        self._pending.append(payload)
        self._room -= len(payload) + 16
        if self._room <= 0:
            self._drain()
        return None

    def write_all(self, records: Any) -> None:
        """Add each of an iterable of messages or bytes."""
        if isinstance(records, bytes | str | dict) or hasattr(records, "SerializeToString"):
            raise Error("records must be an iterable of messages or bytes: put one in a list")
        for record in records:
            self.write(record)

    def _take(self) -> list[bytes]:
        pending, self._pending, self._room = self._pending, [], self._block_size
        return pending

    def _drain(self) -> None:
        raise NotImplementedError

    def _change_type(self, record_type: Any) -> None:
        raise NotImplementedError

    def _refusal(self, size: int, pending: int) -> Exception:
        raise NotImplementedError


def run_functions(
    records: Records,
    predicate: Any,
    function: Any,
    allow_partial: cython.bint,
    marker: cython.longlong[::1],
    report: Report,
) -> Any:
    """Filter and map a block's records. Either function may be None.

    Returns the source row of each result and, if there is a `function`, the results' bytes and
    classes. It stops early once the results are large; call it again for the rest of `records`.
    `marker` is kept at the offset and index in hand, for whoever finds this process dead.
    """
    rows: Any = array("q")
    payloads: list[bytes] = []
    classes: list[type] = []
    kept: cython.Py_ssize_t = 0
    known: Any = bytes
    size: cython.Py_ssize_t = 0
    origin: Any = records.block.origin or Origin.of_rows("", 0, len(records.block))
    indices: cython.const[cython.longlong][::1] = origin.indices
    offsets: cython.const[cython.longlong][::1] = origin.offsets
    ends: cython.const[cython.longlong][::1] = origin.next_offsets
    for record in records:
        marker[0] = -1 if ends[records.row] < 0 else offsets[records.row]
        marker[1] = indices[records.row]
        name = "where"
        try:
            if predicate is not None and not predicate(record):
                continue
            if function is None:
                rows.append(records.row)
                continue
            name = "map"
            result = function(record)
            if type(result) is known or type(result) is dict or hasattr(result, "DESCRIPTOR"):
                known = type(result)
                payloads.append(serialize(result, allow_partial))
                classes.append(known)
                rows.append(records.row)
            else:
                for each in _results(result):
                    payloads.append(serialize(each, allow_partial))
                    classes.append(type(each))
                    rows.append(records.row)
            while kept < len(payloads):
                size += len(payloads[kept]) + RESULT_OVERHEAD
                kept += 1
            if size >= MOST_RESULT_BYTES:
                break
        except Exception as failure:
            if function is not None:
                del rows[kept:], payloads[kept:], classes[kept:]
            kind = "failed:" if type(failure) is Error else f"raised {type(failure).__name__}:"
            reason = f"{name} {kind} {failure}"
            if advice := dict_advice(record, failure):
                reason += f"; {advice}"
            error = records.block.error(FunctionError, records.row, reason)
            error.__cause__ = failure
            report(error, records.block.payload(records.row))
    return rows, payloads, classes


def _results(result: Any) -> Any:
    if result is None:
        raise Error("it returned None: return the message, or [] to drop the record")
    single = isinstance(result, bytearray | memoryview | bytes | str | dict)
    return [result] if single or not isinstance(result, Iterable) else result
