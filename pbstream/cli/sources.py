"""The sources on a command line: their files, a sample of their records, and their type."""

from __future__ import annotations

import io
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Self, cast

from pbstream.cli.failures import UsageError
from pbstream.cli.loading import named_type
from pbstream.cli.options import InputOptions, TypeOptions
from pbstream.cli.terminal import note
from pbstream.core.block import Block
from pbstream.core.errors import DecodeError, Error, RecordError
from pbstream.formats.detection import Layout
from pbstream.formats.opening import Reading, Split
from pbstream.formats.options import DOCUMENT_FORMATS, ReadOptions
from pbstream.framing.names import TEXT_FORMATS
from pbstream.reading.blocks import read_blocks
from pbstream.reading.sources import resolve
from pbstream.storage.inputs import Input
from pbstream.storage.matching import MissingShardsError
from pbstream.storage.names import format_by_name

if TYPE_CHECKING:
    from google.protobuf.message import Message

SAMPLED_FILES = 8
SAMPLED_RECORDS = 100
NAME_THE_TYPE = "name it with --type, and --proto for one of your own"


class Sample(NamedTuple):
    """The opening records of one input. `format` is None if that is foreign."""

    input: Input
    format: Layout | None
    block: Block
    refusal: RecordError | None = None

    @property
    def framing(self) -> str | None:
        return self.format.framing if self.format else None


def with_standard_input(names: list[str] | None) -> list[Any]:
    """The sources as the library takes them."""
    names = names or ["-"]
    if names.count("-") > 1:
        raise UsageError("standard input can be read only once")
    if "-" in names and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("name a file, or pipe records to standard input")
    return [sys.stdin.buffer if name == "-" else name for name in names]


def needed_by(**options: object) -> str | None:
    """The flag of the first of these options that is given."""
    given = (name for name, value in options.items() if value not in (None, []))
    return next((f"--{name.replace('_', '-')}" for name in given), None)


class Opened:
    """A context manager for a command's inputs. Looking at a pipe uses none of it up.

    Attributes:
        message_type: The one that was named, or else that `find_type` found.
        is_guess: Whether it was guessed.
    """

    def __init__(
        self,
        sources: list[Any],
        types: TypeOptions,
        reading: InputOptions,
        *,
        follow: bool = False,
        allow_missing: bool = False,
    ) -> None:
        self.types, self.reading = types, reading
        self.message_type = named_type(types)
        self.is_guess = False
        self._options = ReadOptions(**reading.for_reading, documents=True)
        self._resources = ExitStack()
        self._samples: dict[int, Sample] = {}
        if follow and isinstance(sources[0], str):
            self._wait_for_a_record(sources[0])
        self.inputs: list[Input] = []
        self._names: list[str | int] = []
        for source in sources:
            found = _present(source) if allow_missing else resolve(source)
            is_stream = found[0].size is None and len(found) == 1
            self._names.append(len(self.inputs) if is_stream else source)
            self.inputs += found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._resources.close()
        if self.is_guess and self.message_type and isinstance(error, DecodeError):
            error.add_note("the type was a guess: name it with --type, or use --type raw")

    @property
    def sources(self) -> list[str | Input]:
        """For a job, which wants files by the names that it was given, and pipes rewound."""
        return [self.inputs[each] if isinstance(each, int) else each for each in self._names]

    @property
    def first(self) -> Sample:
        return self._sample(0)

    @property
    def is_document(self) -> bool:
        """Whether it is JSON Lines, text format or Parquet, which only a type makes records of."""
        return self.first.framing in DOCUMENT_FORMATS

    @property
    def has_documents(self) -> bool:
        """Whether any input is one. Only the first is opened; for the others a name will do."""
        named = (format_by_name(input.name)[0] for input in self.inputs[1:])
        return self.is_document or any(name in DOCUMENT_FORMATS for name in named)

    def samples(self) -> list[Sample]:
        """Those that say something, from inputs spread over the whole list."""
        last = len(self.inputs) - 1
        found: list[Sample] = []
        for at in sorted({last * step // (SAMPLED_FILES - 1) for step in range(SAMPLED_FILES)}):
            # Whoever feeds a later pipe may be waiting for an earlier one to be read.
            if at == 0 or self.inputs[at].rereadable:
                found.append(self._sample(at))
        return [
            each
            for each in found
            if len(each.block) or (each.framing == "parquet" and not each.refusal)
        ]

    def find_type(self, needed_by: str | None = None, *, drops: bool = False) -> None:
        """Take the type that is stored or seems right, or else check the one that was named.

        Args:
            needed_by: What cannot do without a type, if anything.
            drops: Whether unknown fields are to be left out.
        """
        if self.message_type:
            self._check_type(self.message_type)
        elif self.types.type_name is None:
            self.message_type = self._stored_type() or self._guess()
        if self.is_document:
            needed_by = f"reading {self.first.framing}"
        if needed_by and not self.message_type:
            self._refuse_or_assume(needed_by)
        if drops and self.is_guess:
            raise UsageError("--drop-unknown needs --type: with a wrong guess it would lose data")

    def refuse_if_foreign(self) -> None:
        """Raise if the first input holds no records at all, as far as anyone can tell."""
        if self.first.refusal and self.first.refusal.is_foreign:
            self.first.refusal.rename_options(framing="input_framing")
            raise self.first.refusal

    def _refuse_or_assume(self, needed_by: str) -> None:
        if self.types.type_name is None and not self.samples():
            # Nothing shows a type. Reading will say why, unless there are no records to have one.
            from pbstream.protos import Example

            self.message_type, self.is_guess = Example, True
            return
        is_table = self.first.framing == "parquet"
        advice = "--type Example reads columns as features" if is_table else NAME_THE_TYPE
        name = self.first.input.name
        raise Error(f"{needed_by} needs the message type, and that of {name} is unknown: {advice}")

    def _stored_type(self) -> type[Message] | None:
        """That of the first of the Parquet files at the head of the list that can be read."""
        for at, input in enumerate(self.inputs):
            is_waiting = at > 0 and not input.rereadable
            if is_waiting or self._sample(at).format != Layout("parquet", "none"):
                break
            try:
                return self._type_in(self._sample(at).input)
            except RecordError as fault:  # reading meets it again, under the fault policy
                self._samples[at] = self._sample(at)._replace(refusal=fault)
        return None

    def _type_in(self, input: Input) -> type[Message] | None:
        from pbstream.formats.parquet.reading import stored_type_name
        from pbstream.messages.loading import message_type

        with input.open() as file:
            name = stored_type_name(file, input.name)
        if name is None:
            return None
        if ":" not in name:  # a file must not choose a module to import
            try:
                return message_type(name)
            except Error:
                pass
        raise Error(f"{input.name} holds {name}: give that as --type, with its --proto file")

    def _guess(self) -> type[Message] | None:
        from pbstream.messages.guess import guess_type

        payloads = [payload for sample in self.samples() for payload in _records(sample.block)]
        guess = guess_type(payloads)
        if guess:
            self.is_guess = True
            note(f"guessed the type {guess.DESCRIPTOR.full_name} (--type sets it)")
        return guess

    def _check_type(self, message_type: type[Message]) -> None:
        from pbstream.messages.guess import guess_type
        from pbstream.messages.unknown import UnknownFields

        unknown = UnknownFields(message_type)
        for input, _, block, _ in self.samples():
            if block.framing not in TEXT_FORMATS and unknown.share(block) > 0.5:
                guess = guess_type(block.payloads())
                seems = guess.DESCRIPTOR.full_name if guess else "another type"
                name = message_type.DESCRIPTOR.full_name
                note(f"{input.name}: most fields are unknown to {name}: it seems to hold {seems}")

    def _wait_for_a_record(self, name: str) -> None:
        """A followed file may be empty or not there yet. A pipe can be opened only once."""
        try:
            if not resolve(name)[0].rereadable:
                return
        except FileNotFoundError:
            note(f"waiting for {name}")
        following = replace(self._options, follow=True)
        with closing(read_blocks(name, following, _stop_waiting)) as blocks:
            try:
                next(blocks, None)
            except _FaultMetError:
                return

    def _sample(self, at: int) -> Sample:
        if at not in self._samples:
            input = self.inputs[at]
            self._samples[at] = self._read(input) if input.rereadable else self._peek(input)
            self.inputs[at] = self._samples[at].input
        return self._samples[at]

    def _read(self, input: Input) -> Sample:
        """Faults are left for the real reading to report."""
        with Reading(Split(input), self._options, recover=True) as reading:
            block = Block.of([])
            for number, item in enumerate(reading):
                if isinstance(item, Block):
                    block = item.take(slice(SAMPLED_RECORDS))
                elif reading.format is None:
                    return Sample(input, None, block, item)
                if len(block) or number == SAMPLED_RECORDS:
                    break
            return Sample(input, reading.format, block)

    def _peek(self, input: Input) -> Sample:
        pipe = _Replay(self._resources.enter_context(input.open()))
        sample = self._read(Input(input.name, stream=cast(BinaryIO, pipe)))
        pipe.rewind()
        if sample.framing != "parquet":
            return sample
        import shutil
        import tempfile

        # Parquet is read from its end.
        copy: Any = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(pipe, copy)
        return sample._replace(input=Input(input.name, stream=copy, stream_start=0))


def _present(source: Any) -> list[Input]:
    try:
        return resolve(source)
    except MissingShardsError as partial:
        return resolve(partial.present)


class _FaultMetError(Exception):
    pass


def _stop_waiting(*fault: object) -> None:
    raise _FaultMetError


class _Replay:
    """A pipe that can be read from its beginning once more."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._read = getattr(pipe, "read1", pipe.read)
        self._seen = io.BytesIO()
        self._is_recording = True

    def rewind(self) -> None:
        self._is_recording = False
        self._seen.seek(0)

    def read(self, size: int = -1) -> bytes:
        if not self._is_recording:
            return self._seen.read(size) or self._read(size)
        chunk: bytes = self._read(size)
        self._seen.write(chunk or b"")
        return chunk


def _records(block: Block) -> list[bytes]:
    """A block's records; if it has lines of text, as the first recognisable type that they fit."""
    if block.framing not in TEXT_FORMATS:
        return block.payloads()
    from pbstream.formats.text.codec import TextCodec
    from pbstream.protos import Event, Example, SequenceExample

    form: Any = block.framing
    best: list[bytes] = []
    mapped = [(cls, False) for cls in (Example, SequenceExample, Event)]
    for cls, plain in (*mapped, (Example, True), (SequenceExample, True)):
        # A bad line is left for the real reading to report.
        read = TextCodec(cls, form, plain=plain).decode(block, lambda *fault: None)
        best = max(best, read.payloads(), key=len)
    return best
