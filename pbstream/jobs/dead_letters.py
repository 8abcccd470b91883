"""Faults as records: each an Example with `path`, `index`, `offset`, `end`, `error`, `cause` and
`payload`, less what is not known."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pbstream.core import errors
from pbstream.core.block import Block
from pbstream.core.errors import Error, RecordError, raise_error
from pbstream.formats.options import WriteOptions
from pbstream.framing.names import LARGEST_RECORD, TEXT_FORMATS
from pbstream.storage.filesystem import Locator, locate
from pbstream.storage.output import Stream, Target, output_for
from pbstream.writing.sink import Sink

if TYPE_CHECKING:
    from pbstream.protos import Example

Fault = tuple[RecordError, bytes | None]


def to_example(error: RecordError, payload: bytes | None) -> Example:
    from pbstream.messages.plain import example

    features = {
        "path": error.path and error.path.encode(errors="surrogateescape"),
        "index": error.index,
        "offset": error.offset,
        "end": error.end,
        "error": type(error).__name__,
        "cause": error.reason.encode(errors="backslashreplace"),
        "payload": payload,
    }
    return example({name: value for name, value in features.items() if value is not None})


def to_block(faults: list[Fault]) -> Block:
    letters = (to_example(*fault) for fault in faults)
    return Block.of([letter.SerializeToString(deterministic=True) for letter in letters])


def from_block(block: Block) -> list[Fault]:
    from pbstream.messages.plain import to_dict
    from pbstream.protos import Example

    faults = []
    for record in block.payloads():
        letter = {name: value for name, [value] in to_dict(Example.FromString(record)).items()}
        error = getattr(errors, letter["error"].decode())(
            letter["cause"].decode(),
            letter["path"].decode(errors="surrogateescape") if "path" in letter else None,
            *map(letter.get, ("offset", "index", "end")),
        )
        faults.append((error, letter.get("payload")))
    return faults


class DeadLetters(Sink):
    """The file that a job's faults go to. Like the job's target, it is not replaced unasked."""

    def __init__(self, target: Target, *, overwrite: bool, locator: Locator = locate) -> None:
        output = output_for(target, overwrite=overwrite, locator=locator)
        if not isinstance(output, Stream):
            output.check_absent()
        options = WriteOptions(overwrite=overwrite, max_record_size=LARGEST_RECORD)
        super().__init__(target, replace(options, documents=True), locator)
        if self.encoding.framing == "parquet":
            self.abort()
            raise Error(f"{target}: dead letters are written as records, or as JSON Lines")

    def write_faults(self, faults: list[Fault]) -> None:
        block = to_block(faults)
        if (form := self.encoding.framing) in TEXT_FORMATS:
            from pbstream.formats.text.codec import TextCodec
            from pbstream.protos import Example

            block = TextCodec(Example, form, plain=True).encode(block, raise_error)  # type: ignore[arg-type]
        self.write_block(block)
