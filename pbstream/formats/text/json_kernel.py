# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Protobuf's JSON mapping, from a plan made once for each type instead of from descriptors."""

from typing import Any

from pbstream.formats.text.json_parse_inline import put_message
from pbstream.formats.text.json_plan_inline import Shape
from pbstream.formats.text.json_print_inline import Printer
from pbstream.messages.output_inline import Output

__all__ = ["Shape", "from_json", "to_json"]


def to_json(shape: Shape, canonical: bytes) -> bytes:
    """One line of JSON for a record that the runtime wrote, and that has no unknown fields."""
    printer: Printer = Printer(canonical)
    printer.message(shape, 0, len(canonical))
    return printer.output.contents()


def from_json(shape: Shape, value: Any) -> bytes:
    """A record, for a value from `json_values.parse`."""
    output: Output = Output()
    put_message(output, shape, value)
    return output.contents()
