"""The rounds of a job's exchange, on this machine's threads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice

from pbstream.core.progress import Meter
from pbstream.core.threads import ordered_map
from pbstream.jobs.exchange.output import RowWriter
from pbstream.jobs.exchange.rounds import Deal, Piece, Round, SpilledPieces
from pbstream.jobs.exchange.rows import Rows
from pbstream.jobs.exchange.runs import Run, Spill, remove_files
from pbstream.jobs.plan import JobPlan
from pbstream.jobs.tally import Tally
from pbstream.writing.sink import Sink

# Smaller buckets are sorted within the cache, and leave the writer less to wait for at the start.
BUCKET_SIZE = 8 << 20
LEAST_DEAL, LARGEST_DEAL = 1 << 20, 128 << 20
# Buckets grow to keep pieces this large, or their count would grow with the square of the input.
USUAL_PIECE = 512 << 10


def exchange(plan: JobPlan, runs: list[Run], tally: Tally, meter: Meter) -> None:
    """Write the runs in the job's order, as parts of `tally`. It empties `runs`, to free them."""
    assert plan.exchange is not None
    rounds, threads = plan.rounds, plan.exchange.threads
    for round in rounds:
        records, size = sum(run.records for run in runs), sum(run.size for run in runs)
        meter.begin(round.order.phase, size)
        is_first = round is rounds[0]
        is_last = round is rounds[-1]
        if size > 4 * plan.exchange.most_held:  # memory then does more good as larger pieces
            _spill(runs, plan.sink)
            round = round._replace(room=2 * round.room)
        # Those of the tasks are kept for a run that resumes.
        dealt = _dealt(round, runs, threads, meter, frees=not (is_first and plan.resumes))
        buckets = zip(*dealt, strict=True)
        meter.begin("writing" if is_last else round.order.phase, records)
        if is_last:
            wanted = min(records, round.order.limit or records)
            with RowWriter(plan.sink, is_whole=True, records=wanted, size=size) as writer:
                left = _write(round, buckets, writer, threads, meter)
                tally.parts += writer.finish()
        else:
            with closing(ordered_map(round.held_runs, buckets, threads)) as results:
                for result in results:
                    runs += result
                    meter.advance(sum(run.records for run in result))
            runs[:], left = round.for_next(runs), sum(run.records for run in runs)
        tally.count_round(round.order, records, left)
        remove_files(each.file for each in dealt if isinstance(each, SpilledPieces))
        del dealt, buckets


def _spill(runs: list[Run], sink: Sink) -> None:
    with Spill(sink) as spill:
        for at, run in enumerate(runs):
            if isinstance(run.rows, Rows):
                runs[at] = run._replace(rows=spill.add(run.rows))


def _dealt(
    round: Round, runs: list[Run], threads: int, meter: Meter, *, frees: bool
) -> list[Sequence[Piece]]:
    size = sum(run.size for run in runs)
    deal_size = min(max(size // (2 * threads), LEAST_DEAL), LARGEST_DEAL, round.room)
    deals = round.deals(runs, deal_size, max(BUCKET_SIZE, size * USUAL_PIECE // deal_size))
    spilled = [run.rows for run in runs if frees and not run.is_held]
    runs.clear()

    def deal(deal: Deal) -> tuple[int, Sequence[Piece]]:
        size, pieces = deal.size, round.stored_pieces(deal)
        deal.runs.clear()
        return size, pieces

    dealt = []
    with closing(ordered_map(deal, deals, threads)) as results:
        for size, pieces in results:
            dealt.append(pieces)
            meter.advance(size)
    remove_files(spilled)
    return dealt


def _write(
    round: Round, buckets: Iterator[Sequence[Piece]], writer: RowWriter, threads: int, meter: Meter
) -> int:
    """Threads sort ahead, and this one writes, so that the bytes depend on the records alone."""

    def begun(pieces: Sequence[Piece]) -> Iterator[Rows]:
        rows = map(Rows.compacted, round.ordered(pieces))
        return chain(list(islice(rows, 1)), rows)

    written = 0
    with closing(ordered_map(begun, buckets, threads)) as results:
        for rows in chain.from_iterable(results):
            writer.write(rows)
            written += len(rows)
            meter.advance(len(rows))
    return written
