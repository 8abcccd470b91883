"""Examples and SequenceExamples from and to plain Python values."""

from collections.abc import Callable, Iterable, Mapping, Set
from functools import lru_cache
from typing import Any, TypeVar, cast, overload

from google.protobuf.message import Message

from pbstream import protos
from pbstream.core.errors import Error
from pbstream.core.keywords import public
from pbstream.messages import descriptors, dicts_kernel, plain_kernel
from pbstream.messages.misfit import MisfitError, shown

M = TypeVar("M", bound=Message)

_KINDLESS, _BYTES_LIST, _FLOAT_LIST, _INT64_LIST = range(4)
_KINDS_BY_DTYPE = {
    **dict.fromkeys("SU", _BYTES_LIST),
    "f": _FLOAT_LIST,
    **dict.fromkeys("biu", _INT64_LIST),
    **dict.fromkeys("OT", _KINDLESS),  # objects and variable-width strings: the values decide
}
_MAX_DIMENSIONS = 64


@overload
def example(features: Mapping[str, Any]) -> "protos.Example": ...
@overload
def example(features: Mapping[str, Any], message_type: type[M]) -> M: ...
def example(features: Mapping[str, Any], message_type: type[Message] | None = None) -> Message:
    """An Example with these features.

    A value is a number, text, bytes, or a list or array of them, which is flattened. Integers and
    booleans become int64, floats become float32, and text becomes UTF-8. A float from 2**24 up is
    refused if that would change it. `None` and `[]` give a feature with no kind. `message_type` may
    be any class of Example's shape.
    """
    cls = message_type or protos.Example
    if not _has_shape(cls, descriptors.is_example):
        raise _wrong_argument(cls, "an Example class")
    return cls.FromString(_encode(features))


@overload
def sequence_example(
    context: Mapping[str, Any] | None = None, feature_lists: Mapping[str, Any] | None = None
) -> "protos.SequenceExample": ...
@overload
def sequence_example(
    context: Mapping[str, Any] | None,
    feature_lists: Mapping[str, Any] | None,
    message_type: type[M],
) -> M: ...
def sequence_example(
    context: Mapping[str, Any] | None = None,
    feature_lists: Mapping[str, Any] | None = None,
    message_type: type[Message] | None = None,
) -> Message:
    """A SequenceExample. `context` is as in `example`; a feature list has a value for each step."""
    cls = message_type or protos.SequenceExample
    if not _has_shape(cls, descriptors.is_sequence_example):
        raise _wrong_argument(cls, "a SequenceExample class")
    wire = b"" if context is None else _encode(context)
    if feature_lists is not None:
        wire += _encode(feature_lists, stepwise=True)
    return cls.FromString(wire)


def to_dict(example: Message) -> dict[str, Any]:
    """An Example's features, sorted by name, each as a list of int, float or bytes.

    A SequenceExample gives `{"context": {...}, "feature_lists": {...}}`, with a list for each step.
    """
    if isinstance(example, Message) and (read := dict_reader(example.DESCRIPTOR)):
        if (found := read(example.SerializePartialToString())) is None:
            known = type(example)()
            known.CopyFrom(example)
            known.DiscardUnknownFields()
            found = read(known.SerializePartialToString())
        return cast(dict[str, Any], found)
    raise _wrong_argument(example, "an Example or a SequenceExample")


@lru_cache(maxsize=64)
def dict_reader(descriptor: descriptors.AnyDescriptor) -> Callable[[bytes], Any] | None:
    """The kernel that makes dicts of this type's records, if it is a kind of Example."""
    if descriptors.is_example(descriptor):
        return dicts_kernel.example_dict
    is_sequence = descriptors.is_sequence_example(descriptor)
    return dicts_kernel.sequence_dict if is_sequence else None


def from_dict(values: Mapping[str, Any]) -> bytes:
    """The record that `to_dict` would give this for: an Example, or a SequenceExample."""
    context, lists = values.get("context"), values.get("feature_lists")
    if not (isinstance(context, dict) or isinstance(lists, dict)):
        return _encode(values)
    if others := values.keys() - {"context", "feature_lists"}:
        raise Error(f"a SequenceExample has context and feature_lists, and no {min(others)!r}")
    return _encode(context or {}) + _encode(lists or {}, stepwise=True)


@public
def update(
    example: M, features: Mapping[str, Any], *, feature_lists: Mapping[str, Any] | None = None
) -> M:
    """Set features in place, or remove them with `None`, and return the same message.

    Values are as in `example`, but `[]` empties a feature and keeps its kind. On a
    SequenceExample, `features` is the context. After an error the message is as it was.
    """
    message: Any = example
    present = _features_of(example)
    wire = _encode(features)
    if feature_lists is not None:
        if not descriptors.is_sequence_example(example.DESCRIPTOR):
            raise _wrong_argument(example, "a SequenceExample")
        wire += _encode(feature_lists, stepwise=True)
    emptied = {
        name: present[name].WhichOneof("kind")
        for name, value in features.items()
        if isinstance(value, list | tuple) and not value and name in present
    }
    example.MergeFromString(wire)  # a map entry replaces that of the same key
    present = _features_of(example)
    for name, kind in emptied.items():
        if kind is not None:
            getattr(present[name], kind).SetInParent()
    _remove_nones(present, features)
    if feature_lists is not None:
        _remove_nones(message.feature_lists.feature_list, feature_lists)
    return example


def _remove_nones(entries: Any, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if value is None:
            del entries[name]


def _features_of(message: Any) -> Any:
    if isinstance(message, Message):
        held: Any = message
        if descriptors.is_example(message.DESCRIPTOR):
            return held.features.feature
        if descriptors.is_sequence_example(message.DESCRIPTOR):
            return held.context.feature
    raise _wrong_argument(message, "an Example or a SequenceExample")


def _has_shape(cls: object, fits: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, Message) and fits(cls.DESCRIPTOR)


def _wrong_argument(given: object, wanted: str) -> Error:
    cls = given if isinstance(given, type) else type(given)
    return Error(f"{wanted} is needed here, not {cls.__name__}")


def _encode(values: Mapping[str, Any], *, stepwise: bool = False) -> bytes:
    if not hasattr(values, "items"):
        raise _wrong_argument(values, "a dictionary of features")
    return plain_kernel.encode(values, _flatten, stepwise)


def _flatten(value: Any, depth: int = 0) -> tuple[list[Any], int]:
    """The numbers, text and bytes in `value`, and the kind that an array's dtype gives them."""
    if isinstance(value, int | float | str | bytes):
        return [value], _KINDLESS
    if isinstance(value, bytearray | memoryview):
        return [bytes(value)], _KINDLESS
    if hasattr(value, "__array__"):  # NumPy's arrays and scalars, and pandas' and tensors too
        array = _as_array(value)
        if _has_gaps(value) or (
            (array.ndim > 1 or array.dtype == object) and _has_inner_gaps(value)
        ):
            raise MisfitError(
                "a feature cannot have gaps, but this array has null or masked values"
            )
        array = array.ravel()
        if array.dtype.kind not in _KINDS_BY_DTYPE or array.dtype.char == "g":
            raise MisfitError(f"a feature cannot hold {array.dtype}; convert it with astype")
        if kind := _KINDS_BY_DTYPE[array.dtype.kind]:
            return array.tolist(), kind
        value = array.tolist()
    if not isinstance(value, Iterable) or isinstance(value, Mapping | Set):
        raise MisfitError(f"takes numbers, text, bytes, or lists of them, not {shown(value)}")
    if depth > _MAX_DIMENSIONS:
        raise MisfitError(f"has lists nested more than {_MAX_DIMENSIONS} deep")
    return [leaf for item in value for leaf in _flatten(item, depth + 1)[0]], _KINDLESS


def _as_array(value: Any) -> Any:
    import numpy as np  # whoever has an array has loaded it

    array = value.__array__()
    # A TensorFlow scalar string gives its bytes, of which NumPy's own type would drop final zeros.
    return np.asarray(array, object if isinstance(array, bytes | str) else None)


def _has_gaps(array: Any) -> bool:
    """Whether an array has nulls, which NumPy would turn into NaN, and its integers to floats."""
    if hasattr(array, "isna"):  # in pandas, a NaN of a NumPy dtype is a value
        return hasattr(getattr(array, "dtype", None), "na_value") and bool(array.isna().any())
    if hasattr(array, "is_null"):  # Arrow and Polars
        return bool(array.is_null().__array__().any())
    return hasattr(array, "mask") and not callable(array.mask) and bool(array.mask.any())


def _has_inner_gaps(array: Any) -> bool:
    """The same for the columns of a table, and for the lists in an Arrow or Polars column."""
    if hasattr(array, "isna"):
        return array.ndim > 1 and any(_has_gaps(column) for _, column in array.items())
    if not (hasattr(array, "__arrow_c_stream__") or hasattr(array, "__arrow_c_array__")):
        return False
    import pyarrow as pa
    import pyarrow.compute as pc

    columns = [pa.chunked_array(array)]
    for column in columns:
        if pa.types.is_struct(column.type):
            columns += column.flatten()
        elif hasattr(column.type, "value_field"):
            columns.append(pc.list_flatten(column))
    return any(column.null_count for column in columns)
