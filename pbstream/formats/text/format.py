"""Files with a message on each line. Lines are found as frames are, and parsed by the workers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING

from pbstream.core.block import Block, Item
from pbstream.core.errors import DecodeError, Error, Report, ignore_error, option, raise_error
from pbstream.formats.base import Recode, Split
from pbstream.formats.foreign_formats import UTF8_MARK, is_json_lines
from pbstream.formats.framed.format import Framed
from pbstream.formats.options import FileOptions, ReadOptions, WriteOptions
from pbstream.formats.registry import framing_by_name
from pbstream.messages.descriptors import is_repeated
from pbstream.messages.parsing import needed_type
from pbstream.storage.inputs import Input

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.formats.opening import Reading
    from pbstream.formats.text.codec import TextCodec

GUESSED_FROM = 100  # lines
FIRST_KEY = re.compile(rb'\{\s*"(?:[^"\\]|\\.)*+"\s*:')


class TextFormat(Framed):
    needs_type = holds_gil = is_text = True
    _no_record = re.compile(rb"(\xef\xbb\xbf)?\s*(#(?! empty message\s*$).*)?")

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.part_framing, self.is_kept, self.is_checked = "lines", False, True

    def sniff(self, head: bytes, input: Input) -> bool:
        return b"\0" not in head and framing_by_name(input.name) == self.name

    def read(self, reading: Reading) -> Iterator[Item]:
        for item in super().read(reading):
            if isinstance(item, Block):
                item.framing = self.name
            yield item

    def decoder(self, options: ReadOptions) -> Recode:
        codec: Callable[..., TextCodec] = cache(partial(self._codec, options=options))
        guesses: dict[str, type[Message]] = {}

        def decode(lines: Block, report: Report) -> Block:
            message_type = options.message_type or guesses.get(path := lines.path_of(0))
            if message_type is None:
                message_type = guesses[path] = self._guess(lines)
            if options.framing is None and lines.keys[0] == 0:
                self.check_opening(lines.take(slice(GUESSED_FROM)), codec(message_type))
            return codec(message_type).decode(lines, report)

        return decode

    def check_opening(self, lines: Block, codec: TextCodec) -> None:
        """Refuse a file that is one message with a field on each line, as text format often is."""
        records = codec.decode(lines, ignore_error).payloads()
        fields = [codec.message_type.FromString(record).ListFields() for record in records]
        if any(len(own) != 1 for own in fields) or len({own[0][0] for own in fields}) < 2:
            return
        singular = [field for [(field, _)] in fields if not is_repeated(field)]
        if len(set(singular)) == len(singular):
            raise Error(
                f"{lines.path_of(0)} looks like one message with a field on each line, and would "
                "be read as a record for each. Put it on one line; or, if those are records, "
                f"name the input's framing, {self.name}"
            )

    def edges(self, whole: Split, options: ReadOptions, index: str | None) -> None:
        """There are none, as only parsing tells a record from a blank line or a comment."""

    def records_in(self, frames: Block) -> int:
        return len(frames) - sum(map(bool, map(self._no_record.fullmatch, frames.payloads())))

    def encoder(self, message_type: type[Message] | None, options: WriteOptions) -> Recode:
        if message_type is None and options.by_number:
            return _by_number
        return self._codec(needed_type(message_type, f".{self.name}"), options).encode

    def _codec(self, message_type: type[Message], options: FileOptions) -> TextCodec:
        from pbstream.formats.text.codec import TextCodec

        return TextCodec(message_type, self.name, options)

    def _guess(self, lines: Block) -> type[Message]:
        """The first of the usual types that most of the opening lines fit."""
        from pbstream.protos import Event, Example, SequenceExample

        sample, strict = lines.take(slice(GUESSED_FROM)), ReadOptions()
        types: tuple[type[Message], ...] = Example, SequenceExample, Event
        fits = {cls: len(self._codec(cls, strict).decode(sample, ignore_error)) for cls in types}
        best = max(fits, key=fits.__getitem__)
        if not fits[best]:
            try:
                self._codec(Example, strict).decode(sample, raise_error)
            except DecodeError as fault:
                raise Error(
                    f"{fault.path} does not read as Examples ({fault.wording}). If it has another "
                    f"type, name that with {option('message_type')}"
                ) from None
        return best


class JsonLines(TextFormat):
    _no_record = re.compile(rb"(\xef\xbb\xbf)?\s*")

    def sniff(self, head: bytes, input: Input) -> bool:
        line, ending, _ = head.removeprefix(UTF8_MARK).lstrip().partition(b"\n")
        # The first line may go on past `head`.
        is_object = line.rstrip().endswith(b"}") or bool(not ending and FIRST_KEY.match(line))
        return (is_object and is_json_lines(head) and b"\0" not in head) or super().sniff(
            head, input
        )

    def check_opening(self, lines: Block, codec: TextCodec) -> None:
        """Nothing to check: a line with part of a JSON object is refused when it is parsed."""


def _by_number(block: Block, report: Report) -> Block:
    import json

    from pbstream.messages.dump import dump_fields

    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    return Block.of([encode(dump_fields(each)).encode() for each in block.payloads()], block.origin)
