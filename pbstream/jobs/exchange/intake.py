"""Take in the runs of a job's tasks, in order, for the first round of its exchange."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Self

from pbstream.jobs.exchange.options import ExchangeOptions
from pbstream.jobs.exchange.output import RowWriter
from pbstream.jobs.exchange.runs import Run, RunWriter, Spill, numbered, remove_files
from pbstream.steps.keys import LABEL
from pbstream.storage.output import Output
from pbstream.writing.parts import Part
from pbstream.writing.sink import Sink


class Intake:
    """It numbers the records, and holds as many as memory allows. Use it as a context manager.

    Where records only need partitions, one process that holds runs writes the first few partitions
    at once. So a job with few partitions needs no exchange, however large it is.
    """

    def __init__(self, sink: Sink, options: ExchangeOptions) -> None:
        self._sink, self._options, self._records = sink, options, 0
        self._stack = ExitStack()
        spill = self._stack.enter_context(Spill(sink))
        self._runs = RunWriter(spill, options.room, options.most_held, renumbers=False)
        self._direct = None
        if options.holds and not options.reorders:
            self._direct = self._stack.enter_context(RowWriter(sink, is_whole=True))

    def add(self, runs: list[Run]) -> None:
        if runs and not self._records:
            self._refuse_early(runs[0])
        for run in numbered(runs, self._records):
            self._records += run.records
            if not self._direct:
                self._runs.add_run(run)
            elif len(left := self._direct.write_while_few(run.load())):
                self._runs.add(left if len(left) == run.records else left.compacted())
        if self._direct and not self._sink.keeps_work:
            remove_files(run.rows for run in runs)

    def finish(self) -> tuple[list[Run], list[Part]]:
        """The runs for the exchange, and the parts that needed none."""
        with self._stack:
            return self._runs.finish(), self._direct.finish() if self._direct else []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.__exit__(*exception)  # type: ignore[arg-type]

    def _refuse_early(self, run: Run) -> None:
        """A long job that would replace a partition unasked should not learn so only at its end."""
        sink, options = self._sink, self._options
        keeps_all = options.limit is None and not options.keys.is_unique
        if sink.names and keeps_all and not sink.options.overwrite:
            assert isinstance(sink.output, Output)
            labels = run.samples().keys[LABEL].to_pylist()
            sink.output.check_absent({label.decode() for label in labels})
