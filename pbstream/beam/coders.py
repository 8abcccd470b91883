"""Coders for what the readers give, so that a shuffle does not fall back on pickle.

Beam has its own for messages whose class it knows. After a `Map` with no hint it knows none.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import struct
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import apache_beam as beam
import pyarrow as pa
from apache_beam.coders.coder_impl import CallbackCoderImpl
from apache_beam.options.pipeline_options_context import get_pipeline_options
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from pbstream import protos
from pbstream.core.block import UNKNOWN, Position
from pbstream.messages.descriptors import reachable
from pbstream.messages.portable import TypeRef, known_refs, make_picklable

_NUMBERS = struct.Struct("<qq")
TAG_SIZE = 6

# For each pipeline that has a reader or a writer, by its options.
_UNHINTED: WeakKeyDictionary[Any, UnhintedCoder] = WeakKeyDictionary()


class PositionCoder(beam.coders.Coder):  # type: ignore[misc]
    def encode(self, position: Position) -> bytes:
        path, index, offset = position
        return _NUMBERS.pack(UNKNOWN if index is None else index, offset) + os.fsencode(path)

    def decode(self, encoded: bytes) -> Position:
        index, offset = _NUMBERS.unpack_from(encoded)
        path = os.fsdecode(encoded[_NUMBERS.size :])
        return Position(path, None if index == UNKNOWN else index, offset)

    def is_deterministic(self) -> bool:
        return True

    def to_type_hint(self) -> type:
        return Position


class BatchCoder(beam.coders.Coder):  # type: ignore[misc]
    """Arrow's stream format, which of a sliced batch holds only the slice."""

    def encode(self, batch: pa.RecordBatch) -> bytes:
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, batch.schema) as writer:
            writer.write_batch(batch)
        return bytes(stream.getvalue().to_pybytes())

    def decode(self, encoded: bytes) -> pa.RecordBatch:
        return pa.ipc.open_stream(encoded).read_next_batch()

    def estimate_size(self, batch: pa.RecordBatch) -> int:
        return int(batch.nbytes)

    def to_type_hint(self) -> Any:
        return pa.RecordBatch


class _TaggingCoder(beam.coders.Coder):  # type: ignore[misc]
    """A message of one of these types is a tag and its wire form. All else is pickled.

    The types travel in the job's graph, where a pickle would repeat a loaded one in each element.
    """

    def __init__(self, refs: Iterable[TypeRef]) -> None:
        schemas: dict[bytes, bytes] = {}  # as one object, each is pickled once
        self.refs = {
            _tag(ref): ref._replace(schema=schemas.setdefault(ref.schema, ref.schema))
            for ref in refs
        }

    def _create_impl(self) -> Any:
        refs = self.refs

        @cache
        def tag_of(kind: type) -> bytes | None:
            tag = _tag(TypeRef.of(kind)) if issubclass(kind, Message) else None
            return tag if tag in refs else None

        @cache
        def parser(tag: bytes) -> Callable[[bytes], Any]:
            make_picklable(kind := refs[tag].load())
            return kind.FromString

        def encode(value: Any) -> Any:
            if tag := tag_of(value.__class__):
                return tag + value.SerializePartialToString()
            return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

        def decode(encoded: bytes) -> Any:
            if encoded.startswith(pickle.PROTO):
                return pickle.loads(encoded)
            return parser(encoded[:TAG_SIZE])(encoded[TAG_SIZE:])

        return CallbackCoderImpl(encode, decode)


def _tag(ref: TypeRef) -> bytes:
    """The same in every process, and never the start of a pickle."""
    digest = hashlib.sha256(f"{ref.pool} {ref.full_name}".encode()).digest()
    return bytes([digest[0] & 0x7F]) + digest[1:TAG_SIZE]


class UnhintedCoder(beam.coders.FastPrimitivesCoder):  # type: ignore[misc]
    """Beam's coder for elements of any type, which here knows messages, also inside containers."""

    def __init__(self, refs: Iterable[TypeRef]) -> None:
        super().__init__(tagging := _TaggingCoder(refs))
        self.refs = tagging.refs

    @classmethod
    def from_type_hint(cls, typehint: Any, registry: Any) -> Any:
        """By raising, it leaves other pipelines and other types to the next fallback."""
        coder = _UNHINTED.pop(options := get_pipeline_options())
        try:
            usual = registry.get_coder(typehint)  # which now passes over this class
        finally:
            _UNHINTED[options] = coder
        if type(usual) is not beam.coders.FastPrimitivesCoder:
            raise ValueError("this type has a coder of its own")
        return coder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnhintedCoder) and self.refs.keys() == other.refs.keys()

    def __hash__(self) -> int:
        return len(self.refs)


def code_messages(message_type: type[Message] | None) -> None:
    """Teach the pipeline that is being built this type, Examples, their parts, and loaded types."""
    options = get_pipeline_options()
    refs = list(_UNHINTED[options].refs.values()) if options in _UNHINTED else []
    for kind in (protos.Example, message_type or protos.Example):
        make_picklable(kind)
        refs += [TypeRef.of(GetMessageClass(part)) for part in reachable(kind.DESCRIPTOR)]
    _UNHINTED[options] = UnhintedCoder([*known_refs(), *refs])


def register_coders() -> None:
    beam.coders.registry.register_fallback_coder(UnhintedCoder)
    beam.coders.registry.register_coder(Position, PositionCoder)
    beam.coders.registry.register_coder(pa.RecordBatch, BatchCoder)
