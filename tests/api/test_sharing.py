"""Readers and writers that threads or forked processes share."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pbstream
from pbstream.protos import Example

RECORDS = [
    pbstream.example({"id": n, "pad": bytes(200)}).SerializeToString() for n in range(20_000)
]
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def refusal_in_a_fork(action):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            action()
        except pbstream.Error as error:
            os.write(writing, str(error).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading) as pipe:
        return pipe.read()


@pytest.mark.parametrize("name", ["out", "out.gz", "out@3"])
def test_a_writer_is_refused_in_a_child_and_goes_on_in_the_parent(tmp_path, name):
    with pbstream.Writer(tmp_path / name) as writer:
        writer.write_all(RECORDS[:5000])
        for action in (lambda: writer.write(b"lost"), writer.close):
            assert "after a fork" in refusal_in_a_fork(action)
        writer.write_all(RECORDS[5000:])
    assert list(pbstream.read(tmp_path / name)) == RECORDS


@pytest.mark.parametrize("name", ["out", "out.gz"])
def test_threads_share_a_writer(tmp_path, name):
    with pbstream.Writer(tmp_path / name) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.write_all, [RECORDS[n::4] for n in range(4)]))
    assert sorted(pbstream.read(tmp_path / name)) == sorted(RECORDS)


@pytest.mark.parametrize("front", [pbstream.read, pbstream.read_batches])
def test_a_second_thread_in_a_reader_is_refused_and_costs_no_record(tmp_path, front):
    pbstream.write(tmp_path / "in", RECORDS)
    inside, go_on = threading.Event(), threading.Event()

    def pause(done, total):
        inside.set()
        go_on.wait()

    reader = front(tmp_path / "in", Example, progress=pause)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(next, reader)
        inside.wait()
        with pytest.raises(pbstream.Error, match="two threads"):
            next(reader)
        go_on.set()
    items = [first.result(), *reader]
    assert (len(items) if front is pbstream.read else sum(map(len, items))) == len(RECORDS)


@pytest.mark.parametrize("front", [pbstream.read, pbstream.read_batches])
@pytest.mark.parametrize("name", ["in", "in.gz"])
def test_a_reader_cannot_go_on_in_a_child(tmp_path, front, name):
    pbstream.write(tmp_path / name, RECORDS * 3)
    with front(tmp_path / name, Example) as reader:
        next(reader)
        assert "after a fork" in refusal_in_a_fork(lambda: list(reader))
