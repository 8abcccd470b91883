"""Unbounded writing. Blocks wait in the runner's state, and each pane is written in one step.

Windows are only keys here, and all is in the global window, where a runner drops nothing as late.
A pane gets its name before a checkpoint and is written after it, so a repeat finds it done.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.portability import common_urns
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import Timestamp

from pbstream.beam.plumbing import count, report_written
from pbstream.core.block import Block
from pbstream.core.errors import Error, OutputExistsError, option
from pbstream.core.summary import Summary
from pbstream.messages.portable import make_picklable
from pbstream.steps.base import Findings
from pbstream.storage.names import Name
from pbstream.storage.output import unique_name
from pbstream.writing.sink import Sink

# A pane is one element, and Dataflow's streaming engine takes none over 80 MB.
MOST_PANE_BYTES = 32 << 20
TIME_FORMAT = "%Y%m%dT%H%M%S"

Key = tuple[str, str]
Pane = tuple[str, str, list[bytes]]
DOUBTFUL: Key = "", ""

_HELD = userstate.BagStateSpec("held", beam.coders.BytesCoder())
# The bytes that are held, and the earliest end of their windows in microseconds.
_STATUS = userstate.ReadModifyWriteStateSpec(
    "status", beam.coders.TupleCoder([beam.coders.VarIntCoder()] * 2)
)
_END = userstate.TimerSpec("end", TimeDomain.WATERMARK)
_DUE = userstate.TimerSpec("due", TimeDomain.REAL_TIME)
_HELD_STATE, _STATUS_STATE = beam.DoFn.StateParam(_HELD), beam.DoFn.StateParam(_STATUS)
_EARLY_END = userstate.TimerSpec("end", TimeDomain.WATERMARK)  # a spec has only one callback
_EARLY_END_TIMER = beam.DoFn.TimerParam(_EARLY_END)
_END_TIMER, _DUE_TIMER = beam.DoFn.TimerParam(_END), beam.DoFn.TimerParam(_DUE)


def window_name(window: Any) -> str:
    """Its start and end in UTC, as in `20240501T120000Z-20240501T120100Z`."""
    return f"{_time_name(window.start)}-{_time_name(window.end)}"


def _time_name(time: Timestamp) -> str:
    try:
        moment = time.to_utc_datetime()
    except OverflowError:  # a record that was given no time has Beam's earliest
        return str(time.micros)
    return f"{moment:{TIME_FORMAT}}{f'_{moment:%f}' if moment.microsecond else ''}Z"


def packed(block: Block) -> bytes:
    """Only the records: a block may be a small selection from a large buffer."""
    if block.message_type:
        make_picklable(block.message_type)
    return pickle.dumps((block.payloads(), block.message_type))


class Doubt(NamedTuple):
    """The names that a worker has met and, if those are not all that the options name, its blocks.

    They meet under the key `DOUBTFUL`, whose state keeps the names for as long as the job runs.
    So one record anywhere in the stream vouches for a name, and other blocks share no key.
    """

    found: Findings
    blocks: Sequence[tuple[Key, bytes]] = ()

    def packed(self) -> bytes:
        return pickle.dumps(self)


class WritePanes(beam.PTransform):  # type: ignore[misc]
    """Takes `((target, window's name), packed block)` or `(DOUBTFUL, packed Doubt)`.

    Each is timed at its window's end.

    Args:
        new_sink: Takes a target, and a name for the run.
        frequency: The most seconds that a block waits for its window's end, if there is a limit.
        check: Raises if a name is missing.
    """

    def __init__(
        self,
        new_sink: Callable[..., Sink],
        frequency: float | None,
        check: Callable[[Findings], None],
    ) -> None:
        super().__init__()
        self._new_sink, self._frequency, self._check = new_sink, frequency, check

    def expand(self, blocks: beam.PCollection) -> beam.PCollection:
        forming = (_FormPanesEarly if self._frequency else _FormPanes)(self._check, self._frequency)
        committing = _AfterCheckpoint if _needs_checkpoint(blocks.pipeline) else beam.ParDo
        panes = (
            blocks
            | "OneWindow" >> beam.WindowInto(GlobalWindows())
            | "Form" >> beam.ParDo(forming).with_output_types(Pane)
        )
        # The direct runners repeat nothing, and one would drop the last pane in a shuffle.
        if not type(blocks.pipeline.runner).__name__.endswith("DirectRunner"):
            panes |= "Keep" >> beam.Reshuffle()
        return panes | "Commit" >> committing(_Commit(self._new_sink)).with_output_types(Summary)


def _needs_checkpoint(pipeline: beam.Pipeline) -> bool:
    """Other runners have stored what they shuffle. Flink may go back to its last checkpoint."""
    options = pipeline.options.get_all_options(retain_unknown_options=True)
    if int(options.get("checkpointing_interval") or 0) > 0:
        return type(pipeline.runner).__name__ in ("FlinkRunner", "PortableRunner")
    is_flink = type(pipeline.runner).__name__ == "FlinkRunner"
    if is_flink and str(options.get("number_of_execution_retries")) != "0":
        raise Error(
            "if Flink restarts this job, it will write records twice unless it has checkpoints: "
            "pass --checkpointing_interval=10000, or --number_of_execution_retries=0"
        )
    return False


class _AfterCheckpoint(beam.ParDo):  # type: ignore[misc]
    """Java's `@RequiresStableInput`, for which Python has no decorator."""

    def to_runner_api_parameter(self, context: Any, **others: Any) -> Any:
        urn, payload = super().to_runner_api_parameter(context, **others)
        payload.requires_stable_input = True
        context.add_requirement(common_urns.requirements.REQUIRES_STABLE_INPUT.urn)
        return urn, payload


class _FormPanes(beam.DoFn):  # type: ignore[misc]
    """The timer of a window that has ended fires at once, so late records get a pane too."""

    def __init__(self, check: Callable[[Findings], None], frequency: float | None) -> None:
        super().__init__()
        self._check, self._frequency = check, frequency

    def process(
        self,
        element: Any,
        time: Any = beam.DoFn.TimestampParam,
        held: Any = _HELD_STATE,
        status: Any = _STATUS_STATE,
        end: Any = _END_TIMER,
    ) -> Any:
        key, block = element
        return self._hold(key, block, time, held, status, end)

    @userstate.on_timer(_END)  # type: ignore[untyped-decorator]
    def at_end(
        self, key: Any = beam.DoFn.KeyParam, held: Any = _HELD_STATE, status: Any = _STATUS_STATE
    ) -> Any:
        return self._panes(key, held, status)

    def _hold(
        self, key: Key, block: bytes, time: Any, held: Any, status: Any, end: Any, due: Any = None
    ) -> list[Pane]:
        held.add(block)
        if key == DOUBTFUL and not pickle.loads(block).blocks:
            return []
        size, first_end = status.read() or (0, time.micros)
        if not size and due is not None:
            due.set(Timestamp.now() + self._frequency)
        if not size or time.micros < first_end:
            end.set(time)
        status.write((size + len(block), min(first_end, time.micros)))
        return self._panes(key, held, status) if size + len(block) >= MOST_PANE_BYTES else []

    def _panes(self, key: Key, held: Any, status: Any) -> list[Pane]:
        by_key = {key: list(held.read())}
        held.clear()
        status.clear()
        if key == DOUBTFUL:
            found, by_key = self._judged(map(pickle.loads, by_key[key]))
            held.add(Doubt(found).packed())
        now = f"{datetime.now(UTC):{TIME_FORMAT}}Z"
        return [
            (target, f"{window or now}-{unique_name()[:16]}", blocks)
            for (target, window), blocks in by_key.items()
            if blocks
        ]

    def _judged(self, doubts: Iterable[Doubt]) -> tuple[Findings, dict[Key, list[bytes]]]:
        found, by_key = Findings(), dict[Key, list[bytes]]()
        for doubt in doubts:
            found.add(doubt.found)
            for key, block in doubt.blocks:
                by_key.setdefault(key, []).append(block)
        try:
            if by_key:
                self._check(found)
        except Error as error:
            raise Error(
                f"{error.wording}\nA stream must have each name by its first pane: list one that "
                f"may come later in {option('defaults')}"
            ) from None
        return found, by_key


class _FormPanesEarly(_FormPanes):
    """A class apart, since Beam's default runner avoids Prism if it sees a wall-clock timer."""

    def process(
        self,
        element: Any,
        time: Any = beam.DoFn.TimestampParam,
        held: Any = _HELD_STATE,
        status: Any = _STATUS_STATE,
        end: Any = _EARLY_END_TIMER,
        due: Any = _DUE_TIMER,
    ) -> Any:
        key, block = element
        return self._hold(key, block, time, held, status, end, due)

    @userstate.on_timer(_EARLY_END)  # type: ignore[untyped-decorator]
    def at_end(
        self,
        key: Any = beam.DoFn.KeyParam,
        held: Any = _HELD_STATE,
        status: Any = _STATUS_STATE,
        due: Any = _DUE_TIMER,
    ) -> Any:
        due.clear()  # it would hold the watermark back, and Flink would never end the job
        return self._panes(key, held, status)

    @userstate.on_timer(_DUE)  # type: ignore[untyped-decorator]
    def when_due(
        self, key: Any = beam.DoFn.KeyParam, held: Any = _HELD_STATE, status: Any = _STATUS_STATE
    ) -> Any:
        return self._panes(key, held, status)


class _Commit(beam.DoFn):  # type: ignore[misc]
    def __init__(self, new_sink: Callable[..., Sink]) -> None:
        super().__init__()
        self._new_sink = new_sink

    def process(self, pane: Any) -> Any:
        target, name, packed_blocks = pane
        sink, blocks = self._sink(target, name), list(map(pickle.loads, packed_blocks))
        try:
            sink.begin()
            with sink.part() as writer:
                for payloads, message_type in blocks:
                    block = Block.of(payloads)
                    block.message_type = message_type
                    writer.write_block(block)
            paths = sink.publish(writer.parts, map)
        except OutputExistsError:  # an earlier attempt's, with the same records
            paths = sink.existing()
        finally:
            sink.close()
        report_written(paths)
        total = sum(len(payloads) for payloads, _ in blocks)
        count(written=0 if sink.is_account else total)
        return [Summary(total, total, paths=paths)]

    def _sink(self, target: str, pane: str) -> Sink:
        """A set of one is written under its shard's name, so that it appears in a single step."""
        name = Name.parse(target)
        stem, dot, suffix = (name.prefix, "", "") if name.sharded else name.prefix.partition(".")
        name = name._replace(prefix=f"{stem}-{pane}{dot}{suffix}")
        sink = self._new_sink(str(name), run=unique_name())
        if (sink.count or 1) == 1 and not (sink.options.max_records or sink.options.max_bytes):
            sink = self._new_sink(name.folder + name.file_names(1)[0], run=sink.run)
        return sink.changed(overwrite=False)
