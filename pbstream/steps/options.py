"""The options that choose steps, and the order of those steps."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from pbstream.core.checks import check_count, check_defaults, check_seed, names_in
from pbstream.core.errors import Error, UsageError, option
from pbstream.formats.options import WriteOptions
from pbstream.messages.parsing import Parser, check_type, has_features, needed_type, parser_for
from pbstream.steps.base import Edit, Step

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.columns.edit.defaults import Defaults
    from pbstream.columns.edit.projection import Projection
    from pbstream.steps.key_options import KeyOptions


@dataclass(frozen=True, kw_only=True)
class StepOptions:
    """The options of `convert` under the same names. It pickles, and each worker builds the steps.

    Attributes:
        parses: Whether records that do not parse are faults even if nothing needs their fields.
        judges_type: Whether a file that seems to hold another type is a fault.
        decodes: Whether the records become columns, which have no place for unknown fields.
        whole_schema: What `schema` was before it was narrowed. `defaults` take their types from it.
        first_types: The types of `columns`, for a task whose records lack one of them.
        shared_path: What the names of all the inputs start with, for `sample`.
        keys: The keys to work out for each record, if any.
        writing: How the records will be written, if they will.
    """

    message_type: type[Message] | None = None
    where: str | Callable[[Any], object] | None = None
    sample: float | None = None
    seed: int | None = None
    map: Callable[[Any], object] | None = None
    map_batches: Callable[[Any], object] | None = None
    columns: Sequence[str] | None = None
    schema: Any = None
    batch_size: int | None = None
    as_dict: bool = False
    select: Sequence[str] | None = None
    drop: Sequence[str] | None = None
    rename: Mapping[str, str] | None = None
    defaults: Mapping[str, Any] | None = None
    timestamps: str | None = None
    drop_unknown: bool = False
    allow_partial: bool = False
    strict_type: bool = False
    parses: bool = False
    judges_type: bool = False
    decodes: bool = False
    whole_schema: Any = None
    first_types: Any = None
    shared_path: str = ""
    keys: KeyOptions | None = None
    writing: WriteOptions | None = None

    def __post_init__(self) -> None:
        if self.message_type is not None:
            check_type(self.message_type)
        if not (self.where is None or isinstance(self.where, str) or callable(self.where)):
            raise Error(
                f"where is an expression in a string, or a function, not {self.where!r:.80}"
            )
        for name in ("map", "map_batches"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise Error(f"{option(name)} must be a function, not {function!r:.80}")
        if self.map is not None and self.map_batches is not None:
            raise UsageError(f"give {option('map')} or {option('map_batches')}, not both")
        for name in ("columns", "select", "drop"):  # each worker reads them: no iterator will do
            if getattr(self, name) is not None:
                object.__setattr__(self, name, names_in(name, getattr(self, name)))
        check_count("batch_size", self.batch_size, 1)
        check_defaults(self.defaults)
        _check_sample(self.sample, self.seed)

    @property
    def optional(self) -> frozenset[str]:
        """The features that options may name although no record has them."""
        return frozenset(self.defaults or ())

    @property
    def maps(self) -> bool:
        """Whether a function makes the records, and so is what `columns` is for."""
        return self.map is not None or self.map_batches is not None

    def parser(self) -> Parser | None:
        """For the records that the user is given."""
        return parser_for(self.message_type, self.allow_partial, self.as_dict)

    def filler(self) -> Defaults | None:
        """None unless `defaults` has values to fill in."""
        if not self.defaults or all(value is None for value in self.defaults.values()):
            return None
        from pbstream.columns.edit.defaults import Defaults

        message_type = needed_type(self.message_type, option("defaults"))
        return Defaults(message_type, self.defaults, self.whole_schema or self.schema)

    def build(self, marker: Any = None) -> Iterator[Step]:
        """The steps. Each is imported only if it is wanted, as most need Arrow."""
        message_type, predicate = self.message_type, self.where if callable(self.where) else None
        marker = array("q", [0, 0]) if marker is None else marker
        # The decoder of Examples judges each record itself.
        loses = self.decodes and not self.drop_unknown
        if message_type and (self.judges_type or (loses and not has_features(message_type))):
            from pbstream.steps.type_checks import JudgeType

            advice = f"; if it is not, pass {option('drop_unknown', True)}"
            yield JudgeType(message_type, "" if self.judges_type else advice)
        if message_type and self.parses:
            from pbstream.steps.functions import Map

            yield Map(parser_for(message_type, self.allow_partial), None, None, False, marker)
        if self.strict_type:
            from pbstream.steps.type_checks import refusing_unknown_fields

            yield refusing_unknown_fields(needed_type(message_type, option("strict_type")))
        if filler := self.filler():
            yield Edit(filler.apply)
        if isinstance(self.where, str):
            from pbstream.steps.where import Filter

            yield Filter(self.where, self)
        if self.sample is not None:  # before a predicate, which then has less to do
            from pbstream.steps.sampling import Sample

            yield Sample(float(self.sample), int(self.seed or 0), self.shared_path)
        if predicate is not None or self.map is not None:
            yield from self._functions(predicate, marker)
        if self.map_batches is not None:
            from pbstream.steps.functions import MapBatches

            yield MapBatches(self, marker)
        if self.keys is None:
            yield from self._last_steps()
            return
        from pbstream.steps.keys import Keying

        yield Keying(self, list(self._last_steps()), follows_function=self.maps)

    def _last_steps(self) -> Iterator[Step]:
        """The steps that follow the user's function."""
        message_type = self.message_type
        if self.writing and self.schema is not None and self.map_batches is None:
            from pbstream.steps.casts import NoticeCasts

            renamed = self.rename.values() if isinstance(self.rename, Mapping) else ()
            yield NoticeCasts(self.schema, message_type, self.optional.union(renamed))
        if any(each is not None for each in (self.select, self.drop, self.rename)):
            from pbstream.steps.select import Select

            yield Select(self)
        if self.writing:
            from pbstream.steps.encoding import Encode

            yield Encode(self.writing, is_typed=self.map is None)

    def _functions(self, predicate: Any, marker: Any) -> Iterator[Step]:
        from pbstream.steps.functions import Map, MapSome

        message_type, partial = self.message_type, self.allow_partial
        parser = self.parser()
        if self.map is None or self.columns is None:
            if self.map is not None and self.as_dict and message_type and not self.drop_unknown:
                from pbstream.steps.type_checks import refusing_unknown_fields

                yield refusing_unknown_fields(message_type)  # a dict has no place for them
            yield Map(parser, predicate, self.map, partial, marker)
            return
        from pbstream.columns.edit.patching import Patcher

        if predicate is not None:
            yield Map(parser, predicate, None, partial, marker)
        message_type = needed_type(message_type, option("columns"))
        patcher = Patcher(message_type, list(self.columns), self.optional, partial)
        yield MapSome(parser_for(message_type, True, self.as_dict), self.map, patcher, marker)

    @property
    def cuts(self) -> bool:
        """Whether `select` or `drop` is given."""
        return self.select is not None or self.drop is not None

    def projection(self, message_type: type[Message] | None) -> Projection:
        from pbstream.columns.edit.projection import Projection

        name = next(
            name for name in ("select", "drop", "rename") if getattr(self, name) is not None
        )
        return Projection(
            needed_type(message_type, option(name)),
            select=self.select,
            drop=self.drop,
            rename=self.rename,
            optional=self.optional,
            allow_partial=self.allow_partial,
        )


def _check_sample(sample: Any, seed: object) -> None:
    check_seed("seed", seed)
    if sample is None and seed is not None:
        raise Error(
            f"{option('seed')} goes with {option('sample')}; to shuffle, set "
            f"{option('shuffle', seed)}"
        )
    if sample is not None and not (
        isinstance(sample, Real) and not isinstance(sample, bool) and 0 < float(sample) <= 1
    ):
        raise Error(
            f"{option('sample')} is a chance above 0 and up to 1, such as 0.01, not "
            f"{sample!r:.80}; "
            f"for a number of records, set {option('shuffle', 0)} and {option('limit')}"
        )
