"""Convert on a scheduler and two workers; then again, with one killed as it works."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from distributed import Client

import pbstream
from pbstream.beam import run_convert
from pbstream.protos import Example
from tests.beam.support import free_port, hidden, records, require_isolation, write_examples

require_isolation()
port = free_port()
address = f"tcp://127.0.0.1:{port}"
common = ["--host", "127.0.0.1", "--no-dashboard"]
worker = ["worker", address, "--nthreads", "1", "--no-nanny"]
commands = [["scheduler", "--port", str(port)], worker, worker]
runner = [
    "--runner=apache_beam.runners.dask.dask_runner.DaskRunner",
    f"--dask_client_address={address}",
    "--dask_partition_size=1",
]
source = write_examples("source.tfrecord", 20_000)
here = Path.cwd()


def double(example):
    example.features.feature["id"].int64_list.value[0] *= 2
    return example


def watched(example):
    number = example.features.feature["id"].int64_list.value[0]
    if number % 100 == 0:
        (here / f"pid-{os.getpid()}").touch()
    if number == 12_000 and (here / "doomed").exists():
        (here / "doomed").unlink()
        time.sleep(2)  # Dask can stall for good if a worker dies while another fetches from it
        os.kill(os.getpid(), signal.SIGKILL)
    return double(example)


def check(target):
    options = {"where": "label < 5", "map": watched, "jobs": 4, "split_size": 50_000}
    summary = run_convert(source, target, Example, runner, **options)
    assert (summary.read, summary.written, summary.dropped) == (20_000, 10_000, 10_000)
    assert records(summary.paths) == records(target) == records("local.tfrecord")
    assert hidden(here) == []


pbstream.convert(source, "local.tfrecord", Example, where="label < 5", map=double, jobs=1)
cluster = [subprocess.Popen([sys.executable, "-m", "dask", *each, *common]) for each in commands]
try:
    with Client(address, timeout=90) as client:
        client.wait_for_workers(2, timeout=90)
    check("whole@3.tfrecord.gz")
    assert {path.name for path in here.glob("pid-*")} == {f"pid-{p.pid}" for p in cluster[1:]}
    (here / "doomed").touch()
    check("killed@*.tfrecord")
    assert {process.poll() for process in cluster[1:]} == {None, -signal.SIGKILL}
finally:
    for process in cluster:
        process.kill()
        process.wait()
