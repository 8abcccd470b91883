"""Unbounded writing. Blocks wait in the runner's state, and each pane is written in one step.

Windows are only keys here, and all is in the global window, where a runner drops nothing as late.
A pane gets its name before a checkpoint and is written after it, so a repeat finds it done.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import apache_beam as beam
from apache_beam.portability import common_urns
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import Timestamp

from pbstream.beam.plumbing import count, report_written
from pbstream.core.block import Block
from pbstream.core.errors import Error, OutputExistsError
from pbstream.core.summary import Summary
from pbstream.messages.portable import make_picklable
from pbstream.reading.sources import resolve
from pbstream.storage.names import Name
from pbstream.storage.output import unique_name
from pbstream.writing.sink import Sink

# A pane is one element, and Dataflow's streaming engine takes none over 80 MB.
MOST_PANE_BYTES = 32 << 20
TIME_FORMAT = "%Y%m%dT%H%M%S"

_HELD = userstate.BagStateSpec("held", beam.coders.BytesCoder())
_SIZE = userstate.ReadModifyWriteStateSpec("size", beam.coders.VarIntCoder())
_END = userstate.TimerSpec("end", TimeDomain.WATERMARK)
_DUE = userstate.TimerSpec("due", TimeDomain.REAL_TIME)
_HELD_STATE, _SIZE_STATE = beam.DoFn.StateParam(_HELD), beam.DoFn.StateParam(_SIZE)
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


class WritePanes(beam.PTransform):  # type: ignore[misc]
    """Takes `((target, window's name), packed block)`, timed at the window's end.

    Args:
        new_sink: Takes a target, and a name for the run.
        frequency: The most seconds that a block waits for its window's end, if there is a limit.
    """

    def __init__(self, new_sink: Callable[..., Sink], frequency: float | None) -> None:
        super().__init__()
        self._new_sink, self._frequency = new_sink, frequency

    def expand(self, blocks: beam.PCollection) -> beam.PCollection:
        forming = _FormPanesEarly(self._frequency) if self._frequency else _FormPanes()
        committing = _AfterCheckpoint if _needs_checkpoint(blocks.pipeline) else beam.ParDo
        panes = (
            blocks
            | "OneWindow" >> beam.WindowInto(GlobalWindows())
            | "Form" >> beam.ParDo(forming).with_output_types(tuple[str, str, list[bytes]])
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


def _hold(block: bytes, held: Any, size: Any) -> tuple[bool, bool]:
    """Whether this is the pane's first block, and whether the pane is now full."""
    before = size.read() or 0
    held.add(block)
    size.write(before + len(block))
    return not before, before + len(block) >= MOST_PANE_BYTES


def _pane(key: tuple[str, str], held: Any, size: Any) -> list[tuple[str, str, list[bytes]]]:
    blocks = list(held.read())
    held.clear()
    size.clear()
    target, window = key
    name = f"{window or f'{datetime.now(UTC):{TIME_FORMAT}}Z'}-{unique_name()[:16]}"
    return [(target, name, blocks)] if blocks else []


class _FormPanes(beam.DoFn):  # type: ignore[misc]
    """The timer of a window that has ended fires at once, so late records get a pane too."""

    def process(
        self,
        element: Any,
        time: Any = beam.DoFn.TimestampParam,
        held: Any = _HELD_STATE,
        size: Any = _SIZE_STATE,
        end: Any = _END_TIMER,
    ) -> Any:
        is_first, is_full = _hold(element[1], held, size)
        if is_first:
            end.set(time)
        return _pane(element[0], held, size) if is_full else []

    @userstate.on_timer(_END)  # type: ignore[untyped-decorator]
    def at_end(
        self, key: Any = beam.DoFn.KeyParam, held: Any = _HELD_STATE, size: Any = _SIZE_STATE
    ) -> Any:
        return _pane(key, held, size)


class _FormPanesEarly(_FormPanes):
    """A class apart, since Beam's default runner avoids Prism if it sees a wall-clock timer."""

    def __init__(self, frequency: float) -> None:
        super().__init__()
        self._frequency = frequency

    def process(
        self,
        element: Any,
        time: Any = beam.DoFn.TimestampParam,
        held: Any = _HELD_STATE,
        size: Any = _SIZE_STATE,
        end: Any = _EARLY_END_TIMER,
        due: Any = _DUE_TIMER,
    ) -> Any:
        if not size.read():
            due.set(Timestamp.now() + self._frequency)
        return super().process(element, time, held, size, end)

    @userstate.on_timer(_EARLY_END)  # type: ignore[untyped-decorator]
    def at_end(
        self,
        key: Any = beam.DoFn.KeyParam,
        held: Any = _HELD_STATE,
        size: Any = _SIZE_STATE,
        due: Any = _DUE_TIMER,
    ) -> Any:
        due.clear()  # it would hold the watermark back, and Flink would never end the job
        return _pane(key, held, size)

    @userstate.on_timer(_DUE)  # type: ignore[untyped-decorator]
    def when_due(
        self, key: Any = beam.DoFn.KeyParam, held: Any = _HELD_STATE, size: Any = _SIZE_STATE
    ) -> Any:
        return _pane(key, held, size)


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
            paths = sink.commit(map(sink.build, sink.lay_out(writer.parts)))
        except OutputExistsError:  # an earlier attempt's, with the same records
            files = sink.output.filesystem  # type: ignore[union-attr]
            paths = [input.name for input in resolve(sink.path, lambda path: (files, path))]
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
