"""Look at the opening records of inputs, to tell their format and their message type."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, cast

from pbstream.core.block import Block
from pbstream.core.errors import Error, RecordError, ignore_error
from pbstream.formats.base import Format, Layout, Split
from pbstream.formats.needs import NOTHING
from pbstream.formats.opening import Reading
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import format_named, format_of, framing_by_name
from pbstream.steps.chain import Chain
from pbstream.storage.chunks import read_chunks
from pbstream.storage.inputs import Input

if TYPE_CHECKING:
    from google.protobuf.message import Message

SAMPLED_FILES = 8
SAMPLED_RECORDS = 100
MOST_REPLAYED_FROM_MEMORY = 8 << 20


class Sample(NamedTuple):
    """The opening records of one input. `layout` is None if that is foreign, as `refusal` says."""

    input: Input
    layout: Layout | None
    block: Block
    refusal: RecordError | None = None

    @property
    def format(self) -> Format:
        return format_of(self.layout)


class Samples:
    """Samples of `inputs`. A sampled pipe is replaced there by an input that replays it.

    Faults are left for the real reading to report.
    """

    def __init__(self, inputs: list[Input], options: ReadOptions) -> None:
        self._inputs, self._options = inputs, options
        self._samples: dict[int, Sample] = {}

    def first_layout(self) -> Layout | None:
        """That of the first input which is neither empty nor foreign."""
        for at in range(len(self._inputs)):
            with self._reading(at) as reading:
                if reading.layout and reading.layout.framing:
                    return reading.layout
        return None

    def sample(self, at: int = 0) -> Sample:
        if not self._inputs:
            return Sample(Input("the source"), Layout(None, "none"), Block.of([]))
        if at not in self._samples:
            with self._reading(at) as reading:
                blocks = (b for b in islice(reading, SAMPLED_RECORDS) if isinstance(b, Block))
                block = next(blocks, Block.of([])).take(slice(SAMPLED_RECORDS))
            self._samples[at] = Sample(self._inputs[at], reading.layout, block, reading.refusal)
        return self._samples[at]

    def with_records(self) -> list[Sample]:
        """Samples that are not empty, of inputs spread over the whole list."""
        last = max(len(self._inputs) - 1, 0)
        spread = sorted({last * step // (SAMPLED_FILES - 1) for step in range(SAMPLED_FILES)})
        # Whoever feeds a later pipe may be waiting for an earlier one to be read.
        samples = [self.sample(at) for at in spread if not at or self._inputs[at].rereadable]
        return [sample for sample in samples if len(sample.block)]

    @property
    def need_type(self) -> bool:
        """Whether any input holds fields. Only the first is opened; for the rest a name will do."""
        named = filter(None, (framing_by_name(input.name) for input in self._inputs[1:]))
        return any(
            format.needs_type for format in [self.sample().format, *map(format_named, named)]
        )

    def stored_type(self) -> type[Message] | None:
        """The type that the first input states, passing over those that cannot be read."""
        for at, input in enumerate(self._inputs):
            if at and not input.rereadable:
                break
            with self._reading(at) as reading, suppress(RecordError):
                return format_of(reading.layout).stored_type(reading)
        return None

    def guessed_type(self) -> type[Message] | None:
        from pbstream.messages.guess import guess_type

        decoding, payloads = Chain([], self._options), []
        for sample in self.with_records():
            with suppress(Error):  # no usual type fits its lines
                payloads += decoding.records(sample.block, ignore_error).payloads()
        return guess_type(payloads)

    def own_type(self) -> type[Message] | None:
        """The stored type, or else a guess if the files hold fields. Plain records have none."""
        if not self._inputs:
            return None
        return self.stored_type() or (self.guessed_type() if self.need_type else None)

    def chosen_type(
        self, *, is_needed: bool, is_wanted: bool, looks: bool
    ) -> tuple[type[Message] | None, bool]:
        """The type for a user who has named none, and whether it is a guess.

        Args:
            is_needed: Whether the work cannot do without a type.
            is_wanted: Whether it is better with one. Files that hold fields always get one.
            looks: Whether the records are only shown, so that any table may be taken for Examples.
        """
        if not (is_needed or is_wanted or self.need_type):
            return None, False
        if stored := self.stored_type():
            return stored, False
        from pbstream.protos import Example

        format = self.sample().format
        is_tfds = self._inputs and all(input.stated for input in self._inputs)
        if is_tfds or (looks and format.takes_schema):
            return Example, False
        if (is_needed or format.needs_type) and not self.with_records():
            return Example, True  # any type will do, and reading reports any fault
        return (guess := self.guessed_type()), guess is not None

    def doubts(self, message_type: type[Message]) -> Iterator[str]:
        """A remark on each sampled file whose fields are mostly unknown to the type."""
        from pbstream.messages.guess import guess_type
        from pbstream.messages.unknown import UnknownFields

        unknown, name = UnknownFields(message_type), message_type.DESCRIPTOR.full_name
        for sample in self.with_records():
            if not sample.format.needs_type and unknown.share(sample.block) > 0.5:
                guess = guess_type(sample.block.payloads())
                seems = guess.DESCRIPTOR.full_name if guess else "another type"
                yield (
                    f"{sample.input.name}: most fields are unknown to {name}: it seems to hold "
                    f"{seems}"
                )

    @contextmanager
    def _reading(self, at: int) -> Iterator[Reading]:
        input, replay = self._inputs[at], None
        if not input.rereadable:
            replay = _Replay(input)
            input = self._inputs[at] = Input(
                input.name, stream=cast(BinaryIO, replay), notes=input.notes
            )
        options = replace(self._options, needs=NOTHING, meter=None, follow=False)
        try:
            with Reading(Split(input), options, recover=True) as reading:
                yield reading
        finally:
            if replay:
                replay.rewind()


class _Replay:
    """A pipe that can be read from its beginning once more."""

    def __init__(self, pipe: Input) -> None:
        import tempfile

        self._chunks = _chunks_of(pipe)
        self._seen: Any = tempfile.SpooledTemporaryFile(MOST_REPLAYED_FROM_MEMORY)  # noqa: SIM115
        self._is_recording = True
        weakref.finalize(self, self._seen.close)

    def rewind(self) -> None:
        self._is_recording = False
        self._seen.seek(0)

    def read(self, size: int) -> bytes:
        if not self._is_recording:
            return self._seen.read(size) or next(self._chunks, b"")
        chunk = next(self._chunks, b"")
        self._seen.write(chunk)
        return chunk


def _chunks_of(pipe: Input) -> Iterator[bytes]:
    with pipe.open() as file:
        yield from read_chunks(file, pipe.name, ReadOptions.block_size)
