"""How to cut a job up and share it out on this machine. None of it changes the records written."""

from __future__ import annotations

from functools import partial

from pbstream.core.threads import core_count
from pbstream.jobs.plan import JobPlan
from pbstream.jobs.planning import SMALLEST_SPLIT, Feeding, split_size
from pbstream.storage.inputs import Input

# From this much input on, processes repay their start.
WORTH_PROCESSES = 12 << 20
# Opening a file takes as long as this many of its bytes do, and holds the GIL for most of it.
FILE_COST = 4 << 10
# Batches end where tasks do, so `map_batches` gets one plan, however many workers there are.
WORKERS_FOR_BATCHES = 8
# An input too small for this many splits is shared out by records, as a function may be slow.
LEAST_TASKS = 32
FEWEST_RECORDS = 4


class Tuning:
    """The choices for one run.

    Attributes:
        workers: How many work at once.
        is_eager: Whether to start them at once. If not, the first tasks run in this thread.
        size, feeding: For `JobPlan.tasks`.
    """

    def __init__(self, plan: JobPlan, inputs: list[Input], jobs: int | None) -> None:
        steps, processes = plan.scan.steps, plan.learnt.holds_gil
        self.workers, total = jobs or core_count(), sum(input.size or 0 for input in inputs)
        planned = self.workers if steps.map_batches is None else WORKERS_FOR_BATCHES
        is_bounded = plan.sink.options.max_records or plan.sink.options.max_bytes
        are_shards = plan.sink.count is None and not (plan.exchange or is_bounded)
        self.size = split_size(total, workers=planned, parts_are_shards=are_shards)
        # A file that cannot be split is better shared out, unless reading it is all the work.
        is_light = not (plan.writes or processes)
        above = total * 5 // (4 * planned) if is_light else total // max(8, planned)
        is_prompt = plan.scan.policy.limit is not None and steps.map_batches is None
        self.feeding = Feeding(above, None, is_prompt, fetches=True)

        calls_each = callable(steps.where) or steps.map is not None
        is_small = 0 < total < LEAST_TASKS * SMALLEST_SPLIT
        # The task in which a limit is reached is done twice, unless it is the first.
        if (calls_each or steps.batch_size) and is_small and plan.scan.policy.limit is None:
            self.size = total // LEAST_TASKS + 1
            self.feeding = self.feeding._replace(records=partial(_records_next, steps.batch_size))

        opening = FILE_COST * sum(input.is_local for input in inputs)
        if not processes and jobs is None and 0 < total < 4 * opening:
            self.workers = 1  # threads would only pass the GIL round
        worth = WORTH_PROCESSES - opening if processes and jobs is None else SMALLEST_SPLIT
        is_large = total > worth or not (processes or total)
        self.is_eager = is_large and plan.scan.policy.limit is None


def _records_next(batch_size: int | None, given: int) -> int:
    """Tasks grow with the records so far, so that there are few and none is most of the work."""
    unit = batch_size or FEWEST_RECORDS
    return unit * max(1, given // 8 // unit)
