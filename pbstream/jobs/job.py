"""What a job does, as one value that travels to its workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pbstream.core.checks import check_count, names_in
from pbstream.core.errors import Error, option
from pbstream.formats.options import DOCUMENT_FORMATS, ReadOptions, WriteOptions
from pbstream.framing.names import DEFAULT_MAX_RECORD_SIZE, TEXT_FORMATS
from pbstream.messages.parsing import check_type
from pbstream.storage.inputs import Input
from pbstream.writing.encoding import Encoding

if TYPE_CHECKING:
    from google.protobuf.message import Message


@dataclass(frozen=True, kw_only=True)
class Job:
    """The options of `convert` that decide what is written, under the same names.

    Attributes:
        skips: Whether faults are collected and passed over.
        verifies: Whether records are only checked, and nothing is written.
        parses: Whether records that do not parse are faults even if nothing needs their fields.
        encoding: The target's; see `for_target`.
        first_types: Those of `columns`, for tasks whose records lack one; see `with_schema`.
    """

    message_type: type[Message] | None = None
    where: str | Callable[[Any], object] | None = None
    map: Callable[[Any], object] | None = None
    map_batches: Callable[[Any], object] | None = None
    columns: Sequence[str] | None = None
    schema: Any = None
    batch_size: int | None = None
    select: str | Sequence[str] | None = None
    drop: str | Sequence[str] | None = None
    limit: int | None = None
    framing: str | None = None
    compression: str | None = None
    level: int | None = None
    input_framing: str | None = None
    input_compression: str | None = None
    plain: bool = False
    drop_unknown: bool = False
    allow_partial: bool = False
    strict_type: bool = False
    max_record_size: int = DEFAULT_MAX_RECORD_SIZE
    max_errors: int | None = None
    skips: bool = False
    verifies: bool = False
    parses: bool = False
    encoding: Encoding = Encoding()  # noqa: RUF009  # immutable
    first_types: Any = None

    def __post_init__(self) -> None:
        if self.message_type is not None:
            check_type(self.message_type)
        for name in ("map", "map_batches"):
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise Error(f"{name} must be a function, not {getattr(self, name)!r:.80}")
        if self.map is not None and self.map_batches is not None:
            raise Error("give map or map_batches, not both")
        if self.map_batches is None and (self.columns is not None or self.batch_size is not None):
            raise Error(
                f"columns and batch_size go with map_batches; {option('select')} keeps some "
                "features"
            )
        for name in ("columns", "select", "drop"):  # each worker reads them: no iterator will do
            if getattr(self, name) is not None:
                object.__setattr__(self, name, names_in(name, getattr(self, name)))
        check_count("limit", self.limit, 0)
        check_count("batch_size", self.batch_size, 1)
        _ = self.reading, self.writing

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(
            framing=self.input_framing,
            compression=self.input_compression,
            max_record_size=self.max_record_size,
            block_size=1 << 18 if self.calls_per_record else 1 << 21,
            documents=not self.verifies,
        )

    @property
    def writing(self) -> WriteOptions:
        return WriteOptions(
            framing=self.framing,
            compression=self.compression,
            level=self.level,
            max_record_size=self.max_record_size,
            documents=True,
        )

    @property
    def part_encoding(self) -> Encoding:
        """Parquet needs one schema for all of its parts, so they wait as records."""
        if self.encoding.framing == "parquet":
            return Encoding("delimited", max_record_size=self.max_record_size)
        return self.encoding

    @property
    def functions(self) -> list[Callable[[Any], object]]:
        return [f for f in (self.where, self.map, self.map_batches) if callable(f)]

    @property
    def calls_per_record(self) -> bool:
        return callable(self.where) or self.map is not None or self.parses

    def needs_processes(self, input_framing: str | None) -> bool:
        """Whether the work holds the GIL. Otherwise threads do it, which start at once."""
        is_text = input_framing in TEXT_FORMATS or self.encoding.framing in TEXT_FORMATS
        return bool(self.functions) or self.parses or is_text

    def for_target(self, name: str, input_framing: str | None) -> Job:
        """With the encoding that the options, the target's name or else the input ask for."""
        kept = input_framing not in (None, "single", *DOCUMENT_FORMATS)
        default = input_framing if input_framing and kept else "tfrecord"
        return replace(self, encoding=Encoding.choose(name, self.writing, default))

    @property
    def given_schema(self) -> Any:
        """`schema`, unless it is still to be inferred."""
        return None if isinstance(self.schema, str) and self.schema == "infer" else self.schema

    def with_schema(self, inputs: Sequence[Input]) -> Job:
        """With the types that `map_batches` sees, from a look at the inputs if there is need."""
        from pbstream.jobs import prepass

        job = replace(self, schema=self.given_schema)
        prepass.refuse_idle_schema(job, inputs)
        if self.map_batches is None or self.message_type is None:
            return job
        if self.schema is not job.schema:
            return replace(job, schema=prepass.inferred_schema(job, inputs))
        return replace(job, first_types=prepass.first_types(job, inputs)) if job.columns else job

    def pack(self) -> bytes:
        """For `pickle.loads` in another process. Lambdas and any message class survive it."""
        import cloudpickle

        if self.message_type:
            from pbstream.messages.portable import make_picklable

            make_picklable(self.message_type)
        try:
            return bytes(cloudpickle.dumps(self))
        except Exception as error:
            raise Error(
                f"the job's function cannot be sent to workers ({error}). Open such things in a "
                f"callable's setup() method, or run in this process with {option('jobs', 1)}."
            ) from error
