"""Ray and Spark on this machine's cores. The times leave out starting them."""

from __future__ import annotations

import logging
import os
import sys
from functools import cache
from glob import glob
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import Task, floors
from benchmarks.workloads import Workload


@cache
def ray_data() -> Any:
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    import ray

    ray.init(include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
    ray.data.DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    return ray.data


def tally(dataset: Any) -> tuple[int, int]:
    """The rows, and the sum of their labels. Every column is decoded."""
    rows = total = 0
    for table in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
        labels = table["label"]
        labels = labels if pa.types.is_integer(labels.type) else pc.list_flatten(labels)
        rows, total = rows + len(table), total + pc.sum(labels).as_py()
    return rows, total


def our_ray(w: Workload, out: str) -> tuple[int, int]:
    ray_data()
    import pbstream.ray

    return tally(pbstream.ray.read(w.shards, w.message_type))


@cache
def spark() -> Any:
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    from pyspark.sql import SparkSession

    import pbstream.spark

    quiet = {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False}
    session = SparkSession.builder.config(map=quiet).getOrCreate()
    pbstream.spark.register(session)
    return session


def drain(frame: Any) -> None:
    frame.write.format("noop").mode("append").save()


TASKS = [
    Task(
        "Ray: read",
        our_ray,
        floors(10, 10, 10),
        {"read_tfrecords": lambda w, out: tally(ray_data().read_tfrecords(glob(w.shards)))},
        goal=50,
        needs=["shards"],
    ),
    Task(
        "Spark: read",
        lambda w, out: drain(spark().read.load(w.shards, "pbstream", type="Example")),
        floors(also=["tiny", "wide", "tokens"]),
        limits={"Spark's Parquet reader": lambda w, out: drain(spark().read.parquet(w.parquet))},
        needs=["shards", "parquet"],
    ),
]
