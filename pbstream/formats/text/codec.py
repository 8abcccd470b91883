"""Messages as lines of text: JSON Lines, and protobuf's text format."""

import codecs
import json
import re
from array import array
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from google.protobuf import text_format
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError as WireError
from google.protobuf.message import Message

from pbstream.core.block import Block
from pbstream.core.errors import DecodeError, Report, option
from pbstream.formats.needs import EVERYTHING
from pbstream.formats.options import FileOptions
from pbstream.formats.text import json_kernel, json_mapping, json_values
from pbstream.messages import descriptors
from pbstream.messages.classes import PARSE_ERRORS
from pbstream.messages.misfit import MisfitError
from pbstream.messages.parsing import has_features
from pbstream.messages.required import missing_fields
from pbstream.messages.unknown import UnknownFields

# In text format an empty message is no text at all, which would pass for a blank line.
EMPTY_MESSAGE = "# empty message"
_ONE_A_LINE = "each line must hold one whole message"
# All that protobuf's mapping has at the top of an Example or a SequenceExample.
_MAPPED_KEYS = {"features", "context", "featureLists", "feature_lists"}
_MAP_FIELDS = {"feature", "featureList", "feature_list"}
# Text format errors start with the line and column, and may quote the whole line.
_TEXT_PLACE = re.compile(r"\d+:(\d+) : (?:'.*': )?", re.DOTALL)


class TextCodec:
    """Turns blocks of records into blocks of lines, and back. A line has no newline.

    With `plain`, the JSON of an Example or a SequenceExample is written with features as plain
    lists. Both that and protobuf's mapping are always read; `plain` decides a line that fits both.
    """

    def __init__(self, message_type: type[Message], form: str, options: FileOptions) -> None:
        self.message_type, self._drop_unknown = message_type, options.drop_unknown
        may_lack = descriptors.may_lack_required(message_type.DESCRIPTOR)
        self._check_required = may_lack and not options.allow_partial
        self._unknown = UnknownFields(message_type)
        self._form = _Json(message_type, options) if form == "jsonl" else _TextFormat(message_type)

    def decode(self, lines: Block, report: Report) -> Block:
        """The record of each line. Blank lines and comments are left out."""

        def convert(row: int, line: bytes) -> bytes | None:
            try:
                return self._read(line)
            except MisfitError as misfit:
                index = row if lines.origin is None else lines.origin.indices[row]
                raise MisfitError(f"line {index + 1}: {misfit.wording}") from None

        return _convert(lines, convert, report)

    def encode(self, block: Block, report: Report) -> Block:
        """The line of each record."""
        with_unknown = set(self._unknown.rows(block))

        def convert(row: int, payload: bytes) -> bytes:
            try:
                message = self.message_type.FromString(payload)
            except PARSE_ERRORS:
                raise MisfitError(
                    f"does not parse as {self.message_type.DESCRIPTOR.full_name}"
                ) from None
            if row in with_unknown:
                if not self._drop_unknown:
                    raise MisfitError(self._unknown.reason(payload))
                message.DiscardUnknownFields()
            self._check(message)
            try:
                return self._form.write(message)
            except RecursionError:
                raise MisfitError("is nested too deeply") from None

        return _convert(block, convert, report)

    def _check(self, message: Message) -> None:
        if self._check_required and not message.IsInitialized():
            missing = ", ".join(missing_fields(message))
            advice = f"{option('allow_partial', True)} permits that"
            raise MisfitError(f"lacks the required {missing}; {advice}")

    def _read(self, line: bytes) -> bytes | None:
        try:
            text = line.removeprefix(codecs.BOM_UTF8).decode().rstrip(" \t\r")
            message = self._form.read(text) if text else None
        except (RecursionError, WireError):  # the runtime refuses nothing else that we write
            raise MisfitError("is nested too deeply") from None
        except UnicodeDecodeError as error:
            raise MisfitError(f"byte {error.start + 1} is not UTF-8; save as UTF-8") from None
        if message is None:
            return None
        self._check(message)
        return message.SerializePartialToString(deterministic=True)


def _convert(block: Block, convert: Callable[[int, bytes], bytes | None], report: Report) -> Block:
    rows, results = array("q"), []
    for row, payload in enumerate(block.payloads()):
        try:
            result = convert(row, payload)
        except MisfitError as misfit:
            reason = misfit.wording
        else:
            if result is not None:
                rows.append(row)
                results.append(result)
            continue
        report(block.error(DecodeError, row, reason), payload)
    return Block.of(results, (block if len(rows) == len(block) else block.take(rows)).origin)


class _Json:
    def __init__(self, message_type: type[Message], options: FileOptions) -> None:
        descriptor, needs = message_type.DESCRIPTOR, getattr(options, "needs", EVERYTHING)
        self._type = message_type
        self._shapes = [json_mapping.plan(descriptor, drop_unknown=options.drop_unknown)]
        if has_features(message_type):
            self._shapes.append(json_mapping.plain_plan(descriptor))
        self._plain = options.plain
        self._written = self._shapes[-1 if options.plain else 0]
        self._is_narrowed = descriptors.is_example(descriptor) and not needs.is_everything
        self._uses, self._drops = (lru_cache(2**12)(each) for each in (needs.uses, needs.drops))

    def write(self, message: Message) -> bytes:
        canonical = message.SerializePartialToString(deterministic=True)
        return json_kernel.to_json(self._written, canonical)

    def read(self, text: str) -> Message:
        try:
            value = json_values.parse(text)
        except json.JSONDecodeError as error:
            raise MisfitError(_why_not_json(text, error)) from None
        except ValueError:  # Python's limit on the digits of an integer
            raise MisfitError("holds a number with thousands of digits") from None
        misfits, is_mapped = [], _is_mapped(value, self._plain)
        if self._is_narrowed and isinstance(value, tuple) and not is_mapped:
            # What is dropped keeps its key, so that `drop` finds that it occurs.
            value = tuple(
                (key, item if self._uses(key) else None)
                for key, item in value
                if self._uses(key) or self._drops(key)
            )
        for shape in self._shapes if is_mapped else reversed(self._shapes):
            try:
                return self._type.FromString(json_kernel.from_json(shape, value))
            except MisfitError as misfit:
                misfits.append(misfit)
        if isinstance(value, list):
            advice = f"{_ONE_A_LINE}, which `jq -c '.[]'` makes of a list"
            raise MisfitError(f"{misfits[0].wording}; {advice}")
        raise misfits[0]


def _is_mapped(value: object, is_plain_first: bool) -> bool:
    """Whether an Example's JSON seems to follow protobuf's mapping. Objects are tuples."""
    if not isinstance(value, tuple) or any(key not in _MAPPED_KEYS for key, _ in value):
        return False
    inner = (key for _, part in value if isinstance(part, tuple) for key, _ in part)
    return not is_plain_first or not _MAP_FIELDS.isdisjoint(inner)


def _why_not_json(text: str, error: json.JSONDecodeError) -> str:
    reason = f"is not JSON ({error.msg}: column {error.pos + 1})"
    if "\r" in text:
        return f"{reason}; end lines with LF or CRLF, not with CR alone"
    if text.lstrip().startswith(("#", "//", "/*", "```")):
        return f"{reason}; JSON Lines has no comments or Markdown fences, so remove this line"
    if error.pos >= len(text) or text[0] in " \t]}":
        return f"{reason}; {_ONE_A_LINE}. If the file is pretty-printed, `jq -c` compacts it"
    if error.msg == "Extra data":
        return f"{reason}; {_ONE_A_LINE} and nothing else"
    return reason


class _TextFormat:
    def __init__(self, message_type: type[Message]) -> None:
        self._type = message_type
        self._pool: Any = message_type.DESCRIPTOR.file.pool
        # With no types to find, an Any is printed as its bytes, and so keeps its unknown fields.
        self._no_types = DescriptorPool()

    def write(self, message: Message) -> bytes:
        text = text_format.MessageToString(
            message, as_utf8=True, as_one_line=True, descriptor_pool=self._no_types
        )
        return (text or EMPTY_MESSAGE).encode()

    def read(self, text: str) -> Message | None:
        if "\r" in text:
            raise MisfitError("end lines with LF or CRLF, not with CR alone")
        if text.lstrip()[:1] in ("", "#") and text.lstrip() != EMPTY_MESSAGE:
            return None
        try:
            message = text_format.Parse(text, self._type(), descriptor_pool=self._pool)
        except (text_format.Error, ValueError, TypeError) as error:
            reason = str(error)
            if place := _TEXT_PLACE.match(reason):
                reason = f"column {place[1]}: {reason[place.end() :]}"
            if text.count("{") != text.count("}"):
                reason += f" Unlike in a pretty-printed file, {_ONE_A_LINE}."
            raise MisfitError(reason) from None
        # The text parser allows deeper nesting than any reader of the record would.
        return self._type.FromString(message.SerializePartialToString())
