"""Faults as records: for the user as Examples, and between a job's phases in full."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, cast

from pbstream.core import errors
from pbstream.core.block import Block
from pbstream.core.errors import Error, RecordError
from pbstream.formats.options import WriteOptions
from pbstream.framing.names import LARGEST_RECORD
from pbstream.storage.locating import Locator
from pbstream.storage.output import Target
from pbstream.writing.encoding import Encoding
from pbstream.writing.sink import Sink

if TYPE_CHECKING:
    from pbstream.protos import Example

FAULT_ENCODING = Encoding(max_record_size=LARGEST_RECORD)
_KINDS = {name: kind for name, kind in vars(errors).items() if name.endswith("Error")}


def letter_sink(target: Target, overwrite: bool | str, locator: Locator, run: str | None) -> Sink:
    """Where dead letters go. Like a job's target, it is not replaced unasked."""
    from pbstream.protos import Example

    options = WriteOptions(
        message_type=Example, plain=True, overwrite=overwrite, max_record_size=LARGEST_RECORD
    )
    return Sink.of(target, options, locator, run=run, is_account=True)


def to_example(error: RecordError) -> Example:
    """With `path`, `index`, `offset`, `end`, `error`, `cause` and `payload`, less the unknown."""
    from pbstream.messages.plain import example

    features = {
        "path": error.path and error.path.encode(errors="surrogateescape"),
        "index": error.index,
        "offset": error.offset,
        "end": error.end,
        "error": type(error).__name__,
        "cause": error.reason.encode(errors="backslashreplace"),
        "payload": error.payload,
    }
    return example({name: value for name, value in features.items() if value is not None})


def dump_error(error: Error) -> bytes:
    """As JSON. Errors pass through storage, where a pickle could not be trusted."""
    kind = next(cls for cls in type(error).__mro__ if cls.__module__ == errors.__name__)
    attributes = {key: value for key, value in vars(error).items() if key != "payload"}
    return json.dumps([kind.__name__, attributes]).encode()


def load_error(dumped: bytes) -> Error:
    name, attributes = json.loads(dumped)
    error: Error = _KINDS[name](attributes["wording"])
    vars(error).update(attributes)
    return error


def to_block(faults: list[RecordError]) -> Block:
    """Each record is a line of JSON, and then the payload if there is one."""
    records = []
    for fault in faults:
        line = dump_error(fault)
        records.append(line if fault.payload is None else line + b"\n" + fault.payload)
    return Block.of(records)


def from_block(block: Block) -> list[RecordError]:
    faults = []
    for record in block.payloads():
        line, has_payload, payload = record.partition(b"\n")
        faults.append(cast(RecordError, load_error(line)))
        faults[-1].payload = payload if has_payload else None
    return faults
