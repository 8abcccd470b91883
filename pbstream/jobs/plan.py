"""A job's phases. An engine decides only where and when each one runs.

`begin` once; `tasks`, and `run` for each on any worker; a `Ledger` to take the outcomes in order;
each of `rounds`, if records are reordered; a `Tally` to lay out the shards; then the sink's `build`
for each shard, its `commit`, and `close`.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Generator, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pbstream.core.checks import names_in
from pbstream.core.errors import Error, UsageError, option
from pbstream.core.faults import Faults, OnError
from pbstream.core.keywords import picked
from pbstream.formats.options import WriteOptions
from pbstream.formats.registry import format_of
from pbstream.jobs import guards, prepass
from pbstream.jobs.dead_letters import letter_sink
from pbstream.jobs.exchange.options import ExchangeOptions
from pbstream.jobs.planning import Feeding, Task, plan_tasks
from pbstream.jobs.processing import Outcome, Processor
from pbstream.messages.parsing import MissingTypeError
from pbstream.reading.samples import Samples
from pbstream.reading.scan import Scan
from pbstream.reading.sources import Source, resolve
from pbstream.steps.key_options import KeyOptions
from pbstream.storage.filesystem import shared_start
from pbstream.storage.inputs import Input
from pbstream.storage.locating import Locator, locate, locator_for, target_locator
from pbstream.storage.output import Output, Target
from pbstream.writing.sink import Sink

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.jobs.exchange.rounds import Round
    from pbstream.jobs.resuming import Checkpoints

BATCHES_IN_TASK = 4
# These say how a job is run, and have no effect on the records that it writes.
RUNNING_OPTIONS = (
    "jobs",
    "progress",
    "on_error",
    "dead_letter",
    "overwrite",
    "resume",
    "memory",
    "allow_missing",
    "storage_options",
    "target_storage_options",
)


class Learnt(NamedTuple):
    """What a job takes from its inputs as it begins. It is small, and every worker needs it.

    Attributes:
        holds_gil: Whether the work does, so that only processes can share it.
        is_in_place: Whether the commit will replace a source.
        shared_path: What the names of all the inputs start with.
        batch_bytes: About how large a batch for `map_batches` is, if its size is given.
    """

    framing: str | None
    message_type: type[Message] | None
    schema: Any
    first_types: Any
    holds_gil: bool
    is_in_place: bool
    shared_path: str
    batch_bytes: int


class JobPlan:
    """A job with its options checked. Making one touches nothing, and it pickles.

    Args:
        target: None only checks the records.
        options: Those of `convert`, and any of `StepOptions`.
        run: As for `Sink.of`.
        source: Tells whether `storage_options` suit the target too.
    """

    learnt: Learnt

    def __init__(
        self,
        target: Target | None,
        message_type: type[Message] | None,
        options: Mapping[str, Any],
        locator: Locator = locate,
        run: str | None = None,
        *,
        source: object = None,
    ) -> None:
        options = dict(options)
        for name in ("select", "drop"):  # the target reads them too, so no iterator will do
            if options.get(name) is not None:
                options[name] = names_in(name, options[name])
        get = options.get
        self._locator = locator_for(get("storage_options"), locator)
        self._allows_missing = bool(get("allow_missing"))
        has_batches = get("map_batches") is not None
        refuse_idle_options(options)
        self.writes, self.resumes = target is not None, bool(get("resume"))
        has_letters = get("dead_letter") is not None
        self.skips = Faults(get("on_error", "raise"), get("max_errors")).skips or has_letters
        casts = None if has_batches or isinstance(get("schema"), str) else get("schema")
        writing = picked(WriteOptions, {**options, "message_type": message_type, "schema": casts})
        target = io.BytesIO() if target is None else target
        to_target = target_locator(target, source, options, locator)
        self.sink = Sink.of(target, writing, to_target, run=run, keeps_work=self.resumes)
        keys = KeyOptions.of(options, self.sink.template)
        self.exchange = ExchangeOptions.of(options, keys)
        if keys and keys.template:
            self.sink = self.sink.changed(folder_columns=keys.folder_columns(get("rename")))
        self.letters = None
        if has_letters:
            to_letters = target_locator(options["dead_letter"], source, options, locator)
            self.letters = letter_sink(options["dead_letter"], writing.overwrite, to_letters, run)
        calls_each = callable(get("where")) or get("map") is not None or get("parses")
        reading = {
            **{key: value for key, value in options.items() if key not in RUNNING_OPTIONS},
            "framing": get("input_framing"),
            "compression": get("input_compression"),
            "casts_all": not has_batches,
            "block_size": 1 << 18 if calls_each else 1 << 21,
            "writing": self._encoding,
            "keys": keys,
            "exchanges": self.exchange is not None,  # for `resume`, as tasks then make other files
            "shuffle": None,
            "limit": None if self.exchange and self.exchange.limit else get("limit"),
        }
        self.scan = Scan.of(None, message_type, reading)

    @property
    def _encoding(self) -> WriteOptions | None:
        return replace(self.sink.options, overwrite=False) if self.writes else None

    @property
    def sinks(self) -> list[Sink]:
        return [self.sink, self.letters] if self.letters else [self.sink]

    @property
    def rounds(self) -> list[Round]:
        """The rounds that reorder what the tasks have made, if any."""
        if not self.exchange:
            return []
        from pbstream.jobs.exchange.rounds import Round

        room, holds = self.exchange.room, self.exchange.holds
        return [Round(order, self.sink, room, holds) for order in self.exchange.orders]

    def run_in_one_process(self, workers: int) -> None:
        """Say that so many workers share `memory`, and can hand records on without a file."""
        self.exchange = self.exchange and self.exchange._replace(workers=workers, holds=True)

    def check(self, *, finds_type: bool = False) -> None:
        """Refuse a bad option. With `finds_type`, a missing type is left for the files to state."""
        try:
            _ = self.scan.chain
        except MissingTypeError:
            if not finds_type:
                raise

    def begin(self, source: Source, *, has_workers: bool = False) -> tuple[list[Input], Learnt]:
        """Take the outputs over and find the inputs. From here on, `close` must be called."""
        if self.resumes and not isinstance(self.sink.output, Output):
            raise Error(f"{option('resume')} needs a file or shard set as its target")
        if self.letters:
            guards.refuse_letters_in_target(self.sink, self.letters)
        self.sink.begin(has_workers=has_workers)
        # Only now: the commit just completed may be of these files.
        inputs = resolve(source, self._locator, allow_missing=self._allows_missing)
        if self.letters:
            guards.refuse_as_target(self.letters, inputs, option("dead_letter"))
            self.letters.begin()
        own = guards.replaced_inputs(self.sink, inputs) if self.sink.options.overwrite else []
        guards.refuse_own_output(self.sink, source, inputs, own)
        scan = self.scan.twin().over(inputs)
        format = format_of(Samples(inputs, scan.reading).first_layout())
        framing = self.sink.options.framing or (format.name if format.is_kept else None)
        # The source's own type is also wanted to check `schema`, or for a copy to state it.
        is_stated = format.states_type and framing == format.name
        is_cast = format.takes_schema and scan.steps.schema is not None
        if (is_stated or is_cast) and not (scan.message_type or scan.chain.functions):
            scan.take_own_type()
        schema, first_types = prepass.column_types(scan, self.sink.options)
        holds_gil = format.holds_gil or scan.chain.runs_per_record or bool(scan.chain.functions)
        shared_path = shared_start([input.name for input in inputs])
        learnt = Learnt(
            framing,
            scan.message_type,
            schema,
            first_types,
            holds_gil,
            bool(own),
            shared_path,
            prepass.batch_bytes(scan),
        )
        if self.resumes and (checkpoints := self.knowing(learnt).checkpoints):
            checkpoints.begin(inputs)
        return inputs, learnt

    def knowing(self, learnt: Learnt) -> Self:
        """The plan that the later phases go by."""
        plan = copy(self)
        plan.learnt = learnt
        plan.sink = self.sink.changed(framing=learnt.framing, message_type=learnt.message_type)
        plan.scan = self.scan.changed(
            message_type=learnt.message_type,
            schema=learnt.schema,
            first_types=learnt.first_types,
            shared_path=learnt.shared_path,
            writing=plan._encoding,
        )
        return plan

    def tasks(
        self, inputs: list[Input], size: int, feeding: Feeding | None = None
    ) -> Generator[Task]:
        """Work of about `size` stored bytes each, in order."""
        feeding = feeding or Feeding()
        # A task's last batch is short, unless tasks are cut by records.
        least = self.learnt.batch_bytes * (2 if feeding.records else BATCHES_IN_TASK)
        feeding = feeding._replace(least=least)
        return plan_tasks(inputs, self.scan.reading, max(size, least), self.skips, feeding)

    def run(self, task: Task, limit: int | None) -> Outcome:
        """Write at most `limit` records of a task as parts. Each call is an attempt of its own."""
        checkpoints = self.checkpoints
        if not checkpoints:
            return self.processor.process(task, limit)
        return checkpoints.reuse_or(lambda: self.processor.process(task, limit), task, limit)

    def faults(self, on_error: OnError) -> Faults:
        """The policy for the faults that workers skip. A function stays with the engine."""
        is_implied = self.skips and on_error == "raise"
        return Faults("skip" if is_implied else on_error, self.scan.policy.max_errors)

    def close(self, *, failed: bool) -> None:
        for sink in self.sinks:
            sink.close(failed=failed)

    marker: Any = None
    """Where this process keeps the place of the record in hand, if anyone is watching."""

    @cached_property
    def processor(self) -> Processor:
        return Processor(self.scan, self.sink, self.marker, self.exchange, skips=self.skips)

    @cached_property
    def checkpoints(self) -> Checkpoints | None:
        if not self.resumes:
            return None
        from pbstream.jobs.resuming import Checkpoints

        return Checkpoints(self.scan, self.sink, self.skips)

    def __getstate__(self) -> dict[str, Any]:
        own = ("processor", "checkpoints", "marker")
        return {key: value for key, value in vars(self).items() if key not in own}

    def pack(self) -> bytes:
        """For `unpack` in another process, with copies of the user's functions."""
        import cloudpickle

        try:
            return bytes(cloudpickle.dumps(self))
        except Exception as error:
            raise Error(
                f"the job's function cannot be sent to workers ({error}). Open such things in a "
                f"callable's setup() method, or run in this process with {option('jobs', 1)}."
            ) from error

    @staticmethod
    def unpack(packed: bytes) -> JobPlan:
        try:
            plan: JobPlan = pickle.loads(packed)
        except Exception as error:
            raise Error(f"a worker cannot load the job's function: {error!r}") from error
        return plan


def refuse_idle_options(options: Mapping[str, Any]) -> None:
    has_map, has_batches = (options.get(name) is not None for name in ("map", "map_batches"))
    if options.get("columns") is not None and not (has_map or has_batches):
        functions = f"{option('map')} or {option('map_batches')}"
        raise UsageError(
            f"{option('columns')} goes with {functions}; {option('select')} keeps some features"
        )
    if options.get("batch_size") is not None and not has_batches:
        raise UsageError(f"{option('batch_size')} goes with {option('map_batches')}")
    if options.get("as_dict") and not (has_map or callable(options.get("where"))):
        raise UsageError(f"{option('as_dict')} goes with {option('map')}")
