"""The last step before a file: records take the form that its format's parts hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, cast

from pbstream.core.block import Block, without_faults
from pbstream.core.errors import Report, TooLargeError, option
from pbstream.formats.base import Recode
from pbstream.formats.options import WriteOptions
from pbstream.framing import frame_kernel
from pbstream.framing.frames import too_long
from pbstream.framing.names import LARGEST_RECORD
from pbstream.messages.parsing import needed_type
from pbstream.steps.base import Findings, Step

if TYPE_CHECKING:
    from google.protobuf.message import Message


def _encoder(message_type: type[Message] | None, options: WriteOptions) -> Recode | None:
    """A format that stores fields drops unknown ones by itself."""
    encode = options.format.encoder(message_type, options)
    if not options.drop_unknown or options.format.needs_type:
        return encode
    from pbstream.columns.edit.projection import Projection

    known = Projection(needed_type(message_type, option("drop_unknown")), drop_unknown=True)

    def recode(block: Block, report: Report) -> Block:
        block = known.apply(block, report).block
        return encode(block, report) if encode else block

    return recode


class Encode(Step):
    """With `is_typed`, all records are of the options' type, so that is checked at once."""

    def __init__(self, options: WriteOptions, *, is_typed: bool = False) -> None:
        self._type = options.message_type
        self._encoder = cast(
            "Callable[..., Recode | None]", cache(partial(_encoder, options=options))
        )
        self._longest = min(options.max_record_size, LARGEST_RECORD)
        self.runs_per_record = options.format.holds_gil
        if is_typed:
            self._encoder(self._type)

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterator[Block]:
        message_type = block.message_type or self._type
        if message_type and message_type not in findings.types:
            findings.types.append(message_type)
        encode = self._encoder(message_type)
        yield self._within_size(encode(block, report) if encode else block, report)

    def _within_size(self, block: Block, report: Report) -> Block:
        """A record that has grown too large is a fault like any other."""
        if frame_kernel.first_longer(block.starts, block.ends, self._longest) < 0:
            return block
        sizes = enumerate(map(len, block.payloads()))
        faults = {row: too_long(size, self._longest) for row, size in sizes if size > self._longest}
        return without_faults(block, block, faults, report, TooLargeError)
