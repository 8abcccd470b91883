import os
import subprocess
import sys
import threading

import pytest

import pbstream
from pbstream.core.threads import ahead, ordered_map


def numbers_then_fault():
    yield from range(50)
    raise OSError("gone")


@pytest.mark.parametrize("relay", [ahead, lambda items: ordered_map(abs, items, 3)])
def test_items_before_a_fault_come_first(relay):
    taken = []
    with pytest.raises(OSError, match="gone"):
        taken.extend(relay(numbers_then_fault()))
    assert taken == list(range(50))


def test_the_caller_is_one_of_the_threads():
    together = threading.Barrier(3, timeout=10)

    def work(number):
        if number:  # the first call runs alone
            together.wait()
        return number, threading.get_ident()

    numbers, threads = zip(*ordered_map(work, range(4), 3), strict=True)
    assert numbers == (0, 1, 2, 3) and threading.get_ident() in threads[1:]


def test_a_call_is_begun_for_each_result_that_is_taken():
    """Else the threads would stand idle while the caller used the results that had piled up."""
    may_end, has_ended, events = threading.Event(), threading.Event(), []

    def work(number):
        assert number != 1 or may_end.wait(10)
        if number == 4:
            has_ended.set()
        return number

    def numbers():
        for number in range(12):
            if number == 5:
                may_end.set()
                assert has_ended.wait(10)
            events.append("begun")
            yield number

    for _ in ordered_map(work, numbers(), 2):
        events.append("taken")
    assert events[6:20] == ["begun", "taken"] * 7


def test_a_failure_in_the_callers_thread_waits_for_its_turn():
    has_begun, has_failed, taken = threading.Event(), threading.Event(), []

    def work(number):
        if number == 1:
            has_begun.set()
            assert has_failed.wait(10)
        if number == 2:
            has_failed.set()
            raise OSError("gone")
        return number

    def numbers():
        yield from (0, 1)
        assert has_begun.wait(10)
        yield 2

    with pytest.raises(OSError, match="gone"):
        taken.extend(ordered_map(work, numbers(), 2))
    assert taken == [0, 1]


@pytest.mark.parametrize(
    "later", ["atexit.register(work)", "threading.Thread(target=work).start()"]
)
@pytest.mark.parametrize(
    "work",
    [
        "write('b.gz', read('a.gz'))",
        "convert('a.gz', 'b.gz')",
        "convert('a.gz', 'b.gz', map=bytes, jobs=2)",
    ],
)
def test_work_after_the_main_thread_has_ended(tmp_path, later, work):
    pbstream.write(tmp_path / "a.gz", (os.urandom(100) * 10 for _ in range(9000)))
    script = "import atexit, threading\nfrom pbstream import convert, read, write\n"
    script += f"work = lambda: {work}\n{later}"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert list(pbstream.read(tmp_path / "b.gz")) == list(pbstream.read(tmp_path / "a.gz"))
