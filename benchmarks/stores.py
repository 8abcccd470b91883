"""S3 at 40 ms a request: SeaweedFS behind the tests' proxy, both started here on loopback.

The server comes from `eval "$(.ci/install stores)"`.
"""

from __future__ import annotations

import atexit
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import fsspec

import pbstream
from benchmarks.harness import Task, floors
from benchmarks.workloads import Workload
from pbstream.storage.download import SHARED

LATENCY = 0.04
THREADS = 16
SMALL_OBJECTS = 1000
RANGE_SIZE = 8 << 20
FRAME_SIZE = 16


@cache
def endpoints() -> list[str]:
    """With the latency, and without."""
    command = [sys.executable, "-m", "tests.storage.stores", str(LATENCY)]
    pipe, root = subprocess.PIPE, Path(__file__).parents[1]
    server = subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=root, text=True)
    atexit.register(server.communicate)
    assert server.stdout is not None
    urls: list[str] = server.stdout.readline().split()
    driver(urls[1]).mkdir("bucket")
    return urls


def options(endpoint: str) -> dict[str, Any]:
    return {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy-secret-key"}


def driver(endpoint: str) -> Any:
    pool = {"max_pool_connections": THREADS}
    return fsspec.filesystem("s3", **options(endpoint), config_kwargs=pool)


@cache
def uploaded(source: str, shards: int) -> str:
    """The folder that has the records in so many objects."""
    folder = f"s3://bucket{source}/{shards}"
    pbstream.convert(source, f"{folder}/part@{shards}", storage_options=options(endpoints()[1]))
    return folder


def small_objects(w: Workload) -> str:
    return uploaded(w.tenth, min(SMALL_OBJECTS, pbstream.count(w.tenth)))


def read(folder: str) -> int:
    SHARED.reset()  # forgets what the last run downloaded
    records = pbstream.read(folder, storage_options=options(endpoints()[0]))
    sizes = list(map(len, records))
    return sum(sizes) + FRAME_SIZE * len(sizes)


def download(folder: str) -> int:
    files = driver(endpoints()[0])
    ranges = [
        (file["name"], start, min(start + RANGE_SIZE, file["size"]))
        for file in files.ls(folder, detail=True, refresh=True)
        if file["type"] == "file"
        for start in range(0, file["size"], RANGE_SIZE)
    ]
    with ThreadPoolExecutor(THREADS) as threads:
        return sum(threads.map(lambda r: len(files.cat_file(r[0], start=r[1], end=r[2])), ranges))


def write(w: Workload, out: str) -> None:
    records, given = pbstream.read(w.path), options(endpoints()[0])
    pbstream.write("s3://bucket/out.tfrecord", records, storage_options=given)


TASKS = [
    Task(
        "read, S3, 1,000 objects",
        lambda w, out: read(small_objects(w)),
        floors(0.8, None, 0.8),
        peers={"16 threads": lambda w, out: download(small_objects(w))},
        goal=1,
        needs=["tenth"],
        opens=True,
    ),
    Task(
        "read, S3, one object",
        lambda w, out: read(uploaded(w.path, 1)),
        floors(None, None, 0.8, 0.8),
        peers={"16 threads": lambda w, out: download(uploaded(w.path, 1))},
        goal=1,
        opens=True,
    ),
    Task(
        "write, S3",
        write,
        floors(also=["images"]),
        limits={"the upload": lambda w, out: driver(endpoints()[0]).put_file(w.path, "bucket/out")},
        opens=True,
    ),
]
