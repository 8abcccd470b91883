"""Jobs that are stopped from outside. Run as a script, so that children fork from a small process.

    python -m tests.damage.crashing SCENARIO FOLDER

Each scenario checks its own outcomes, and prints how often it saw each.
"""

import errno
import itertools
import json
import os
import random
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from functools import partial

import pbstream

OLD = [b"old %d" % number for number in range(50)]
NEW = [random.Random(number).randbytes(1000) for number in range(200)]

# The old output, the new one, and a source that stands for either.
REPLACEMENTS = [
    ("out/data.gz", "out/data.gz", "out/data.gz"),
    ("out/data@3", "out/data@3", "out/data@*"),
    ("out/data@4.zst", "out/data@2.zst", "out/data@*.zst"),
    (None, "out/data@3", "out/data@*"),
]
JOBS = {
    "write": lambda target: pbstream.write(target, NEW, overwrite=True),
    "convert": lambda target: pbstream.convert("source", target, overwrite=True, jobs=2),
}
CASES = list(itertools.product(JOBS.values(), REPLACEMENTS))
STEPS = ("replace", "unlink", "rmdir", "mkdir", "fsync")


def start(function, *arguments):
    """Run a function in a child, whose status is 3 after an `OSError` and 4 after Ctrl-C."""
    if child := os.fork():
        return child
    status = 0
    try:
        function(*arguments)
    except OSError as error:
        is_out_of_room = error.errno in (errno.ENOSPC, errno.EFBIG)
        status = 5 if is_out_of_room and not error.filename else 3  # it must say where
    except KeyboardInterrupt:
        status = 4
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        os._exit(status)


def wait(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def prepare(old):
    for name in os.listdir("out"):
        os.unlink(f"out/{name}")
    if old:
        pbstream.write(old, OLD)


def seen_through(source):
    try:
        records = list(pbstream.read(source))
    except pbstream.NoMatchError as error:
        assert "missing" not in str(error), error
        return "nothing"
    except pbstream.Error as error:
        assert "interrupted" in str(error), error
        return "refused"
    assert records in (OLD, NEW), f"{source} gave {len(records)} records"
    return "old" if records == OLD else "new"


def check(old, target, source, *, tidy=False):
    """One output is whole; none is mixed; the next run completes the commit and cleans up."""
    state = seen_through(source)
    assert state in ("old" if old else "nothing", "new", "refused"), state
    assert seen_through("out") == seen_through("out/data*") == state
    if tidy and state in ("old", "nothing"):
        assert not [name for name in os.listdir("out") if name.startswith(".")]
    with suppress(ZeroDivisionError), pbstream.Writer(target, overwrite=True):
        raise ZeroDivisionError
    assert seen_through(source) == ("new" if state == "refused" else state)
    assert not [name for name in os.listdir("out") if name.startswith(".")]
    return state


def kills():
    rng, durations = random.Random(0), []
    for job, (old, target, _) in CASES:
        prepare(old)
        began = time.monotonic()
        assert wait(start(job, target)) == 0
        durations.append(time.monotonic() - began)
    killed = 0
    while killed < 200:
        number = rng.randrange(len(CASES))
        job, (old, target, source) = CASES[number]
        prepare(old)
        child = start(job, target)
        time.sleep(rng.random() * durations[number])
        os.kill(child, signal.SIGKILL)
        status = wait(child)
        assert status in (0, -signal.SIGKILL)
        durations[number] *= 1.05 if status else 0.8  # so that kills reach to the job's very end
        state = check(old, target, source)
        if status:
            killed += 1
            yield state


def failing_at(step, failure, job, target):
    calls = itertools.count()

    def failing(real):
        def call(*arguments, **options):
            if next(calls) == step:
                failure()
            return real(*arguments, **options)

        return call

    for name in STEPS:
        setattr(os, name, failing(getattr(os, name)))
    job(target)
    if next(calls) > step:
        raise OSError("the failure did no harm, but there are more steps to try")


def at_each_step(failure, expected_status):
    os.fsync = lambda descriptor: None  # still a step, but only a power cut needs the wait
    # `convert` commits by the same code as `write`, so one file and one set will do for it.
    for job, (old, target, source) in CASES[:6]:
        for step in itertools.count():
            prepare(old)
            status = wait(start(failing_at, step, failure, job, target))
            state = check(old, target, source)
            if not status:
                assert state == "new"
                break
            assert status == expected_status
            yield state


def kill_at_each_step():
    return at_each_step(lambda: os.kill(os.getpid(), signal.SIGKILL), -signal.SIGKILL)


def interrupt_at_each_step():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return at_each_step(lambda: os.kill(os.getpid(), signal.SIGINT), 4)


def error_at_each_step():
    def fail():
        raise OSError(errno.EIO, "the disk failed")

    return at_each_step(fail, 3)


def with_size_limit(size, function, *arguments):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    function(*arguments)


def file_size_limit():
    for (job, (old, target, source)), size in itertools.product(CASES, (0, 5000, 50_000)):
        prepare(old)
        assert wait(start(with_size_limit, size, job, target)) == 3
        yield check(old, target, source, tidy=True)
    for name in "log", "log.gz":
        pbstream.write(name, OLD)
        append = partial(pbstream.write, name, NEW, append=True)
        assert wait(start(with_size_limit, 9000, append)) == 3
        yield seen_through(name)


def full_disk():
    """`out` must be a file system of 2 MiB. All but some KiB of it are filled first."""
    for (job, (old, target, source)), free in itertools.product(
        CASES, (60, 150, 250, 350, 450, 1000)
    ):
        prepare(old)
        with open("out/_SUCCESS", "wb") as filler:
            filler.write(bytes((2000 - free) << 10))
        status = wait(start(job, target))
        state = check(old, target, source, tidy=True)
        assert (status, state == "new") in ((0, True), (3, False))
        yield state


if __name__ == "__main__":
    scenario, folder = sys.argv[1:]
    os.chdir(folder)
    os.makedirs("out", exist_ok=True)
    pbstream.write("source", NEW)
    for name in "warm.gz", "warm.zst":  # so that children have nothing to import
        pbstream.convert("source", name, jobs=2)
    print(json.dumps(Counter(globals()[scenario]())))
