"""Records, blocks and tables into the parts of one sink."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from pbstream.core.block import Block, Origin
from pbstream.core.contexts import Finishing
from pbstream.core.errors import Error, TooLargeError, raise_error
from pbstream.core.threads import Threads
from pbstream.framing.frames import Quota, too_long
from pbstream.messages.parsing import needed_type, type_of_records
from pbstream.messages.records_kernel import Collector
from pbstream.steps.base import Findings
from pbstream.steps.encoding import Encode
from pbstream.storage.output import unique_name
from pbstream.writing.encoding import Encoding
from pbstream.writing.parts import Part, Span

if TYPE_CHECKING:
    from concurrent.futures import Future

    from google.protobuf.message import Message

    from pbstream.writing.sink import Sink

BLOCK_SIZE = 1 << 18
MOST_UPLOADS = 16
# One thread frames and writes what the others encode, and more than these would only wait for it.
MAX_ENCODING_THREADS = 4
# Stored as the size limit, so that `write` refuses every record with no check of its own.
CLOSED, FAILED, FORKED = -1, -2, -3
_REFUSALS = {
    CLOSED: "the writer is closed",
    FAILED: "an earlier write failed",
    FORKED: "a writer cannot be used after a fork: give each process a target of its own",
}


class PartWriter(Collector, Finishing):
    """One attempt at writing some of a sink's records. Threads may share it.

    As a context manager it finishes, or after an exception abandons what it has written.

    Attributes:
        parts: The files that it has finished, for `Sink.lay_out`. They pickle.
        written: How many records they have.
    """

    _file: Any = None

    def __init__(self, sink: Sink, *, is_whole: bool = False) -> None:
        """With `is_whole` no other writer has any of the output, so this one may use all cores."""
        self.sink, self.attempt, self._is_whole = sink, unique_name(), is_whole
        self.parts: list[Part] = []
        self.written = 0
        self._uploaders = Threads(MOST_UPLOADS)
        self._uploads: deque[Future[Part]] = deque()
        self._file = self._new_file() if is_whole else None
        self._options = options = getattr(self._file, "options", sink.options)
        encoding = Encoding.of(options)
        super().__init__(BLOCK_SIZE, encoding.max_record_size, options.allow_partial)
        self._quota = Quota(encoding.framing, options.max_records, options.max_bytes)
        self._encode, self._findings = Encode(options), Findings()
        self._lock = threading.RLock()
        _OPEN.add(self)

    if TYPE_CHECKING:

        def write(self, record: Message | dict[str, Any] | bytes) -> None: ...
        def write_all(self, records: Iterable[Message | dict[str, Any] | bytes]) -> None: ...

    def write_block(self, block: Block) -> None:
        """Add the records of a block, such as a `Scan` gives."""
        with self._guarded():
            self._drain()
            self._write(block)

    def write_batches(self, data: Any) -> None:
        """Add a record for each row of anything that `pbstream.write_batches` takes."""
        from pbstream.columns.encode.from_data import to_batches
        from pbstream.columns.encode.slicing import numbered_slices
        from pbstream.core.threads import ordered_map, thread_count

        threads = thread_count(MAX_ENCODING_THREADS) if self._is_whole else 1
        encoder = self.sink.row_encoder
        message_type = needed_type(self._options.message_type, "writing columns")
        work = numbered_slices(to_batches(data, message_type.DESCRIPTOR))
        with closing(ordered_map(lambda job: encoder.encode(*job), work, threads)) as blocks:
            for block in blocks:
                self.write_block(block)
        if seen := encoder.seen:
            self._findings.saw("columns", seen)

    def write_encoded(self, block: Block) -> None:
        """Add a block that has been through the `Encode` step."""
        for piece in self._quota.cut(block):
            if piece is None:
                self._roll()
            else:
                self._file = self._file or self._new_file()
                self._file.write_block(piece)
        self.written += len(block)

    def copy(self, part: Part) -> None:
        """Add the records of a part of the same sink, if this writer has all the output."""
        Span(part).copy_to(self._file)

    def flush(self) -> None:
        """With `append`, and on a pipe or file object, make all records so far readable."""
        with self._guarded():
            self._drain()
            if self._file:
                self._file.flush()

    def end_file(self) -> None:
        """Close the part in hand. Further records begin another."""
        if self._file and (part := self._file.finish()):
            self.parts.append(part)
        self._file = None
        self._await_uploads()

    def _roll(self) -> None:
        """As `end_file`, but the next part does not wait for the upload of a small one."""
        if not getattr(self._file, "is_small_upload", False):
            self.end_file()
            return
        self._await_uploads(leaving=MOST_UPLOADS - 1)
        self.parts.append(self._file.part)
        self._uploads.append(self._uploaders.submit(self._file.finish))
        self._file = None

    def _await_uploads(self, leaving: int = 0) -> None:
        while len(self._uploads) > leaving:
            self._uploads.popleft().result()

    def finish(self) -> list[Part]:
        with self._guarded():
            self._drain()
            if self._is_whole:  # a target that is written directly has no parts to lay out
                self.sink.check_schema(self._findings)
            self.end_file()
            self._uploaders.close()
            self.sink.confirm(self.attempt)
            self._limit = CLOSED
        parts = [part._replace(seen=self._findings.seen or None) for part in self.parts]
        self.parts = self.sink.typed(parts, self._findings.types)
        return self.parts

    def abandon(self) -> None:
        """Drop what has been written. In a forked child, it is the parent's and stays."""
        if self._limit == FORKED:
            return
        self._limit = min(self._limit, CLOSED)
        self._take()
        self._uploaders.close()
        if file := self._file:
            self._file = None
            file.abandon()
            self.parts += [file.part] if hasattr(file, "part") else []
        for part in self.parts:
            with suppress(OSError):
                part.filesystem.remove(part.path)
        self.parts = []

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Hold the lock. A failure may leave part of a block written, so it ends the writer."""
        if self._limit == FORKED:  # before the lock, which a thread of the parent may have held
            raise self._refusal(0, 0)
        with self._lock:
            if self._limit < 0:
                raise self._refusal(0, 0)
            try:
                yield
            except BaseException:
                self._limit = FAILED
                self.abandon()
                raise

    def _new_file(self, threads: int | None = None) -> Any:
        name = f"part-{self.attempt}-{len(self.parts)}"
        return self.sink.new_file(name, is_whole=self._is_whole, threads=threads)

    def _write(self, block: Block) -> None:
        if casts := self.sink.casts:
            casts.notice(block, self._findings)
        for encoded in self._encode.apply(block, raise_error, self._findings):
            self.write_encoded(encoded)

    def _drain(self) -> None:
        with self._guarded():
            if payloads := self._take():
                block = Block.of(
                    payloads, Origin.of_rows(self.sink.path, self.written, len(payloads))
                )
                block.message_type = type_of_records(self._type, self._options.message_type)
                self._write(block)

    def _change_type(self, record_type: Any) -> None:
        message_type = type_of_records(record_type, self._options.message_type)
        with self._lock:
            if self._options.format.needs_type or self._options.drop_unknown:
                self._drain()
            elif message_type and message_type not in self._findings.types:
                self._findings.types.append(message_type)
            self._type = record_type

    def _refusal(self, size: int, pending: int) -> Exception:
        if self._limit < 0:
            return Error(_REFUSALS[self._limit])
        return TooLargeError(too_long(size, self._limit), index=self.written + pending)


_OPEN: weakref.WeakSet[PartWriter] = weakref.WeakSet()


def _after_fork() -> None:
    for writer in _OPEN:
        if writer._limit >= 0:
            writer._limit = FORKED


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
