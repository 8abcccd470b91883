"""A whole job on this machine, from sources to commit."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from pbstream.core.checks import check_count
from pbstream.core.progress import Meter
from pbstream.core.summary import Summary
from pbstream.jobs.ledger import Ledger
from pbstream.jobs.plan import JobPlan
from pbstream.local.tuning import Tuning
from pbstream.local.workers import Workers, run
from pbstream.reading.sources import Source


def run_locally(source: Source, plan: JobPlan, options: Mapping[str, Any]) -> Summary:
    """`options` are those that the plan was made with."""
    check_count("jobs", options.get("jobs"), 1)
    plan.check(finds_type=True)  # a bad option fails before anything is touched
    try:
        summary = _run(source, plan, options)
    except BaseException:
        plan.close(failed=True)
        raise
    plan.close(failed=False)
    return summary


def _run(source: Source, plan: JobPlan, options: Mapping[str, Any]) -> Summary:
    faults = plan.faults(options.get("on_error", "raise"))
    inputs, learnt = plan.begin(source, has_workers=True)
    plan = plan.knowing(learnt)
    tuning = Tuning(plan, inputs, options.get("jobs"))
    plan.run_in_one_process(tuning.workers)
    phases, sizes = 1 + 2 * len(plan.rounds), [input.size for input in inputs]
    with ExitStack() as stack:
        meter = stack.enter_context(Meter(options.get("progress", False), sizes, phases))
        ledger = stack.enter_context(Ledger(plan, faults.report, gathers=True))
        tasks = stack.enter_context(closing(plan.tasks(inputs, tuning.size, tuning.feeding)))
        workers = stack.enter_context(Workers(plan, tuning.workers, eager=tuning.is_eager))
        for task in run(tasks, workers, ledger):
            meter.advance(task.size)
        workers.stop()
        tally, runs = ledger.settle(inputs)
        if plan.exchange:
            from pbstream.local.exchanging import exchange

            exchange(plan, runs, tally, meter)
        staged = plan.sink.build_all(tally.lay_out(plan.sink), tuning.workers)
    return replace(tally.summary, paths=plan.sink.commit(staged))
