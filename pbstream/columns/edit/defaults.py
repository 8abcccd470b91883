"""`defaults=`: values for the features that a record lacks, filled in on the wire."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import Message

from pbstream import protos
from pbstream.columns.decode.tensors import proto_dtype
from pbstream.columns.dense import is_list, leaf_type
from pbstream.columns.edit.naming import CONTEXT, LISTS, Key
from pbstream.columns.edit.rewriting import MALFORMED, Edit, Rewrite
from pbstream.columns.paths import field_paths
from pbstream.columns.schema import KINDS, SchemaLike, as_schema
from pbstream.columns.tensor import FREE, Tensor
from pbstream.core.block import Block, without_faults
from pbstream.core.checks import check_defaults
from pbstream.core.errors import DecodeError, Error, Report, option
from pbstream.messages.descriptors import FEATURE_LISTS, is_sequence_example
from pbstream.messages.parsing import has_features
from pbstream.messages.plain import example, sequence_example

MAX_ADDED_BYTES = 2**23  # to one block


class Defaults:
    """Fills in features that are absent or have no kind. Safe to use from several threads.

    Args:
        defaults: For each name a value as `example` takes it, or None to leave it absent.
        schema: Where it has the name, the value takes that type, and a scalar that shape.
    """

    def __init__(
        self,
        message_type: type[Message],
        defaults: Mapping[str, Any],
        schema: SchemaLike | None = None,
    ) -> None:
        check_defaults(defaults)
        values = {name: value for name, value in defaults.items() if value is not None}
        self._fills = bool(values)
        descriptor = message_type.DESCRIPTOR
        if values and not has_features(message_type):
            field_paths(descriptor, list(values), "defaults")
            raise Error(
                f"{option('defaults')} fills in features, and {descriptor.full_name} has fields; "
                "it takes only None for those"
            )
        fields = {field.name: field for field in (() if schema is None else as_schema(schema))}
        edits = {}
        for name, value in values.items():
            try:
                if is_sequence_example(descriptor) and name.startswith(f"{FEATURE_LISTS}."):
                    key = Key(LISTS, name.removeprefix(f"{FEATURE_LISTS}."))
                    holder = sequence_example(None, {key.name: value}).feature_lists
                    edits[key] = Edit("fill", holder.SerializeToString(), 0, "")
                else:
                    edits[Key(CONTEXT, name)] = _feature_edit(name, value, fields.get(name))
            except Error as error:
                raise Error(f"in {option('defaults')}, {error.describe(str)}") from None
        self._rewrite = Rewrite(message_type, edits)
        self._rows = max(1, MAX_ADDED_BYTES // (1 + sum(len(each.text) for each in edits.values())))

    def apply(self, block: Block, report: Report) -> Iterator[Block]:
        """The filled records, in several blocks if they grow much."""
        if not self._fills:
            yield block
            return
        for start in range(0, len(block), self._rows):
            part = block.take(slice(start, start + self._rows))
            filled, faults, _ = self._rewrite.apply(part)
            yield without_faults(filled, part, faults, report)

    def filled(self, payload: bytes) -> bytes:
        """One record. A malformed one is left for its parser to refuse."""
        block, faults, _ = self._rewrite.apply(Block.of([payload]))
        if faults and faults[0] != MALFORMED:
            raise DecodeError(faults[0])
        return payload if faults else block.payload(0)


def _feature_edit(name: str, value: Any, field: pa.Field | None) -> Edit:
    features = example({name: value if field is None else _stored(value, field)}).features
    kind = features.feature[name].WhichOneof("kind")
    if kind is None:
        raise Error(
            f"{name!r} is an empty list, which has no kind; pass an empty NumPy array of its dtype"
        )
    fault = (
        f"{option('defaults')} gives {name!r} the kind {kind}, and this record has another; write "
        "the value as 0 for int64_list, 0.0 for float_list, or text for bytes_list"
    )
    required = 0 if field is not None else list(KINDS).index(kind) + 1
    return Edit("fill", features.SerializeToString(), required, fault)


def _stored(value: Any, field: pa.Field) -> Any:
    """The value as a record would hold it, for a feature that is read as `field`."""
    from pbstream.columns.encode.arrays import Unfit  # these load pyarrow.compute, which is slow
    from pbstream.columns.encode.casting import to_number

    tensor, leaf = Tensor.of_field(field), leaf_type(field.type)
    if pa.types.is_nested(leaf) or leaf == pa.null():
        return value
    given = np.asarray(value, object)
    kind = getattr(field.type, "storage_type", field.type)
    shape = tensor.shape if tensor else (getattr(kind, "list_size", FREE),) if is_list(kind) else ()
    try:
        if FREE not in shape and not given.ndim:
            given = np.broadcast_to(given, shape)
        given = given.reshape(shape)
        values = pa.array(given.ravel().tolist())
        if len(values) and pa.types.is_primitive(values.type) != pa.types.is_primitive(leaf):
            raise TypeError
        if values.null_count:  # NumPy would make a NaN of it
            raise ValueError
        is_narrowed = pa.types.is_floating(values.type) and leaf == pa.float32()
        values = to_number(values, leaf, field.name, True) if is_narrowed else values.cast(leaf)
    except (pa.ArrowException, OverflowError, TypeError, ValueError, Unfit):
        raise Error(f"{field.name!r} is {value!r:.80}, which does not fit {field.type}") from None
    if pa.types.is_temporal(leaf) or pa.types.is_decimal(leaf):
        return value
    array = values.to_numpy(zero_copy_only=False)
    if tensor is None or tensor.encoding is None:
        return array if len(array) or array.dtype != object else np.zeros(0, "S1")
    if tensor.encoding == "bytes":
        return array.tobytes()
    message_type: Any = protos.TensorProto
    proto: Message = message_type(
        dtype=proto_dtype(tensor),
        tensor_shape={"dim": [{"size": size} for size in given.shape]},
        tensor_content=None if array.dtype == object else array.tobytes(),
        string_val=values.cast(pa.binary()).to_pylist() if array.dtype == object else None,
    )
    return proto.SerializeToString()
