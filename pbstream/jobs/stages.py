"""What a job does to a block: `where`, then `map` or `map_batches`, then `select` and `drop`."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pbstream.core.block import Block
from pbstream.core.errors import DecodeError, Error, Report, TooLargeError, ignore_error, option
from pbstream.framing import frame_kernel
from pbstream.framing.names import TEXT_FORMATS
from pbstream.jobs.job import Job
from pbstream.messages.parsing import parser_for
from pbstream.messages.records_kernel import Records, run_functions
from pbstream.steps.where import make_filter

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.columns.edit.batch_map import BatchMap
    from pbstream.columns.edit.projection import Projection
    from pbstream.formats.parquet.target import Screen
    from pbstream.formats.text.codec import TextCodec
    from pbstream.messages.unknown import UnknownFields

Typed = tuple[Block, "type[Message] | None"]

DEFAULT_BATCH_SIZE = 8192


@dataclass
class Findings:
    """What the stages learn of the records, beside their output.

    Attributes:
        extra: Results beyond the first that a function returned for a record.
        seen: For each option that names features and has met a record, those that occurred.
        types: The classes of the output's records, where the target needs them.
    """

    unknown: int = 0
    extra: int = 0
    seen: dict[str, set[str]] = field(default_factory=dict)
    types: list[type[Message]] = field(default_factory=list)

    def add(self, other: Findings) -> None:
        self.unknown += other.unknown
        self.extra += other.extra
        for key, names in other.seen.items():
            self.seen.setdefault(key, set()).update(names)
        self.types += [cls for cls in other.types if cls not in self.types]


class Stages:
    """A job's steps, checked and ready. Threads can share one, if the user's functions allow.

    `marker` holds the offset and index of the record in the hands of the user's function.
    """

    def __init__(self, job: Job, marker: Any = None) -> None:
        self._job = job
        self.marker = array("q", [0, 0, 0]) if marker is None else marker
        message_type, partial = job.message_type, job.allow_partial
        self._parser = parser_for(message_type, partial)
        self._predicate = job.where if callable(job.where) else None
        self._filter = None
        if job.where is not None and not callable(job.where):
            self._filter = make_filter(job.where, message_type, allow_partial=partial)
        self._batch_map = self._new_batch_map() if job.map_batches is not None else None
        self._projects = job.select is not None or job.drop is not None
        self._seen = frozenset[str]()
        self._projection: Callable[..., Projection] = cache(self._new_projection)
        self._codec: Callable[..., TextCodec] = cache(self._new_codec)
        self._screen: Callable[..., Screen] = cache(self._new_screen)
        if job.map is None:  # so the output's type is known, and its options can be checked now
            self._finish(Block.of([]), message_type, ignore_error, Findings())

    def begin_task(self) -> None:
        """Forget which columns earlier tasks had, as that depends on how tasks fall to workers."""
        if self._batch_map:
            self._batch_map = self._new_batch_map()

    def decode(self, block: Block, report: Report) -> Block:
        """Records from lines of text. Other blocks hold records already."""
        if block.framing not in TEXT_FORMATS:
            return block
        return self._codec(self._job.message_type, block.framing).decode(block, report)

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        """The output for these records, as the target's parts hold it."""
        job = self._job
        if job.parses:
            block = self._parsed(block, report)
        if job.strict_type:
            block = self._unknown_fields.refuse(block, report)
        self._notice(block, findings, projects=job.where is not None and job.map is None)
        if self._filter and len(block):
            block, unknown, seen = self._filter.apply(block, report)
            findings.unknown += unknown
            findings.seen.setdefault("where", set()).update(seen)
        for mapped, message_type in self._mapped(block, report, findings):
            if len(mapped):
                yield self._finish(mapped, message_type, report, findings)

    def check_seen(self, findings: Findings) -> None:
        """Raise if an option names a feature that no record of the whole job had."""
        if self._filter and "where" in findings.seen:
            self._filter.check_seen(findings.seen["where"])
        if self._batch_map and "columns" in findings.seen:
            self._batch_map.check_seen(findings.seen["columns"])
        for message_type in findings.types if self._projects else ():
            self._projection(message_type).check_seen(findings.seen["select"])

    def search(self, block: Block, findings: Findings) -> None:
        """Add to `findings` the named features of records that the job does not get to."""
        if self._filter:
            findings.seen.setdefault("where", set()).update(
                self._filter.apply(block, ignore_error).seen
            )
        self._notice(block, findings, projects=self._job.message_type in findings.types)

    def _notice(self, block: Block, findings: Findings, *, projects: bool) -> None:
        """A feature is no misspelling if only records that `where` drops have it."""
        if self._batch_map and len(block):
            self._batch_map.notice(block)
            findings.seen.setdefault("columns", set()).update(self._batch_map.seen)
        if self._projects and projects:
            projection = self._projection(self._job.message_type)
            if not self._seen.issuperset(projection.features):
                self._seen |= projection.apply(block, ignore_error).seen
            findings.seen.setdefault("select", set()).update(self._seen)

    def _parsed(self, block: Block, report: Report) -> Block:
        records = Records(block, self._parser, report)
        return block.take(run_functions(records, None, None, False, self.marker, report)[0])

    def _mapped(self, block: Block, report: Report, findings: Findings) -> Iterator[Typed]:
        job = self._job
        if self._predicate is not None or job.map is not None:
            rows, payloads, classes = run_functions(
                Records(block, self._parser, report),
                self._predicate,
                job.map,
                job.allow_partial,
                self.marker,
                report,
            )
            extra = 0 if job.map is None else len(rows) - len(set(rows))
            block = block.take(rows) if extra or len(rows) < len(block) else block
            if job.map is not None:
                findings.extra += extra
                yield from self._by_type(Block.of(payloads, block.origin), classes)
                return
        if not self._batch_map:
            yield block, job.message_type
            return
        size = job.batch_size or DEFAULT_BATCH_SIZE
        for start in range(0, len(block), size):
            batch = block.take(slice(start, start + size))
            if batch.origin:
                self.marker[0], self.marker[1] = batch.origin.offsets[0], batch.origin.indices[0]
            mapped = self._batch_map.apply(batch, report)
            findings.extra += max(0, len(mapped) - len(batch))
            yield mapped, job.message_type

    def _by_type(self, block: Block, classes: list[type]) -> Iterator[Typed]:
        if not self._projects and self._job.encoding.framing not in (*TEXT_FORMATS, "parquet"):
            yield block, None
            return
        start = 0
        for cls, run in groupby(classes):
            stop = start + len(list(run))
            is_message = hasattr(cls, "DESCRIPTOR")
            yield block.take(slice(start, stop)), cls if is_message else self._job.message_type
            start = stop

    def _finish(
        self, block: Block, message_type: type[Message] | None, report: Report, findings: Findings
    ) -> Block:
        form = self._job.encoding.framing
        if self._projects:
            block, seen = self._projection(message_type).apply(block, report)
            findings.seen.setdefault("select", set()).update(seen)
        if form in TEXT_FORMATS:
            block = self._codec(message_type, form).encode(block, report)
        elif form == "parquet":
            block = self._screen(_needed(message_type, "a Parquet target")).apply(block, report)
        if message_type and message_type not in findings.types:
            findings.types.append(message_type)
        return self._within_size(block, report)

    def _within_size(self, block: Block, report: Report) -> Block:
        """A record that has grown too large is a fault like any other."""
        encoding, rows = self._job.encoding, array("q")
        if frame_kernel.first_longer(block.starts, block.ends, encoding.max_record_size) < 0:
            return block
        for row, payload in enumerate(block.payloads()):
            if len(payload) > encoding.max_record_size:
                report(block.error(TooLargeError, row, encoding.too_large(len(payload))), payload)
            else:
                rows.append(row)
        return block.take(rows)

    def check_type(self, block: Block, report: Report) -> None:
        """Report a file whose opening records, in `block`, seem to be of another type."""
        message_type = self._job.message_type
        if message_type and self._unknown_fields.share(block) > 0.5:
            name = message_type.DESCRIPTOR.full_name
            reason = f"most fields are unknown to {name}: the file seems to be of another type"
            report(DecodeError(reason, block.position(0).path), None)

    @cached_property
    def _unknown_fields(self) -> UnknownFields:
        from pbstream.messages.unknown import UnknownFields

        return UnknownFields(_needed(self._job.message_type, "strict_type"))

    def _new_batch_map(self) -> BatchMap:
        from pbstream.columns.edit.batch_map import BatchMap

        job = self._job
        assert job.map_batches is not None
        return BatchMap(
            job.map_batches,
            _needed(job.message_type, "map_batches"),
            columns=job.columns,
            schema=job.given_schema,
            first_types=job.first_types,
            drop_unknown=job.drop_unknown,
            allow_partial=job.allow_partial,
        )

    def _new_projection(self, message_type: type[Message] | None) -> Projection:
        from pbstream.columns.edit.projection import Projection

        job, needed = self._job, _needed(message_type, "select or drop")
        return Projection(needed, select=job.select, drop=job.drop, allow_partial=job.allow_partial)

    def _new_codec(self, message_type: type[Message] | None, form: Any) -> TextCodec:
        from pbstream.formats.text.codec import TextCodec

        return TextCodec(
            _needed(message_type, f".{form}"),
            form,
            plain=self._job.plain,
            drop_unknown=self._job.drop_unknown,
            allow_partial=self._job.allow_partial,
        )

    def _new_screen(self, message_type: type[Message]) -> Screen:
        from pbstream.formats.parquet.target import Screen

        return Screen(self._job, message_type)


def _needed(message_type: type[Message] | None, what: str) -> type[Message]:
    if message_type is None:
        raise Error(f"{what} needs the message type ({option('message_type')})")
    return message_type
