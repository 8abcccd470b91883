"""Recognise the bundled types that TFRecord files usually hold."""

from typing import Any

from google.protobuf.message import Message

from pbstream import protos
from pbstream.core.block import Block
from pbstream.messages.classes import PARSE_ERRORS
from pbstream.messages.unknown import UnknownFields


def guess_type(payloads: list[bytes]) -> type[Message] | None:
    """Example, SequenceExample or Event, if every record is one with no unknown field.

    Some record must also hold what marks the type: a named feature, or a time and a content.
    """
    block = Block.of(payloads)
    for name, is_telling in _CANDIDATES.items():
        cls: type[Message] = getattr(protos, name)
        try:
            telling = [is_telling(cls.FromString(payload)) for payload in payloads]
        except PARSE_ERRORS:
            continue
        if any(telling) and not UnknownFields(cls).rows(block):
            return cls
    return None


def _has_features(example: Any) -> bool:
    return any(example.features.feature)


def _has_context_or_steps(example: Any) -> bool:
    return any(example.context.feature) or any(example.feature_lists.feature_list)


def _has_time_and_content(event: Any) -> bool:
    if event.file_version.startswith("brain.Event:"):
        return True
    return bool(event.wall_time) and event.WhichOneof("what") not in (None, *_UNTYPED)


# Any text or bytes would pass for these.
_UNTYPED = ("file_version", "graph_def", "meta_graph_def")
_CANDIDATES = {
    "Example": _has_features,
    "SequenceExample": _has_context_or_steps,
    "Event": _has_time_and_content,
}
