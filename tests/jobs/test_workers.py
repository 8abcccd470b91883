import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

import pbstream
from pbstream import convert
from pbstream.protos import Example
from tests.jobs.rows import ROWS, id_of, ids
from tests.wire import T


class Stamp:
    setups = 0

    def setup(self):
        self.setups += 1

    def __call__(self, example):
        return pbstream.update(example, {"process": os.getpid(), "setups": self.setups})


def stamps(path):
    table = pbstream.read_table(path, Example, columns=["process", "setups"], schema="infer")
    return set(table["process"].to_pylist()), set(table["setups"].to_pylist())


@pytest.mark.parametrize("name", ["in.tfrecord", "in.pb", "in.tfrecord.zst"])
def test_one_file_is_shared_between_workers(tmp_path, name):
    noise = (pbstream.example({"id": n, "noise": os.urandom(300)}) for n in range(ROWS))
    pbstream.write(tmp_path / name, noise)
    convert(tmp_path / name, tmp_path / "out", Example, map=Stamp(), jobs=2)
    processes, setups = stamps(tmp_path / "out")
    assert len(processes - {os.getpid()}) == 2
    assert setups == {1}
    assert ids(tmp_path / "out") == list(range(ROWS))


@pytest.mark.parametrize("jobs", [None, 2])
def test_small_input_starts_no_workers(rows, tmp_path, jobs):
    pbstream.write(tmp_path / "in", rows[:10])
    convert(tmp_path / "in", tmp_path / "out", Example, map=Stamp(), jobs=jobs)
    assert stamps(tmp_path / "out") == ({os.getpid()}, {1})


def test_lambda_in_a_script_with_no_main_guard(source, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, pbstream\n"
        "from pbstream.protos import Example\n"
        "print('once')\n"
        "name = 'seen'\n"
        "pbstream.convert(*sys.argv[1:], Example, jobs=2,"
        " map=lambda e: pbstream.update(e, {name: 1}))\n"
    )
    command = [sys.executable, tmp_path / "script.py", source, tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("once\n", "")
    assert pbstream.count(tmp_path / "out", Example, where="seen == 1") == ROWS


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (lambda: 1 / 0, "map raised ZeroDivisionError"),
        (lambda: None, "returned None"),
        (lambda: "text", "not str"),
        (lambda: os._exit(7), r"worker died.*EXIT\(7\)"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "worker died.*SIGKILL"),
    ],
)
def test_a_failure_names_its_record_and_leaves_nothing(source, rows, tmp_path, mishap, message):
    with pytest.raises(pbstream.FunctionError, match=message) as caught:
        convert(
            source,
            tmp_path / "out@2",
            Example,
            jobs=2,
            map=lambda e: e if id_of(e) != 4321 else mishap(),
        )
    error = caught.value
    assert (error.path, error.index, error.offset) == (str(source), 4321, len(T(*rows[:4321])))
    assert os.listdir(tmp_path) == []


def test_a_failure_does_not_wait_for_a_stuck_worker(source, tmp_path):
    def stuck_or_failing(example):
        if id_of(example) == 0:
            time.sleep(3600)
        return {}["missing"] if id_of(example) == 10 else example

    with pytest.raises(pbstream.FunctionError, match="record 10,") as caught:
        convert(source, tmp_path / "out", Example, map=stuck_or_failing, jobs=2)
    assert isinstance(caught.value.__cause__, KeyError)
    assert "stuck_or_failing" in caught.value.__notes__[0]


def test_a_function_that_cannot_travel(source, tmp_path):
    lock = threading.Lock()
    with pytest.raises(pbstream.Error, match="jobs=1"):
        convert(source, tmp_path / "out", where=lambda record: not lock.locked(), jobs=2)
    assert (
        convert(source, tmp_path / "out", where=lambda r: not lock.locked(), jobs=1).written == ROWS
    )


@pytest.mark.slow
def test_a_worker_that_loads_a_large_model_is_kept(source, tmp_path):
    class Heavy(Stamp):
        def setup(self):
            super().setup()
            self.model = b"w" * 400_000_000
            time.sleep(1.1)  # process pools look for leaks once a second

    convert(source, tmp_path / "out", Example, map=Heavy(), jobs=2)
    processes, setups = stamps(tmp_path / "out")
    assert (len(processes), setups) == (2, {1})


def test_a_function_may_have_processes_of_its_own(source, tmp_path):
    class Delegating:
        def setup(self):
            child = multiprocessing.Process(target=int)
            child.start()
            child.join()
            self.pool = ProcessPoolExecutor(1)
            self.answer = self.pool.submit(abs, -1).result() + child.exitcode

        def __call__(self, example):
            return pbstream.update(example, {"answer": self.answer})

    convert(source, tmp_path / "out", Example, map=Delegating(), jobs=2)
    assert pbstream.count(tmp_path / "out", Example, where="answer == 1") == ROWS


@pytest.mark.parametrize("options", ["", "columns=['id']", "as_dict=True", "drop='x'"])
def test_a_function_on_messages_loads_no_arrow(tmp_path, options):
    """Each worker would take a fifth of a second longer to start."""
    pbstream.write(tmp_path / "in", [{"id": 1, "x": 2}])
    code = (
        "import sys, pbstream, pbstream.protos as p;"
        f"pbstream.convert('in', 'out', p.Example, map=lambda e: e, {options});"
        "assert not {'numpy', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
