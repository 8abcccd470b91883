import errno
import io
import os
import signal
import subprocess
import sys
from collections import Counter
from itertools import pairwise, permutations
from pathlib import Path

import numpy as np
import pytest

import pbstream
from pbstream import convert
from pbstream.jobs.exchange.rows import Rows
from pbstream.jobs.exchange.runs import Spill
from pbstream.protos import Example
from pbstream.storage.disk import LocalFileSystem
from tests.jobs.reshaping import (
    check,
    expected,
    ids,
    make_rows,
    random_options,
    target_for,
    write_rows,
)

ROWS = make_rows(0, 3000)
# How shuffle=7 begins. People keep seeds, so it must never change.
PINNED = [2505, 2143, 925, 2800]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("rows") / "in@3.tfrecord", ROWS)


@pytest.fixture
def created(monkeypatch):
    """The names of the files that this process makes."""
    names, create = [], LocalFileSystem.create

    def noting(self, path):
        names.append(os.path.basename(path))
        return create(self, path)

    monkeypatch.setattr(LocalFileSystem, "create", noting)
    return names


@pytest.mark.parametrize(
    "seed", [n if n % 5 < 2 else pytest.param(n, marks=pytest.mark.slow) for n in range(24)]
)
def test_results_are_those_of_plain_python(source, tmp_path, seed):
    options = random_options(seed)
    name = ["x@*.tfrecord", "x@2.pb.gz", "x.tfrecord", "x@3.pb", "x.jsonl"][seed % 5]
    for jobs, memory in (1, None), (3, [1, "600kB", "2MB", "1MB"][seed // 6]):
        folder = tmp_path / str(jobs)
        target = target_for(folder, options, name)
        summary = convert(source, target, Example, jobs=jobs, memory=memory, **options)
        check(folder, summary, ROWS, options)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("keys", [["real"], ["small"], ["edge"], ["small", "real"]])
def test_keys_that_every_record_has_as_numbers(tmp_path, keys, descending):
    reals = [0.0, -0.0, -1.5, 2.0**-140, -(2.0**100), float("inf"), float("-inf"), 3.25]
    edges = [-(2**63), 2**63 - 1, 0, -1]
    rows = [
        {"id": n, "real": reals[n * n % 11 % 8], "small": n * 7 % 13 - 6, "edge": edges[n % 7 % 4]}
        for n in range(2000)
    ]
    options = {"sort_by": keys, "descending": descending}
    source = write_rows(tmp_path / "in", rows)
    pbstream.convert(source, tmp_path / "out", Example, memory="200KB", **options)
    assert ids(tmp_path / "out") == expected(rows, options)[0][""]


def test_a_seed_gives_one_order_and_one_file(source, tmp_path):
    convert(source, tmp_path / "whole.pb.zst")
    sources = [source, source, tmp_path / "whole.pb.zst"]
    for number, (each, memory) in enumerate(zip(sources, (None, 1, "1MB"), strict=True)):
        target = tmp_path / str(number) / "x@3.tfrecord.gz"
        convert(each, target, shuffle=7, jobs=number + 1, memory=memory)
    [one, *others] = [[f.read_bytes() for f in sorted((tmp_path / n).iterdir())] for n in "012"]
    assert others == [one, one]
    order = ids(tmp_path / "0")
    assert sorted(order) == list(range(3000))
    assert order[:4] == PINNED
    assert [pbstream.count(path) for path in (tmp_path / "0").iterdir()] == [1000] * 3

    convert(source, tmp_path / "other", shuffle=8, limit=100)
    assert ids(tmp_path / "other") != order[:100]
    for limit in None, 500:
        target = tmp_path / f"parts{limit}" / "{p}.pb"
        convert(source, target, Example, shuffle=7, limit=limit, partition_by={"p": "id % 2"})
        assert ids(target.with_name("1.pb")) == [n for n in order[:limit] if n % 2]


@pytest.mark.parametrize("options", [{}, {"partition_by": {"p": "id % 40"}}])
def test_bounded_compressed_shards_do_not_depend_on_jobs(tmp_path, options):
    write_rows(tmp_path / "in", ({"id": n, "x": b"%d" % n * 500} for n in range(2000)))
    found = []
    for jobs in 1, 4:
        target = target_for(tmp_path / str(jobs), options, "x@*.pb.gz")
        done = convert(tmp_path / "in", target, Example, jobs=jobs, max_bytes="1.5MB", **options)
        found.append([Path(path).read_bytes() for path in done.paths])
    assert found[0] == found[1]


@pytest.mark.kernel
@pytest.mark.parametrize("name", ["in.tfrecord", "in.pb"])
def test_records_of_any_size(tmp_path, name):
    records = [b"", b"\x08\x01", b"", b"\x08\x02" * 20_000, b"\x08\x03" * 20_000] * 6
    pbstream.write(tmp_path / name, records)
    convert(tmp_path / name, tmp_path / "out.tfrecord", shuffle=1, memory=1)
    found = list(pbstream.read(tmp_path / "out.tfrecord"))
    assert found != records
    assert sorted(found) == sorted(records)
    convert(tmp_path / name, tmp_path / "unique.tfrecord", unique_by=True, memory=1)
    assert list(pbstream.read(tmp_path / "unique.tfrecord")) == list(dict.fromkeys(records))


def test_the_shuffle_is_uniform(tmp_path):
    def shuffled(count, seed, **options):
        records, out = io.BytesIO(), io.BytesIO()
        pbstream.write(records, (b"%d" % n for n in range(count)))
        convert(io.BytesIO(records.getvalue()), out, shuffle=seed, jobs=1, **options)
        return tuple(map(int, pbstream.read(io.BytesIO(out.getvalue()))))

    def chi_square(counts):
        return ((np.array(counts) - np.mean(counts)) ** 2 / np.mean(counts)).sum()

    # Each bound is passed by chance about once in a thousand times.
    orders = Counter(shuffled(4, seed) for seed in range(360))
    assert chi_square([orders[order] for order in permutations(range(4))]) < 49.7
    order = np.array(shuffled(40_000, 0, memory="2MB"))
    for first, second in (np.arange(40_000), order), (order[:-1], order[1:]):
        assert 48 < chi_square(np.bincount(first // 4000 * 10 + second // 4000)) < 126
    assert abs(sum(a < b for a, b in pairwise(order)) - 20_000) < 3.3 * (40_000 / 12) ** 0.5


def test_sample(source, tmp_path):
    def sampled(name, **options):
        summary = convert(source, tmp_path / name, Example, sample=0.1, **options)
        assert summary.dropped == 3000 - summary.written
        return ids(tmp_path / name)

    first = sampled("a", seed=1, jobs=1)
    assert 245 < len(first) < 355
    assert first == sorted(sampled("b", seed=1, jobs=3, shuffle=0, memory=1))
    assert sampled("c", seed=1, where="id % 2 == 0") == [n for n in first if n % 2 == 0]
    assert 10 < len(set(first) & set(sampled("d", seed=2))) < 55


def test_equal_messages_are_duplicates_whatever_their_map_order(tmp_path):
    a, b, c = (pbstream.example({name: 1}).SerializeToString()[2:] for name in "abc")
    records = [b"\n%c" % len(entries) + entries for entries in (a + b, a + c, b + a, a + b)]
    pbstream.write(tmp_path / "in", records)
    assert convert(tmp_path / "in", tmp_path / "out", Example, unique_by=True).duplicates == 2
    assert list(pbstream.read(tmp_path / "out")) == records[:2]
    assert convert(tmp_path / "in", tmp_path / "bytes", unique_by=True).duplicates == 1


@pytest.mark.parametrize("memory", [None, 1])
def test_equal_hashes_are_not_equal_keys(source, tmp_path, monkeypatch, memory):
    monkeypatch.setattr("pbstream.steps.keys.words_of", lambda key: np.zeros(len(key), np.uint64))
    options = {"unique_by": ["text"]}
    summary = convert(source, target_for(tmp_path, options), Example, memory=memory, **options)
    check(tmp_path, summary, ROWS, options)


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_keys_are_those_of_the_functions_result_before_select(source, tmp_path, jobs):
    def negate(row):
        return [{"id": row["id"], "rank": -row["id"][0]}] * 2

    options = {"sort_by": "rank", "unique_by": "rank", "select": "id", "rename": {"id": "rank"}}
    convert(source, tmp_path / "out", Example, map=negate, as_dict=True, jobs=jobs, **options)
    found = list(pbstream.read(tmp_path / "out", Example, as_dict=True))
    assert found == [{"rank": [n]} for n in reversed(range(3000))]


@pytest.mark.parametrize("option", ["sort_by", "unique_by", "partition_by"])
def test_a_key_that_fails_is_its_records_fault(tmp_path, option):
    keys = [1, [5, 6], 2, [5, 6], 3]
    source = write_rows(tmp_path / "in", [{"id": n, "k": k} for n, k in enumerate(keys)])
    is_parted = option == "partition_by"
    target = tmp_path / "out" / ("{p}.pb" if is_parted else "x.pb")
    options = {option: {"p": "k"} if is_parted else "k", "drop": "k"}
    with pytest.raises(pbstream.FunctionError, match=rf"in, record 1, offset \d+: {option}: "):
        convert(source, target, Example, **options)
    summary = convert(source, target, Example, dead_letter=tmp_path / "dead", **options)
    assert (summary.written, summary.failed, ids(tmp_path / "out")) == (3, 2, [0, 2, 4])
    letters = list(pbstream.read(tmp_path / "dead", Example, as_dict=True))
    assert [each["payload"][0] for each in letters] == list(pbstream.read(source))[1::2]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("x", {"sort_by": "smal"}, "did you mean small"),
        ("x", {"unique_by": "smal", "map": lambda example: example}, "did you mean small"),
        ("{smal}/x", {"partition_by": "smal"}, "did you mean small"),
        ("x", {"sort_by": "text if id < 2000 else id"}, "a key needs one kind"),
        ("x", {"sort_by": "id", "shuffle": 1}, "not both"),
        ("x", {"sort_by": len}, "takes a key"),
        ("x", {"shuffle": True}, "takes a seed"),
        ("x", {"descending": True}, "goes with sort_by"),
        ("x", {"seed": 3}, "set shuffle=3"),
        ("x", {"sample": 100}, "a chance above 0"),
        ("x", {"shuffle": 1, "memory": "lots"}, "a size such as"),
        ("x", {"partition_by": ["id"]}, r"needs \{id\} in the target"),
        ("{a}/{b}", {"partition_by": {"a": "id"}}, r"nothing fills \{b\}"),
        ("{a}/../x", {"partition_by": {"a": "id"}}, "lead to a file"),
        ("{a}/x", {"partition_by": {"a": "filler"}}, r"record \d+.* over 255 bytes"),
        ("id={id}/x.parquet", {"partition_by": {"id": "id % 2"}}, "other values than that column"),
    ],
)
def test_refusals(source, tmp_path, target, options, message):
    with pytest.raises(pbstream.Error, match=message):
        convert(source, tmp_path / target, Example, jobs=1, **options)
    assert os.listdir(tmp_path) == []


def test_a_key_may_occur_only_in_records_that_are_dropped(tmp_path):
    source = write_rows(tmp_path / "in", [{"id": 0, "k": 1}, {"id": 1}])
    assert convert(source, tmp_path / "out", Example, where="id == 1", sort_by="k").written == 1


@pytest.mark.parametrize("options", [{"shuffle": 0}, {"unique_by": "id", "sort_by": "id"}])
def test_no_records_give_an_empty_output(source, tmp_path, options):
    summary = convert(source, tmp_path / "x@2.pb.gz", Example, where="id < 0", **options)
    assert (len(summary.paths), pbstream.count(tmp_path / "x@2.pb.gz")) == (2, 0)


def test_partitions_never_take_their_own_output_or_delete_a_source(tmp_path):
    write_rows(tmp_path / "all.pb", [{"id": n} for n in range(4)])
    target, options = tmp_path / "{p}.pb", {"partition_by": {"p": "id % 2"}}
    convert(tmp_path / "*", target, Example, **options)
    with pytest.raises(pbstream.Error, match="own earlier output"):
        convert(tmp_path / "*", target, Example, overwrite="touched", **options)
    with pytest.raises(pbstream.Error, match=r"would delete .*all\.pb"):
        convert(tmp_path / "*", target, Example, overwrite="all", **options)
    assert ids(tmp_path) == [0, 2, 1, 3, 0, 1, 2, 3]


def test_what_fits_in_memory_is_written_once(source, tmp_path, created):
    convert(source, tmp_path / "a@4.pb", Example, unique_by="text", sort_by="large")
    convert(source, tmp_path / "b@*.pb", shuffle=0, max_records=1000)
    convert(source, tmp_path / "{p}.pb", Example, partition_by={"p": "id % 50"})
    kinds = Counter("journal" if name.endswith(".new") else name.split("-")[0] for name in created)
    assert kinds == {"part": 4 + 3 + 50, "journal": 3}


def test_few_partitions_need_no_exchange(source, tmp_path, monkeypatch):
    monkeypatch.setattr("pbstream.jobs.exchange.rounds.Round.pieces", None)
    summary = convert(source, tmp_path / "{p}.pb", Example, partition_by={"p": "id % 3"}, memory=1)
    assert summary.partitions == dict.fromkeys("012", 1000)


@pytest.mark.parametrize("at", [1, 5, 12])
def test_a_full_disk_keeps_the_old_output(source, tmp_path, monkeypatch, at):
    write_rows(tmp_path / "out", [{"id": -1}])
    chunks, calls = Rows.chunks, []

    def filling(rows):
        calls.append(any(rows.lengths))  # samples have no payloads
        yield from chunks(rows)
        if sum(calls) >= at * 4:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Rows, "chunks", filling)
    with pytest.raises(OSError, match="No space"):
        convert(source, tmp_path / "out", shuffle=0, memory=1, overwrite=True)
    assert (os.listdir(tmp_path), ids(tmp_path / "out")) == (["out"], [-1])


KILLED = """
import os, sys, pbstream
from pbstream.jobs.exchange.rounds import Round
Round.ordered = lambda *_: os.kill(os.getpid(), 9)
pbstream.convert(*sys.argv[1:3], shuffle=7, memory=1, overwrite=True, resume=sys.argv[3] == "True")
"""


@pytest.mark.parametrize("resume", [False, True])
def test_a_kill_while_spilling(source, tmp_path, resume):
    target = write_rows(tmp_path / "out", [{"id": -1}])
    done = subprocess.run([sys.executable, "-c", KILLED, source, target, str(resume)])
    assert (done.returncode, ids(target)) == (-signal.SIGKILL, [-1])
    assert list(tmp_path.glob(".*/spill-*"))
    summary = convert(source, target, shuffle=7, overwrite=True, resume=resume)
    assert (bool(summary.reused), os.listdir(tmp_path)) == (resume, ["out"])
    assert (ids(target)[:4], summary.written) == (PINNED, 3000)


def test_resuming_keeps_keys_and_counts(source, tmp_path, monkeypatch):
    options = {"unique_by": ["text"], "partition_by": {"p": "small"}}
    target = target_for(tmp_path, options)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("pbstream.jobs.exchange.rounds.Round.ordered", None)
        convert(source, target, Example, resume=True, **options)
    min(tmp_path.glob(".*/run-*")).write_bytes(b"cut short")
    tasks = len(list(tmp_path.glob(".*/run-*")))
    summary = convert(source, target, Example, resume=True, **options)
    assert summary.reused == tasks - 1 > 0
    check(tmp_path, summary, ROWS, options)


def test_progress_goes_through_every_phase(source, tmp_path):
    calls = []
    convert(source, tmp_path / "out", shuffle=0, memory="1MB", progress=lambda *c: calls.append(c))
    [total] = {total for _, total in calls}
    done = [done for done, _ in calls]
    assert done == sorted(done)
    assert {3 * each // total for each in done} == {0, 1, 2, 3}


BOUNDED = """
import resource, sys, pbstream
from pbstream.protos import Example
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
options = eval(sys.argv[3])
def peak(source, target):
    pbstream.convert(source, target, Example, memory="16MB", jobs=2, **options)
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))
before = peak(sys.argv[1] + "/small", sys.argv[2].replace("OUT", "small"))
print(peak(sys.argv[1] + "/large", sys.argv[2]) - before)
"""


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    for name, count in ("small", 50), ("large", 40_000):
        write_rows(
            folder / name, ({"id": n, "k": n % 100 == 0, "x": bytes(4000)} for n in range(count))
        )
    yield folder
    (folder / "large").unlink()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "written"),
    [
        ({"shuffle": 0}, 40_000),
        ({"sort_by": "k"}, 40_000),
        ({"unique_by": "id if k == 1 else 0"}, 400),
        ({"partition_by": {"p": "id % 5000"}}, 40_000),
    ],
)
def test_ten_times_memory_stays_within_it(large, tmp_path, options, written):
    target = target_for(tmp_path / "OUT", options, "x.tfrecord")
    command = [sys.executable, "-c", BOUNDED, large, target, repr(options)]
    growth = int(subprocess.check_output(command))
    assert growth < 16e6 + 48e6  # the blocks in hand, and what the allocators keep
    assert pbstream.count(tmp_path / "OUT") == written
    LocalFileSystem().remove(str(tmp_path / "OUT"))


@pytest.mark.parametrize(("memory", "passes"), [("36MB", 2), ("16MB", 3)])
def test_a_large_shuffle_spills_a_few_times_in_large_pieces(
    large, tmp_path, monkeypatch, memory, passes
):
    sizes, add = [], Spill.add

    def noting(self, rows):
        sizes.append(rows.size if rows else 0)
        return add(self, rows)

    monkeypatch.setattr(Spill, "add", noting)
    convert(large / "large", tmp_path / "out", shuffle=0, memory=memory, jobs=2)
    assert round(sum(sizes) / (large / "large").stat().st_size) == passes
    assert sum(sizes) / len(sizes) > 64 << 10
    (tmp_path / "out").unlink()
