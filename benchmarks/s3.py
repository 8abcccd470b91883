"""S3, against a server that is started here, on loopback."""

from __future__ import annotations

import atexit
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any

import fsspec

import pbstream
from benchmarks.harness import Task, consume, floors
from benchmarks.workloads import Workload


@cache
def server() -> Any:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    atexit.register(process.kill)
    while process.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            break
        time.sleep(0.1)
    endpoint = f"http://127.0.0.1:{port}"
    fsspec.config.conf["s3"] = {"endpoint_url": endpoint, "key": "none", "secret": "none"}
    filesystem = fsspec.filesystem("s3")
    filesystem.mkdir("bucket")
    return filesystem


@cache
def uploaded(w: Workload) -> str:
    url = f"s3://bucket{w.tenth}"
    server().put_file(w.tenth, url)
    return url


def write(w: Workload, out: str) -> None:
    server()
    pbstream.write("s3://bucket/out.tfrecord", pbstream.read(w.tenth))


TASKS = [
    Task(
        "read, S3",
        lambda w, out: consume(pbstream.read(uploaded(w))),
        floors(also=["tiny"]),
        limits={"the download": lambda w, out: server().cat_file(uploaded(w))},
        needs=["tenth"],
        opens=True,
    ),
    Task(
        "write, S3",
        write,
        floors(also=["tiny"]),
        limits={"the upload": lambda w, out: server().put_file(w.tenth, "s3://bucket/out")},
        needs=["tenth"],
        opens=True,
    ),
]
