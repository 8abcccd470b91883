"""The keyword options of the public functions, in groups. Each has one name and one type.

A function takes a group as `**options: Unpack[Group]`, which editors read. `@public` shows the
group to `help()` too, and refuses what is not in it. The values travel inwards in the dataclasses
whose fields have the same names.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from functools import cache, wraps
from typing import Any, Literal, TypedDict, TypeVar, cast

from pbstream.core.block import Position
from pbstream.core.errors import UnknownOptionError
from pbstream.core.faults import OnError
from pbstream.core.progress import Progress

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

DEFAULT_MAX_RECORD_SIZE = 2**30
DEFAULT_OPEN_FILES = 64
DEFAULT_SHUFFLE_BUFFER = 10_000
DEFAULT_SHUFFLE_BYTES = 64 << 20

Names = str | Sequence[str] | None
Overwrite = bool | Literal["touched", "all"]
Where = str | Callable[[Any], object] | None


class CommonKeywords(TypedDict, total=False):
    framing: str | None
    compression: str | None
    allow_partial: bool
    max_record_size: int
    storage_options: Mapping[str, Any] | None


class SourceKeywords(CommonKeywords, total=False):
    """For whatever finds and opens files to read them."""

    allow_missing: bool


class PolicyKeywords(TypedDict, total=False):
    on_error: OnError
    max_errors: int | None
    progress: Progress


class DefaultsKeywords(TypedDict, total=False):
    """For whatever names features."""

    defaults: Mapping[str, Any] | None


class ScanKeywords(SourceKeywords, PolicyKeywords, DefaultsKeywords, total=False):
    limit: int | None
    start: Position | None
    shard: tuple[int, int] | None


class OrderKeywords(TypedDict, total=False):
    follow: bool
    shuffle: int | None
    shuffle_buffer: int
    shuffle_bytes: int


class ReadKeywords(ScanKeywords, OrderKeywords, total=False):
    select: Names
    drop: Names


class ColumnKeywords(TypedDict, total=False):
    """For whatever decodes records into columns."""

    columns: Sequence[str] | None
    schema: Any
    timestamps: str | None
    drop_unknown: bool


class PadKeywords(ColumnKeywords, total=False):
    pad: Mapping[str, Any] | None


class InferenceKeywords(ScanKeywords, total=False):
    threads: int | None
    timestamps: str | None
    drop_unknown: bool


class BatchKeywords(InferenceKeywords, OrderKeywords, PadKeywords, total=False):
    where: Where
    with_filename: bool


class EngineKeywords(BatchKeywords, total=False):
    """For `Scan`, and the engines' readers that make one."""

    batch_size: int | None
    select: Names
    drop: Names


class TargetKeywords(CommonKeywords, total=False):
    """For whatever writes files."""

    level: int | None
    overwrite: Overwrite
    plain: bool
    drop_unknown: bool
    schema: Any
    timestamps: str | None


class SinkKeywords(TargetKeywords, total=False):
    max_records: int | None
    max_bytes: int | str | None


class WriteKeywords(SinkKeywords, total=False):
    append: bool


class CopyKeywords(SourceKeywords, SinkKeywords, total=False):
    """For every job with a target, on any engine."""

    input_framing: str | None
    input_compression: str | None
    jobs: int | None
    dead_letter: Any
    target_storage_options: Mapping[str, Any] | None


class JobKeywords(CopyKeywords, ColumnKeywords, DefaultsKeywords, total=False):
    where: Where
    map: Callable[[Any], object] | None
    map_batches: Callable[[Any], object] | None
    batch_size: int | None
    as_dict: bool
    select: Names
    drop: Names
    rename: Mapping[str, str] | None
    limit: int | None
    strict_type: bool
    on_error: OnError
    max_errors: int | None
    resume: bool
    sample: float | None
    seed: int | None
    unique_by: Names | bool
    sort_by: Names
    descending: bool
    shuffle: int | None
    partition_by: Mapping[str, str] | Names
    memory: int | str | None


# Any other option is None by default, or False if it is a flag.
_DEFAULTS = {
    "max_open_files": DEFAULT_OPEN_FILES,
    "max_record_size": DEFAULT_MAX_RECORD_SIZE,
    "on_error": "raise",
    "overwrite": False,
    "progress": False,
    "shuffle_buffer": DEFAULT_SHUFFLE_BUFFER,
    "shuffle_bytes": DEFAULT_SHUFFLE_BYTES,
}
# Other libraries' names for options, and ours.
_SHARDS = "name the shards in the target, as in out@8.tfrecord"
_OUR_NAMES = {
    "compression_type": "compression",
    "filter": "where",
    "filters": "where",
    "num_workers": "jobs",
    "n_jobs": "jobs",
    "num_parallel_reads": "threads",
    "n_rows": "limit",
    "nrows": "limit",
    "seed": "shuffle",
    "order_by": "sort_by",
    "partition_cols": "partition_by",
    "buffer_size": "shuffle_buffer",
    "max_records_per_shard": "max_records",
    "max_bytes_per_shard": "max_bytes",
    "columns": "select",
    "select": "columns",
}
_ADVICE = {
    "num_shards": _SHARDS,
    "shard_name_template": _SHARDS,
    "file_name_suffix": "put the suffix in the target, as in out@*.tfrecord.gz",
    "coder": "give the message class, or none for bytes",
}


def public(function: F) -> F:
    """Spell out `**options: Unpack[Group]` in the signature, and refuse any other option."""
    signature = inspect.signature(function)
    parameters = dict(signature.parameters)
    if rest := parameters.pop("options", None):
        unpacked = rest.annotation
        if isinstance(unpacked, str):
            group = function.__globals__[unpacked.removeprefix("Unpack[").removesuffix("]")]
        else:
            [group] = unpacked.__args__
        for name, kind in group.__annotations__.items():
            kind = getattr(kind, "__forward_arg__", kind)  # text, where annotations are postponed
            default = _DEFAULTS.get(name, False if kind in (bool, "bool") else None)
            parameters[name] = rest.replace(
                name=name, kind=rest.KEYWORD_ONLY, default=default, annotation=kind
            )

    @wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        if not options.keys() <= parameters.keys():
            owner = function.__qualname__.removesuffix(".__init__")
            raise unknown_option(owner, min(options.keys() - parameters.keys()), parameters)
        return function(*arguments, **options)

    vars(checked)["__signature__"] = signature.replace(parameters=list(parameters.values()))
    return cast(F, checked)


def hiding_unknown(function: F) -> F:
    """Hide `**unknown` from `help()`, for a function so quick that `public` would slow it."""
    signature = inspect.signature(function)
    *known, _ = signature.parameters.values()
    vars(function)["__signature__"] = signature.replace(parameters=known)
    return function


def unknown_option(owner: str, name: str, known: Iterable[str]) -> UnknownOptionError:
    import difflib

    known = [each for each in known if each != "self"]
    ours = [_OUR_NAMES[name]] if _OUR_NAMES.get(name) in known else []
    near = ours or difflib.get_close_matches(name, known, 1)
    advice = f"did you mean {near[0]}=?" if near else f"its options are {', '.join(known)}"
    return UnknownOptionError(f"{owner} has no option {name!r}: {_ADVICE.get(name, advice)}")


def picked(kind: type[T], options: Mapping[str, Any]) -> T:
    """The dataclass `kind`, with those of `options` that it has fields for."""
    return kind(**{name: options[name] for name in _field_names(cast(Any, kind)) & options.keys()})


@cache
def _field_names(kind: Any) -> frozenset[str]:
    return frozenset(field.name for field in fields(kind))
