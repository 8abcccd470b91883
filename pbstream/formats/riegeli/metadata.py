"""The chunk in which a Riegeli file names its message type, and may define it."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from pbstream.core.errors import DecodeError, Error
from pbstream.core.keywords import DEFAULT_MAX_RECORD_SIZE
from pbstream.formats.riegeli import chunk_kernel
from pbstream.formats.riegeli.decoding import transposed
from pbstream.formats.riegeli.layout_inline import (
    BLOCK_HEADER,
    CHUNK_HEADER,
    DECODED,
    END,
    KIND,
    METADATA,
)
from pbstream.formats.riegeli.notes_kernel import field, fields_of
from pbstream.formats.riegeli.walking import ChunkFile

if TYPE_CHECKING:
    from google.protobuf.message import Message

TYPE_NAME, FILES = 2, 3
OFFSET = BLOCK_HEADER + CHUNK_HEADER  # after the signature


def describe(message_type: type[Message]) -> bytes:
    """A `RecordsMetadata` message."""
    name = message_type.DESCRIPTOR.full_name.encode()
    return field(TYPE_NAME, name) + b"".join(field(FILES, each) for each in _files(message_type))


def stored_type(file: ChunkFile) -> type[Message] | None:
    row = file.header(OFFSET)
    if not row or row[KIND] != METADATA or row[END] > file.size:
        return None
    try:
        if max(row[END], row[DECODED]) > DEFAULT_MAX_RECORD_SIZE:
            raise ValueError("it is too large")
        body = bytes(chunk_kernel.bodies_of(file.between(OFFSET, row[END]), OFFSET, row))
        if row[KIND] != METADATA:
            return None  # reading reports the damage
        message = transposed(body, 1, row[DECODED]).payload(0)
        names = fields_of(message, TYPE_NAME, bytes)
        return _type_of(names[-1].decode(), fields_of(message, FILES, bytes)) if names else None
    except (ValueError, TypeError, KeyError) as error:
        reason = f"the message type that this file defines cannot be loaded ({error})"
        raise DecodeError(reason, file.name, OFFSET, end=row[END]) from error


def _type_of(name: str, files: list[bytes]) -> type[Message] | None:
    """The class that is known by this name, unless the file defines it otherwise."""
    from pbstream.messages.loading import message_type
    from pbstream.messages.portable import load_files

    if ":" not in name:  # a file must not choose a module to import
        with suppress(Error):
            known = message_type(name)
            if known.DESCRIPTOR.full_name == name and files in ([], _files(known)):
                return known
    return load_files(files)[name] if files else None


def _files(message_type: type[Message]) -> list[bytes]:
    from pbstream.messages.portable import own_files, with_imports

    return [file.serialized_pb for file in with_imports(own_files(message_type.DESCRIPTOR))]
