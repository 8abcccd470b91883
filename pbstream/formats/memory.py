"""A table in memory, as the source of a job. A key is a row."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from pbstream.core.block import Item
from pbstream.core.errors import Error
from pbstream.formats.base import Format
from pbstream.storage.inputs import Input

if TYPE_CHECKING:
    import pyarrow as pa
    from google.protobuf.message import Message

    from pbstream.formats.opening import Reading
    from pbstream.formats.options import WriteOptions

# Every input has bytes, by which its format is found. These stand in for the table's.
STAND_IN = b"a table in memory"
REPLAYED_ROWS = 128  # more than a sample takes


def as_source(source: Any) -> Any:
    """An input in place of a table, or of an iterable of them. Other sources stay as they are."""
    data, name = source, f"<{type(source).__name__}>"
    if not is_table(source):
        # What pandas returns for `chunksize` has `read`, but is no file.
        is_file = hasattr(source, "read") and not type(source).__module__.startswith("pandas.")
        if isinstance(source, Iterator) and not is_file:
            first = list(islice(source, 1))
            data = chain(first, source)
        else:
            first = list(islice(source, 1)) if isinstance(source, Collection) else []
        if not (first and (isinstance(first[0], Mapping) or is_table(first[0]))):
            return data
    start = None if isinstance(data, Iterator) else 0
    return Input(name, stream=io.BytesIO(STAND_IN), stream_start=start, notes=Table(data, name))


def is_table(data: Any) -> bool:
    """Whether it is a table. A series or an array is not one, as it may hold paths."""
    if isinstance(data, Mapping):  # or sources and their weights
        return not (data and all(isinstance(value, int | float) for value in data.values()))
    if hasattr(type(data), "columns"):  # first, as pandas makes an attribute of each column
        return True
    if hasattr(data, "dtype") or hasattr(data, "type"):
        return bool(getattr(getattr(data, "dtype", None), "names", None))
    marks = "__arrow_c_stream__", "__arrow_c_array__", "to_batches", "column_names"
    return any(hasattr(type(data), mark) for mark in marks)


class Table:
    """A table's batches. An iterator's come once, but the first few are kept for a sample."""

    def __init__(self, data: Any, name: str) -> None:
        self._data, self._name = data, name
        self._opening: list[pa.RecordBatch] = []
        self._rest: Iterator[pa.RecordBatch] | None = None
        self._is_spent = False

    def batches(self, descriptor: Any) -> Iterable[pa.RecordBatch]:
        from pbstream.columns.encode.from_data import to_batches

        if not isinstance(self._data, Iterator):
            return to_batches(self._data, descriptor)
        self._rest = self._rest or to_batches(self._data, descriptor)
        return self._once(self._rest)

    def _once(self, rest: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if self._is_spent:
            raise Error(f"{self._name} can be read only once, and this needs it twice: use a list")
        yield from self._opening
        while sum(map(len, self._opening)) < REPLAYED_ROWS:
            if (batch := next(rest, None)) is None:
                return
            self._opening.append(batch)
            yield batch
        self._is_spent = True
        self._opening.clear()
        yield from rest


class Memory(Format):
    needs_type = takes_schema = True

    def sniff(self, head: bytes, input: Input) -> bool:
        return isinstance(input.notes, Table)

    def read(self, reading: Reading) -> Iterator[Item]:
        from pbstream.columns.encode.slicing import coalesced
        from pbstream.formats.tables import TableRecords

        input, options = reading.split.input, reading.options
        if not isinstance(input.notes, Table):
            raise Error(f"{input.name} is no table in memory")
        message_type = options.message_type or self.stored_type(reading)
        batches = input.notes.batches(message_type.DESCRIPTOR)
        row, schema, table = 0, None, None
        for batch in coalesced(batches) if input.rereadable else batches:
            if table is None or not batch.schema.equals(schema, check_metadata=True):
                schema = batch.schema
                table = TableRecords(input, schema, message_type, options)
            used = set(table.columns)
            kept = [at for at, name in enumerate(batch.schema.names) if name in used]
            yield from table.items(batch.select(kept), row)
            row += len(batch)

    def stored_type(self, reading: Reading) -> type[Message]:
        from pbstream.protos import Example

        return Example

    def check_writing(self, options: WriteOptions) -> None:
        raise Error("a table in memory is no target: read_table makes one")
