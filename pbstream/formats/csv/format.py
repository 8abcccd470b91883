"""CSV and TSV as formats. A key is a row. Arrow is imported only for a file that is one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pbstream.core.block import Item
from pbstream.core.block_kernel import counting
from pbstream.core.errors import Error, option
from pbstream.formats.base import Format, Split
from pbstream.formats.foreign_formats import CONTROL_BYTES
from pbstream.formats.registry import framing_by_name
from pbstream.storage.inputs import Input

if TYPE_CHECKING:
    from array import array

    from google.protobuf.message import Message

    from pbstream.formats.opening import Reading
    from pbstream.formats.options import ReadOptions, WriteOptions


class Csv(Format):
    needs_type = takes_schema = True
    is_checked = False
    fetch_ahead = 1 << 14

    def sniff(self, head: bytes, input: Input) -> bool:
        """Only a name tells it from other text."""
        opening = head[:256].lstrip().partition(b"\n")[0]
        is_text = opening == opening.translate(None, CONTROL_BYTES)
        return is_text and framing_by_name(input.name) == self.name

    def annotate(self, inputs: list[Input]) -> list[Input]:
        from pbstream.formats.csv.outline import Noted, Outlines

        outlines = Outlines(inputs)
        return [input._replace(notes=Noted(outlines, at)) for at, input in enumerate(inputs)]

    def read(self, reading: Reading) -> Iterator[Item]:
        from pbstream.formats.csv.reading import read_rows

        message_type = reading.options.message_type or self.stored_type(reading)
        return read_rows(reading, self.name, message_type)

    def stored_type(self, reading: Reading) -> type[Message]:
        from pbstream.protos import Example

        return Example

    def extent(self, whole: Split, options: ReadOptions) -> int | None:
        from pbstream.formats.csv.outline import noted_outline

        outline = noted_outline(whole.input) if whole.is_plain else None
        return outline.rows[-1] or None if outline and outline.is_sound else None

    def edges(self, whole: Split, options: ReadOptions, index: str | None) -> array[int] | None:
        return counting(0, whole.stop + 1) if whole.stop else None

    def check_writing(self, options: WriteOptions) -> None:
        raise Error(
            f"pbstream does not write .{self.name} files, whose cells hold no lists or bytes. "
            f"Choose .jsonl or .parquet, or keep the name and set {option('framing')}"
        )
