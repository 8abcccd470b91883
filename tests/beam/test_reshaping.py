import pytest

import pbstream
from pbstream.beam import Convert, run_convert
from pbstream.protos import Example
from tests.beam.support import IN_PROCESS, TWICE, TWO_PROCESSES, pipeline
from tests.jobs.reshaping import (
    check,
    expected,
    ids,
    make_rows,
    random_options,
    target_for,
    write_rows,
)

ROWS = make_rows(1, 3000)
EVERY_ROUND = {
    "unique_by": ["text"],
    "sort_by": ["real", "small"],
    "descending": True,
    "limit": 900,
    "partition_by": {"p": "many"},
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return str(write_rows(tmp_path_factory.mktemp("rows") / "in@3.tfrecord", ROWS))


def convert_on(arguments, source, folder, options):
    target = target_for(folder, options)
    sizes = {"memory": "2MB", "split_size": 100_000}
    check(
        folder, run_convert(source, target, Example, arguments, **sizes, **options), ROWS, options
    )


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (0, 2, 3, 6))]
)
def test_results_are_those_of_plain_python(source, tmp_path, seed):
    convert_on(TWICE if seed == 2 else IN_PROCESS, source, tmp_path, random_options(seed))


@pytest.mark.slow
def test_every_round_on_two_processes(source, tmp_path):
    convert_on(TWO_PROCESSES, source, tmp_path, EVERY_ROUND)


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["Prism", "Flink", "Spark"])
def test_on_real_runners(source, tmp_path, runner_named, worker_threads, runner):
    parted, shuffled = tmp_path / "parted", tmp_path / "shuffled@*.pb"
    with pipeline([*runner_named(runner), *worker_threads]) as p:
        sizes = {"memory": "2MB", "split_size": 100_000}
        target = target_for(parted, EVERY_ROUND)
        _ = p | "Parted" >> Convert(source, target, Example, **sizes, **EVERY_ROUND)
        _ = p | "Shuffled" >> Convert(source, shuffled, shuffle=5, **sizes)
    assert {each.name[2:]: ids(each) for each in parted.iterdir()} == expected(ROWS, EVERY_ROUND)[0]
    pbstream.convert(source, tmp_path / "here.pb", shuffle=5)
    assert ids(shuffled) == ids(tmp_path / "here.pb")


def test_seeds_give_what_they_give_on_one_machine(source, tmp_path):
    options = {"shuffle": 5, "sample": 0.5, "seed": 2, "select": ["id"]}
    with pipeline() as p:
        _ = p | Convert(source, tmp_path / "beam@2.parquet", Example, memory=1, **options)
    pbstream.convert(source, tmp_path / "here.pb", Example, **options)
    assert ids(tmp_path / "beam@2.parquet") == ids(tmp_path / "here.pb")


def test_dead_letters_are_committed_with_the_partitions(tmp_path):
    source = write_rows(tmp_path / "in", [{"id": n, "k": [n] * (1 + n % 2)} for n in range(5)])
    options = {"partition_by": ["k"], "dead_letter": tmp_path / "dead"}
    summary = run_convert(source, tmp_path / "out/{k}.pb", Example, IN_PROCESS, **options)
    assert (summary.failed, summary.partitions) == (2, dict.fromkeys("024", 1))
    assert (ids(tmp_path / "out"), pbstream.count(tmp_path / "dead")) == ([0, 2, 4], 2)


def test_a_refusal_in_a_round_leaves_nothing(source, tmp_path):
    key = "text if id < 1000 else id"
    with pytest.raises(pbstream.Error, match="a key needs one kind"):
        run_convert(source, tmp_path / "x", Example, IN_PROCESS, sort_by=key, split_size=100_000)
    assert not list(tmp_path.iterdir())
