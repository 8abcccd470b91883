"""All of `convert` on an engine that is a few lines long, as docs/architecture.md describes it."""

import pickle
from collections import defaultdict
from pathlib import Path

import pytest

import pbstream
from pbstream.jobs.plan import JobPlan
from pbstream.jobs.stages import StagedJob
from pbstream.protos import Example


def sent(value):
    return pickle.loads(pickle.dumps(value))


def run_in_stages(source, target, **options):
    """Every group runs twice on a new worker, and its items come in reverse."""
    plan = JobPlan(target, Example, options, run="run")
    job = StagedJob(plan.pack(), pickle.dumps("raise"), 4)
    items = job.begin(source, 2000, len)
    for stage in job.stages(plan):
        groups = defaultdict(list)
        for item in reversed(items):
            groups[stage.key(item)].append(item)
        for _ in range(2):
            items = [
                result
                for key, group in groups.items()
                for result in sent(job).run(sent(stage), key, iter(sent(group)))
            ]
    *shards, result = items
    if shards:
        plan.sink.commit(map(plan.sink.build, shards))
    plan.close(failed=not shards)
    return result


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = (pbstream.example({"id": n, "key": n % 70}) for n in range(600))
    pbstream.write("in@3.tfrecord", records)
    return "in@3.tfrecord"


@pytest.mark.parametrize(
    "options",
    [{"where": "id % 3 > 0", "limit": 250}, {"unique_by": "key", "shuffle": 1}, {"sort_by": "key"}],
    ids=lambda options: "-".join(options),
)
def test_the_stages_give_what_convert_gives(source, options):
    summary = run_in_stages(source, "staged@2.tfrecord", **options)
    expected = pbstream.convert(source, "local@2.tfrecord", Example, **options)
    assert list(pbstream.read("staged@2.tfrecord")) == list(pbstream.read("local@2.tfrecord"))
    assert summary.written == expected.written > 0


def test_the_first_fault_comes_out_as_an_item_and_nothing_is_left(source):
    damaged = Path("in-00001-of-00003.tfrecord")
    damaged.write_bytes(damaged.read_bytes()[:-1])
    before = set(Path().iterdir())
    error = run_in_stages(source, "staged.tfrecord", sort_by="key")
    assert isinstance(error, pbstream.TruncatedError) and error.path == damaged.name
    assert set(Path().iterdir()) == before
