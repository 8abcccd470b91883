"""Worker processes, and each name that they use which loky or Python does not document."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pbstream
from pbstream.protos import Example

PRELUDE = "import signal\nfrom pbstream.local.processes import Process\n"


def output_of(script):
    """In a new interpreter, where no resource tracker runs yet."""
    Path("script.py").write_text(PRELUDE + script)
    with subprocess.Popen(
        [sys.executable, "script.py"], stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as child:
        try:
            printed, _ = child.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            raise
    assert child.returncode == 0
    return printed


def test_a_job_with_a_lambda():
    pbstream.write("in.tfrecord", (pbstream.example({"pad": bytes(100_000)}) for _ in range(80)))
    options = {"map": lambda _: pbstream.example({"process": os.getpid()}), "jobs": 2}
    pbstream.convert("in.tfrecord", "out.tfrecord", Example, **options)
    assert pbstream.count("out.tfrecord", Example, where=f"process != {os.getpid()}") == 80


def test_lokys_context_does_not_run_the_main_script_again():
    """`loky.backend.get_context`"""
    script = "print('ran', flush=True)\nworker = Process()\nprint(worker.call(abs, -1))\n"
    assert output_of(script + "worker.close()") == "ran\n1\n"


@pytest.mark.skipif(not hasattr(signal, "pthread_sigmask"), reason="needs signal masks")
@pytest.mark.parametrize("running", ["multiprocessing", "loky.backend"])
def test_starting_the_other_resource_tracker_does_not_let_ctrl_c_in(running):
    """`resource_tracker.ensure_running`, in both libraries"""
    script = f"""
from {running} import resource_tracker
resource_tracker.ensure_running()
worker = Process()
print(signal.SIGINT in worker.call(signal.pthread_sigmask, signal.SIG_BLOCK, []))
worker.close()
"""
    assert output_of(script) == "True\n"


def test_a_worker_ends_although_its_function_left_a_pool_open():
    """`threading._shutdown`"""
    leave_open = (
        "import builtins, concurrent.futures as futures;"
        "builtins.pool = futures.ProcessPoolExecutor(1);"
        "print(pool.submit(abs, -1).result(), flush=True)"
    )
    script = f"worker = Process()\nworker.call(exec, {leave_open!r}, {{}})\nworker.close()"
    assert output_of(script) == "1\n"
