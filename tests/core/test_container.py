import os
import time

import pytest

import pbstream
from pbstream.core import container
from pbstream.core.threads import core_count

GIB = 1 << 30
NO_LIMIT = 9223372036854771712
VERSION_1 = "5:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n2:cpuset:/\n0::/"


@pytest.fixture
def limit(tmp_path_factory, monkeypatch):
    """Stand on a host of 64 cores, in control groups that have these files."""

    def forget():
        container.cpu_quota.cache_clear()
        container.memory_limit.cache_clear()

    def limit(membership, files):
        for name, text in {"membership": membership, **files}.items():
            if text is not None:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(f"{text}\n")
        forget()

    root = tmp_path_factory.mktemp("groups")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(container, "MEMBERSHIP", str(root / "membership"))
    monkeypatch.setattr(container, "GROUPS", str(root))
    yield limit
    forget()


def version_1(folder, quota, memory):
    return {
        f"cpu/{folder}/cpu.cfs_quota_us": quota,
        f"cpu/{folder}/cpu.cfs_period_us": 100_000,
        f"memory/{folder}/memory.limit_in_bytes": memory,
    }


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, 64),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "125000 50000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/", {"cpu.max": "1600000 100000", "memory.max": GIB}, 4),
        ("0::/", {"memory.max": GIB // 10}, 1),
        ("0::/pod/a:b", {"pod/cpu.max": "300000 100000", "pod/a:b/cpu.max": "800000 100000"}, 3),
        ("0::/pod/a", {"pod/memory.max": "max", "pod/a/memory.max": 2 * GIB}, 8),
        ("0::/pod/a", {"pod/b/cpu.max": "100000 100000"}, 64),
        (VERSION_1, version_1("docker/a", -1, NO_LIMIT), 64),
        (VERSION_1, version_1("docker/a", 200_000, NO_LIMIT), 2),
        (VERSION_1, version_1(".", 200_000, NO_LIMIT), 2),
        (VERSION_1, version_1(".", -1, GIB), 4),
    ],
)
def test_the_tightest_limit_sets_the_count(limit, membership, files, expected):
    limit(membership, files)
    assert core_count() == expected


def test_a_job_starts_no_more_processes_than_its_quota(limit, tmp_path):
    limit("0::/", {"cpu.max": "200000 100000"})
    pbstream.write(tmp_path / "in.tfrecord", (bytes(100_000) for _ in range(400)))

    def process_id(record):
        time.sleep(0.003)
        return b"%d" % os.getpid()

    pbstream.convert(tmp_path / "in.tfrecord", tmp_path / "out.tfrecord", map=process_id)
    workers = set(map(int, pbstream.read(tmp_path / "out.tfrecord"))) - {os.getpid()}
    assert 1 <= len(workers) <= 2
