"""`Scan`: what is to be read, as one value that every front and engine reads through."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack

from pbstream.core.block import Block, Item, Position
from pbstream.core.checks import check_count
from pbstream.core.errors import Error, Report, ignore_error, option
from pbstream.core.faults import Faults, OnError
from pbstream.core.keywords import EngineKeywords, picked, public
from pbstream.core.progress import Progress
from pbstream.core.threads import thread_count
from pbstream.formats.base import Split
from pbstream.formats.needs import Needs
from pbstream.formats.options import ReadOptions
from pbstream.messages.parsing import MissingTypeError
from pbstream.reading.passes import Pass
from pbstream.reading.sources import Source, resolve_weighted, resolve_with
from pbstream.reading.splits import read_splits, splits_of
from pbstream.steps.base import Findings, Step
from pbstream.steps.chain import Chain
from pbstream.steps.options import StepOptions
from pbstream.storage.inputs import Input
from pbstream.storage.locating import Locator, locate

if TYPE_CHECKING:
    import pyarrow as pa
    from google.protobuf.message import Message

    from pbstream.reading.batches import Batches
    from pbstream.reading.tasks import ScanTask

# Steps pass the GIL round less often with larger blocks, but many threads would hold too much.
STEP_BLOCK_SIZE = 1 << 20
DEFAULT_SPLIT_SIZE = 64 << 20


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The options of a pass: its start and limit, faults, threads and progress.

    Attributes:
        mark: Where a reordered pass goes on, in place of `start`.
        checks_names: False if a driver has checked them for all its workers.
    """

    start: Position | None = None
    limit: int | None = None
    on_error: OnError = "raise"
    max_errors: int | None = None
    threads: int | None = None
    progress: Progress = False
    mark: dict[str, Any] | None = None
    checks_names: bool = True

    def __post_init__(self) -> None:
        check_count("limit", self.limit, 0)
        check_count("threads", self.threads, 1)
        Faults(self.on_error, self.max_errors)
        if (start := self.start) is not None:
            if not (isinstance(start, tuple | list) and len(start) == len(Position._fields)):
                raise Error(f"{option('start')} takes a reader's position, not {start!r:.80}")
            object.__setattr__(self, "start", Position(*start))


class Scan:
    """The files of a source, listed once, with what is wanted of them. It pickles.

    To attach an engine, send its workers `tasks`. Or call `check_names` and `splits` on its driver,
    and `blocks` on its workers. The arguments are those of `read_batches`. `select` and `drop` may
    stand in place of `columns` and a given `schema`.
    """

    @public
    def __init__(
        self,
        source: Source,
        message_type: type[Message] | None = None,
        **options: Unpack[EngineKeywords],
    ) -> None:
        vars(self).update(vars(Scan.of(source, message_type, options)))
        steps = self.steps
        if steps.cuts and not (steps.columns is None and steps.schema is None):
            # A column of what has been cut would be all nulls or defaults.
            chooser = option("schema" if steps.columns is None else "columns")
            cutter = option("drop" if steps.select is None else "select")
            raise Error(f"{chooser} and {cutter} both choose the columns: leave out one of them")

    @classmethod
    def of(
        cls,
        source: Source | None,
        message_type: type[Message] | None,
        options: Mapping[str, Any],
        locator: Locator = locate,
    ) -> Self:
        """A scan with any options, inner ones too. With no source, `over` gives it inputs later."""
        scan = cls.__new__(cls)
        scan._take({**options, "message_type": message_type}, [])
        if source is None:
            return scan
        if isinstance(source, Mapping):
            inputs, weights = resolve_weighted(source, options, locator)
            scan._take({**scan.options, "weights": weights}, [])
            return scan.over(inputs)
        if scan.reading.follow:
            scan._followed = source
            _ = scan.chain
            return scan
        return scan.over(resolve_with(source, options, locator))

    def _take(self, options: dict[str, Any], inputs: list[Input]) -> None:
        self.options, self.inputs = options, inputs
        self._followed: Source | None = None
        options = {**options, "schema": None} if isinstance(options.get("schema"), str) else options
        self.policy = picked(Policy, options)
        self.steps = picked(StepOptions, options)
        self.options.update(
            columns=self.steps.columns, select=self.steps.select, drop=self.steps.drop
        )
        if isinstance(self.steps.where, str) or self.steps.decodes or self.steps.select:
            is_few = (self.policy.threads or thread_count()) <= 4
            options = {"block_size": STEP_BLOCK_SIZE * (1 + is_few), **options}
        self._reading = picked(ReadOptions, {"casts_all": False, **options})
        if self.policy.start and (self._reading.shuffle is not None or self._reading.weights):
            raise Error(
                "start does not go with shuffle or weights, as no one position tells what has been "
                "read: use the reader's state_dict"
            )

    def changed(self, **options: Any) -> Scan:
        scan = Scan.__new__(Scan)
        scan._take({**self.options, **options}, self.inputs)
        scan._followed = self._followed
        return scan

    def twin(self) -> Scan:
        """The same scan, for other inputs. It shares the steps that have been built."""
        scan = Scan.__new__(Scan)
        vars(scan).update({name: own for name, own in vars(self).items() if name != "columns"})
        return scan

    def over(self, inputs: list[Input]) -> Self:
        """Take these inputs. If the steps need a type and have none, the files may state it."""
        self.inputs, start = inputs, self.policy.start
        vars(self).pop("file_numbers", None)
        if start and start.path not in [input.name for input in inputs]:
            raise Error(
                f"start is a position in {start.path}, which is not among the source's files"
            )
        try:
            _ = self.chain
        except MissingTypeError:
            if not self.take_own_type():
                raise
        return self

    def take_own_type(self) -> bool:
        """Take the type that the files state or, if they hold fields, seem to have. Says if any."""
        from pbstream.reading.samples import Samples

        if message_type := Samples(self.inputs, self.reading).own_type():
            writing = self.steps.writing and replace(self.steps.writing, message_type=message_type)
            typed = self.changed(message_type=message_type, writing=writing)
            vars(self).clear()  # in place, as a `cached_property` may be about to store in it
            vars(self).update(vars(typed))
        return message_type is not None

    @property
    def message_type(self) -> type[Message] | None:
        return self.steps.message_type

    @cached_property
    def chain(self) -> Chain:
        return Chain(self._built_steps, self.reading)

    @cached_property
    def reading(self) -> ReadOptions:
        """The options for the files, with all that the steps and the front use of a record."""
        needs = self._reading.needs
        if needs.is_everything and not self.steps.cuts:
            return self._reading
        try:
            for step in reversed(self._built_steps):
                needs = step.needs(needs)
        except MissingTypeError:  # it is yet to be found, and the scan is then made anew
            needs = Needs()
        return replace(self._reading, needs=needs)

    @cached_property
    def _built_steps(self) -> list[Step]:
        return list(self.steps.build())

    @property
    def is_rereadable(self) -> bool:
        return not self.reading.follow and all(input.rereadable for input in self.inputs)

    @cached_property
    def file_numbers(self) -> dict[str, int]:
        return {input.name: number for number, input in enumerate(self.inputs)}

    @property
    def is_reordered(self) -> bool:
        """Whether a position cannot tell how far a pass is: it mixes records, or repeats a file."""
        if self._reading.shuffle is not None or self._reading.weights:
            return True
        repeats = len(self.file_numbers) < len(self.inputs) and not self.policy.start
        return repeats and all(input.size is not None for input in self.inputs)

    @property
    def is_live(self) -> bool:
        """Whether the next block may be long in coming, so that nothing should wait for it."""
        return self.reading.follow or not (self.policy.threads or self.is_rereadable)

    @property
    def threads(self) -> int:
        return 1 if self.is_live else self.policy.threads or thread_count()

    @property
    def paths(self) -> list[str]:
        return [input.name for input in self.inputs]

    @property
    def size(self) -> int:
        """The stored bytes of the files."""
        return sum(input.size or 0 for input in self.inputs)

    def settled(self, **options: Any) -> Scan:
        """The same with its names checked and its schema found, so that no pass does either."""
        _ = self.schema
        self.check_names()
        return self.changed(
            **self.columns.settled_options, **options, is_checked=self.is_rereadable
        )

    def narrowed(
        self,
        *,
        columns: Sequence[str] | None = None,
        schema: pa.Schema | None = None,
        where: str | None = None,
        limit: int | None = None,
    ) -> Scan:
        """The same files, with a further condition or a lower limit.

        Args:
            columns, schema: Some columns of `self.schema`, by name or with other types.
        """
        changes: dict[str, Any] = {}
        if columns is not None or schema is not None:
            changes = self.columns.narrowing(columns, schema)
        if where is not None:
            if callable(self.steps.where) or self.policy.limit is not None:
                raise Error("a scan with a predicate or a limit takes no further condition")
            changes["where"] = f"({self.steps.where}) and ({where})" if self.steps.where else where
            changes["is_checked"] = False
        if limit is not None:
            changes["limit"] = limit if self.policy.limit is None else min(limit, self.policy.limit)
        return self.changed(**changes)

    def splits(self, size: int = DEFAULT_SPLIT_SIZE) -> Iterator[Split]:
        """Parts of about `size` stored bytes, in order. Each pickles, and has its own `.size`."""
        check_count("size", size, 1)
        for split in self.wanted_splits():
            yield from splits_of(split, self.reading, size) if split.size > size else [split]

    def tasks(self, size: int = DEFAULT_SPLIT_SIZE) -> list[ScanTask]:
        """All the work of reading `batches`, in order, in pieces of about `size` stored bytes."""
        from pbstream.reading.tasks import tasks_of

        return tasks_of(self, size)

    def blocks(self, splits: Iterable[Split] | None = None) -> Pass:
        """An iterable of the records of these splits, or of all, as blocks."""
        return Pass(self, splits)

    def batches(self, splits: Iterable[Split] | None = None) -> Iterator[pa.RecordBatch]:
        """The same as Arrow batches. Once `schema` has been asked for, they all have it."""
        return self.columns.of(self.columns.new_pass(splits))

    @property
    def schema(self) -> pa.Schema:
        """That of all the records. For Examples without `schema=`, this reads them once."""
        return self.columns.schema

    @cached_property
    def columns(self) -> Batches:
        from pbstream.reading.batches import Batches

        if self.message_type is None:
            self.take_own_type()
        return Batches(self)

    def check_names(
        self,
        findings: Findings | None = None,
        tail: Sequence[Step] | None = None,
        *,
        is_through: bool = False,
    ) -> None:
        """Raise if an option names a feature that no record has. It reads until all have turned up.

        Args:
            findings, tail: What a pass has found already, and its further steps.
            is_through: Whether that pass came to its end. Only then is a pipe judged.
        """
        if self.options.get("is_checked"):
            return
        if tail is None:
            is_chosen = self.steps.columns is not None or self.options.get("schema") is not None
            tail = [self.columns.step] if is_chosen and not self.steps.maps else []
        chain, found = self.chain.then(tail), Findings()
        if self.reading.follow or not any(step.names_features for step in chain.steps):
            return
        found.add(findings or Findings())
        if not is_through or self.reading.shard or self.policy.start:
            if not self.is_rereadable:
                return
            with closing(self.records()) as blocks:
                while (
                    not _has_every_name(chain, found) and (block := next(blocks, None)) is not None
                ):
                    found.read += len(block)
                    for step in chain.steps:
                        step.search(block, found)
        chain.check(found)

    def wanted_splits(self) -> list[Split]:
        """`own_splits`, up to the record at which `limit` is reached. That takes a pass to find."""
        splits, room = self.own_splits(), self.policy.limit
        for number, split in enumerate(splits if room else ()):
            quiet = self.changed(limit=room, on_error=lambda error: None, max_errors=None)
            for block in quiet.blocks([split]):
                if not (room := (room or 0) - len(block)):
                    last = split._replace(stop=block.keys[-1] + 1, stop_guessed=False)
                    return [*splits[:number], last]
        return [] if room == 0 else splits

    def own_splits(self) -> list[Split]:
        """What `shard` and `start` leave of the inputs: whole files, but for those at the ends."""
        options, start = self.reading, self.policy.start
        if options.weights:
            raise Error("a source with weights is read as one stream, and has no splits")
        if self._followed is not None:
            raise Error("a followed source is read as one stream, and has no splits")
        if not (options.shard or start) and options.subshard == (0, 1):
            return list(map(Split.of, self.inputs))
        from pbstream.reading.shares import share_of

        return share_of(self.inputs, options, start)

    def items(
        self,
        splits: Iterable[Split] | None,
        recover: bool,
        options: ReadOptions,
        read: Callable[..., Generator[Any]] = read_splits,
    ) -> Generator[Item]:
        """What the files hold, before any step. `read` may stand in for `read_splits`."""
        if self._followed is not None:
            from pbstream.reading.following import follow

            return follow(self._followed, options, recover, self.policy.start)
        if options.shuffle is not None or (splits is None and self.is_reordered):
            from pbstream.reading.blending import reordered

            return reordered(self.inputs, splits, options, recover, self.policy.mark)
        return read(self.own_splits() if splits is None else splits, options, recover)

    def records(self, report: Report = ignore_error, *, filled: bool = False) -> Generator[Block]:
        """All records, for a look ahead. No step is applied, but `defaults` if `filled`."""
        decoding, filler = Chain([], self.reading), self.steps.filler() if filled else None
        with closing(read_splits(map(Split.of, self.inputs), self.reading, True)) as items:
            for item in items:
                if not isinstance(item, Block):
                    report(item, None)
                elif len(block := decoding.records(item, report)):
                    yield from filler.apply(block, ignore_error) if filler else [block]

    def __getstate__(self) -> bytes:
        """Lambdas and any message class survive it, under any pickler."""
        import cloudpickle

        from pbstream.messages.portable import make_picklable

        if self.message_type:
            make_picklable(self.message_type)
        settled = self.columns.settled_options if "columns" in vars(self) else {}
        return bytes(cloudpickle.dumps(({**self.options, **settled}, self.inputs, self._followed)))

    def __setstate__(self, state: bytes) -> None:
        options, inputs, followed = pickle.loads(state)
        self._take(options, inputs)
        self._followed = followed


def _has_every_name(chain: Chain, findings: Findings) -> bool:
    try:
        chain.check(findings)
    except Error:
        return False
    return findings.read > 0
