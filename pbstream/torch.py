"""Batches of tensors for PyTorch's `DataLoader`, straight from the column decoder."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias, Unpack

import numpy as np
import pyarrow as pa
from google.protobuf.message import Message

from pbstream.api.reading_batches import BatchReader, infer_schema
from pbstream.columns.decode.batching import resized
from pbstream.columns.decode.decoder import Decoder, column_names, has_features
from pbstream.columns.decode.numpy_view import Ragged, to_numpy
from pbstream.columns.schema import SchemaLike
from pbstream.core.block import Block
from pbstream.core.checks import check_count, checked_shard
from pbstream.core.errors import Error, RecordError
from pbstream.core.faults import Faults
from pbstream.core.keywords import BatchKeywords, public
from pbstream.messages.portable import make_picklable
from pbstream.messages.records_kernel import serialize
from pbstream.reading.counting import count_records
from pbstream.reading.scan import Scan
from pbstream.reading.sources import Source, resolve_with

try:
    import torch
    import torch.distributed
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "pbstream.torch needs PyTorch: pip install torch", name="torch"
    ) from error

__all__ = ["Batch", "BatchDataset", "Collate", "Masked", "Ragged"]

# Smaller tensors cross to the main process faster in the pickle than in shared memory of their own.
LARGEST_INLINE = 1 << 18
MOST_WORKERS = 1024
MOST_CONVERTED_AT_ONCE = 32


class Masked(NamedTuple):
    """A column with nulls: `values` holds zero where `missing` is true."""

    values: Any
    missing: Any


class Batch(dict[str, Any]):
    """Columns by name: a dict that is cheap to send from a worker."""

    def __copy__(self) -> Batch:
        return Batch(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (_for_pickle(self),)


_Sized: TypeAlias = tuple[int, Batch]


class BatchDataset(IterableDataset):  # type: ignore[misc]
    """An iterable dataset of `Batch`es, for `DataLoader(dataset, batch_size=None)`.

    Each rank and worker reads its own share, so an epoch has every record exactly once.

    Args:
        source: A path, glob, folder, shard set or URL, or a list of them. It is looked up once.
        message_type: The records' class.
        batch_size: The rows in each batch, but for each worker's last.
        columns, schema, where: As in `read_batches`. `schema="infer"` reads everything once, here.
        drop_last: Leave out the records that do not fill a batch.
        equal_batches: Give every rank the same number of batches: a rank with fewer records gets
            smaller ones. With `drop_last`, all stop at the least number of full ones instead.
            Ranks must have the same `num_workers`. The first epoch counts the records.
        rank, world_size: By default those of `torch.distributed`, if it is set up.
        options: Those of `read_batches`. `shuffle` is a seed, which `set_epoch` varies.
    """

    @public
    def __init__(
        self,
        source: Source,
        message_type: type[Message],
        *,
        batch_size: int,
        drop_last: bool = False,
        equal_batches: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Unpack[BatchKeywords],
    ) -> None:
        check_count("batch_size", batch_size or 0, 1)
        if options.get("shard") or options.get("follow"):
            raise Error("a BatchDataset takes neither shard nor follow: see rank and world_size")
        if isinstance(source, Mapping):
            raise Error("a BatchDataset takes a list of sources, and no weights")
        self._rank = None
        if (rank, world_size) != (None, None):
            self._rank = checked_shard((rank, world_size), "(rank, world_size)")
        self._inputs = resolve_with(source, options)
        if stream := next((input for input in self._inputs if input.size is None), None):
            raise Error(f"{stream.name}: every worker and epoch reads anew, which needs files")
        self._options: dict[str, Any] = {**options}
        columns, schema, where = map(self._options.get, ("columns", "schema", "where"))
        if isinstance(schema, str) and schema == "infer" and has_features(message_type):
            schema = infer_schema(self._inputs, message_type, columns=columns, **self._quietly())
        self._options.update(columns=column_names(columns), schema=schema, where=where)
        # Bad options are refused here, and not in a worker.
        _ = Scan.of(self._inputs, message_type, self._options).columns
        make_picklable(message_type)
        self._type = message_type
        self._batch_size, self._drop_last, self._is_equal = batch_size, drop_last, equal_batches
        # Shared memory reaches persistent workers, and outlives the others.
        self._epoch = torch.zeros(1, dtype=torch.int64).share_memory_()
        self._counts = torch.zeros(MOST_WORKERS, 6, dtype=torch.int64).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. Call it before iterating over the loader."""
        check_count("epoch", epoch, 0)
        self._epoch[0] = epoch

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has no process group to ask for its rank."""
        return {**vars(self), "_rank": self._rank or _distributed_rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._epoch.share_memory_()  # a plain copy has its own, which its workers must see
        self._counts.share_memory_()

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        options = {**self._options, "shard": self._rank or _distributed_rank()}
        if worker:
            options["shard"] = options["shard"] or (0, 1)
            options["subshard"] = worker.id, worker.num_workers
            options.setdefault("threads", 1)
        if options.get("shuffle") is not None:
            options["shuffle"] = int(options["shuffle"]) << 64 | int(self._epoch[0])
        return (batch for _, batch in self._batches(options))

    def _batches(self, options: dict[str, Any]) -> Iterator[_Sized]:
        inputs, size = self._inputs, self._batch_size
        is_equal = self._is_equal and options["shard"] not in (None, (0, 1))
        own, least, most = self._record_counts(inputs, options) if is_equal else (0, 0, 0)
        with BatchReader(Scan.of(inputs, self._type, options)) as batches:
            if self._drop_last:
                full = (each for each in _of_size(batches, size) if each[0] == size)
                yield from islice(full, least // size if is_equal else None)
            elif is_equal and most:
                yield from _in_parts(batches, own, _enough_for(-(-most // size), least))
            else:
                yield from _of_size(batches, size)

    def _record_counts(self, inputs: Source, options: dict[str, Any]) -> tuple[int, int, int]:
        """This worker's records, and the least and most that its like on any rank has."""
        rank, ranks = options["shard"]
        worker, workers = subshard = options.get("subshard", (0, 1))
        known = self._counts[worker]
        if known[:3].tolist() != [rank, ranks, workers]:
            shares = ({"shard": (each, ranks), "subshard": subshard} for each in range(ranks))
            counts = [self._count(inputs, share) for share in shares]
            known[3:] = torch.tensor([counts[rank], min(counts), max(counts)])
            known[:3] = torch.tensor([rank, ranks, workers])
        own, least, most = known[3:].tolist()
        return own, least, most

    def _count(self, inputs: Source, share: dict[str, Any]) -> int:
        options, quietly = self._options, self._quietly()
        if (
            "on_error" in quietly or options["where"] is not None or options.get("limit")
        ):  # only decoding can tell
            changes = {**quietly, **share, "shuffle": None, "max_errors": None, "threads": 1}
            return sum(map(len, Scan.of(inputs, self._type, {**options, **changes}).batches()))
        return count_records(Scan.of(inputs, self._type, {**quietly, **share}))[0]

    def _quietly(self) -> dict[str, Any]:
        """The options for a pass ahead of the real one, which is left to report skipped faults."""
        options = self._options
        kept = {key: options[key] for key in _FORMAT_OPTIONS if key in options}
        skips = Faults(options.get("on_error", "raise"), options.get("max_errors")).skips
        return {**kept, "on_error": lambda error: None} if skips else kept


_FORMAT_OPTIONS = ("framing", "compression", "max_record_size")


class Collate:
    """A `collate_fn` that decodes the records of a `pbstream.Dataset` into one `Batch`.

    It is fastest when the dataset has no message type, and so yields bytes. The arguments are
    those of `read_batches`.
    """

    @public
    def __init__(
        self,
        message_type: type[Message],
        *,
        columns: Sequence[str] | None = None,
        schema: SchemaLike | None = None,
        allow_partial: bool = False,
    ) -> None:
        if isinstance(schema, str):
            raise Error("Collate has no source to infer from: pass schema=infer_schema(...)")
        self._arguments = message_type, column_names(columns), schema, allow_partial
        self.__setstate__(self._arguments)
        make_picklable(message_type)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        message_type, columns, schema, partial = self._arguments = arguments
        self._decoder = Decoder(message_type, columns=columns, schema=schema, allow_partial=partial)

    def __call__(self, records: list[bytes] | list[Message]) -> Batch:
        payloads: list[Any] = list(records)
        if payloads and not isinstance(payloads[0], bytes):
            payloads = [serialize(record, True) for record in payloads]
        batch, _ = self._decoder.decode(Block.of(payloads), _refuse_row)
        return Batch(_as_tensors(to_numpy(batch), 0, len(batch)))


def _refuse_row(error: RecordError, payload: bytes | None) -> None:
    error.path = "<batch>"  # its index is a row of the batch, and no place in a file
    raise error


def _distributed_rank() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def _enough_for(batches: int, records: int) -> int:
    if records < batches:
        raise Error(
            f"equal_batches: a worker has {records} records, too few for the {batches} batches "
            "that another rank's has. Use fewer workers, a larger batch_size, or drop_last"
        )
    return batches


def _in_parts(batches: Iterable[pa.RecordBatch], rows: int, parts: int) -> Iterator[_Sized]:
    """`rows` rows in exactly `parts` batches, whose sizes differ by one at most."""
    size, larger = divmod(rows, parts)
    source, left_over = iter(batches), []

    def first(rows: int) -> Iterator[pa.RecordBatch]:
        while rows and (batch := next(source, None)) is not None:
            if len(batch) > rows:
                left_over.append(batch.slice(rows))
            yield batch.slice(0, rows)
            rows -= min(rows, len(batch))

    yield from _of_size(first(larger * (size + 1)), size + 1)
    yield from _of_size(chain(left_over, source), size)


def _of_size(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[_Sized]:
    """Batches of `size` rows, but for the last. Several leave Arrow together, which is cheaper."""
    source = iter(batches)
    if (first := next(source, None)) is None:
        return
    together = min(max(len(first) // size, 1), MOST_CONVERTED_AT_ONCE)
    for batch in resized(chain([first], source), size * together):
        columns = to_numpy(batch)
        for start in range(0, len(batch), size):
            stop = min(start + size, len(batch))
            yield stop - start, Batch(_as_tensors(columns, start, stop))


def _as_tensors(column: Any, start: int, stop: int) -> Any:
    """The rows from `start` to `stop` of what `to_numpy` gives."""
    if isinstance(column, dict):
        return {name: _as_tensors(part, start, stop) for name, part in column.items()}
    if isinstance(column, Ragged):
        offsets = column.offsets[start : stop + 1]
        values = _as_tensors(column.values, offsets[0], offsets[-1])
        return Ragged(values, torch.from_numpy(offsets - offsets[0]))
    rows = column[start:stop]
    if isinstance(rows, np.ma.MaskedArray):
        missing = np.ma.getmaskarray(rows)
        filled = rows.data if rows.dtype == object else rows.filled(np.zeros(1, rows.dtype)[0])
        values = _as_tensors(filled, 0, len(rows))
        return Masked(values, torch.from_numpy(missing)) if missing.any() else values
    if rows.dtype.kind == "O":  # torch has no strings, and a loader passes such arrays by
        return rows
    return torch.from_numpy(rows.view(np.int64) if rows.dtype.kind in "mM" else rows)


class _Inline:
    """Pickles as its tensor, by value."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def __reduce__(self) -> tuple[Any, ...]:
        values = self._values
        return _tensor_of, (values.tobytes(), values.dtype.str, values.shape)


def _tensor_of(data: bytes, dtype: str, shape: tuple[int, ...]) -> Any:
    return torch.from_numpy(np.ndarray(shape, dtype, bytearray(data)))


def _for_pickle(column: Any) -> Any:
    if type(column) is torch.Tensor and column.nbytes <= LARGEST_INLINE:
        try:
            return _Inline(column.numpy())
        except (TypeError, RuntimeError):  # a user's tensor that NumPy cannot hold
            return column
    if type(column) in (dict, Batch):
        return {name: _for_pickle(part) for name, part in column.items()}
    if isinstance(column, Ragged | Masked):
        return type(column)(*map(_for_pickle, column))
    return column
