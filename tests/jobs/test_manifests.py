"""Small inputs whose function is slow, or makes them large, as when it loads listed files."""

import os
import time
import tracemalloc

import pbstream
from pbstream.protos import Example


def manifest(path, count):
    pbstream.write(path, (pbstream.example({"id": n}) for n in range(count)))
    return path


def test_memory_does_not_grow_with_what_the_function_loads(tmp_path):
    source = manifest(tmp_path / "in", 3000)
    tracemalloc.start()
    summary = pbstream.convert(source, tmp_path / "out@*", map=lambda _: bytes(50_000), jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary.written == 3000
    assert peak < 20 << 20


def test_a_slow_function_on_a_small_input_reaches_every_worker(tmp_path):
    seen = tmp_path / "seen"
    seen.mkdir()

    def load(example):
        """Slow until two workers have been at it, so that the test waits no longer than it must."""
        (seen / str(os.getpid())).touch()
        time.sleep(0.05 * (len(os.listdir(seen)) < 3))
        return pbstream.update(example, {"pid": os.getpid()})

    pbstream.convert(manifest(tmp_path / "in", 600), tmp_path / "out", Example, map=load, jobs=2)
    rows = pbstream.read_table(tmp_path / "out", Example, schema="infer")
    assert rows["id"].to_pylist() == list(range(600))
    assert len(set(rows["pid"].to_pylist()) - {os.getpid()}) == 2
