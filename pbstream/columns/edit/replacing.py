"""Join new fields to the rest of each record. It loads no Arrow, so workers start sooner."""

from __future__ import annotations

from array import array
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from pbstream.columns.edit.projection_kernel import join
from pbstream.columns.paths import Paths, field_paths
from pbstream.core.block import Block
from pbstream.messages.descriptors import (
    DELIMITED,
    fields_of,
    is_example,
    is_sequence_example,
    may_lack_required,
)
from pbstream.messages.required import incomplete_rows


class Replacer:
    """What `map` and `map_batches` share with `columns`: new fields join the rest of a record."""

    step: str  # the option that holds the function

    def __init__(self, message_type: type[Any], columns: list[str], allow_partial: bool) -> None:
        self._type = message_type
        self._descriptor = descriptor = message_type.DESCRIPTOR
        self._sequences = is_sequence_example(descriptor)
        self._has_features = self._sequences or is_example(descriptor)
        self._shown = {} if self._has_features else field_paths(descriptor, columns, "columns")
        self._needs_required = not allow_partial and may_lack_required(descriptor)

    def _joined(self, rest: Block, new: Block, paths: Paths) -> tuple[Block, dict[int, str]]:
        """Each record of `rest` with its row of `new`, and why some are not valid records.

        Both can have part of a submessage that `paths` enters, or of the features. The parts
        are fused, unless in a oneof: there the member in `new` has to come last, and so win.
        """
        fused = (
            field.number << 3 | DELIMITED
            for name, field in fields_of(self._descriptor).items()
            if field.type == FieldDescriptor.TYPE_MESSAGE
            and (self._has_features or paths.get(name) is not None)
            and (field.containing_oneof is None or len(field.containing_oneof.fields) == 1)
        )
        block = join(rest, new, array("q", fused))
        return block, incomplete_rows(block, self._type, self.step) if self._needs_required else {}
