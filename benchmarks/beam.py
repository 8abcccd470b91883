"""Beam pipelines beside Beam's own TFRecord IO, less the time that a tiny input takes.

There are rows for Prism and Flink after `eval "$(.ci/install prism job_servers)"`.
"""

from __future__ import annotations

import os
from functools import cache, partial
from glob import glob
from multiprocessing.util import Finalize
from typing import Any

from benchmarks.functions import is_low
from benchmarks.harness import Task, floors, synced
from benchmarks.workloads import Workload
from pbstream import count

TOOLS = {"Prism": "PBSTREAM_PRISM", "Flink": "PBSTREAM_FLINK_JAR"}
OWN_PROCESSES = "--experiments=use_loopback_process_worker"


@cache
def flink_job_server() -> str:
    """One serves all runs, so that they do not each start and warm up a JVM."""
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.flink_runner import FlinkJarJobServer
    from apache_beam.utils.subprocess_server import pick_port

    [port] = pick_port(None)
    opened = [f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "nio", "util")]
    jar = os.environ[TOOLS["Flink"]]
    options = PipelineOptions(
        [], flink_job_server_jar=jar, job_port=port, job_server_jvm_properties=opened
    )
    server = FlinkJarJobServer(options)
    server.start()
    Finalize(None, server.stop, exitpriority=0)  # a pool's process runs no `atexit`
    return f"--job_endpoint=localhost:{port}"


def pipeline(runner: str) -> Any:
    """Two worker processes, but for Prism, which starts only one."""
    import apache_beam as beam

    if runner == "Prism":
        options = [f"--prism_location={os.environ[TOOLS[runner]]}"]
    elif runner == "Flink":
        options = [flink_job_server(), OWN_PROCESSES, "--environment_cache_millis=60000"]
        options += ["--parallelism=2", "--sdk_worker_parallelism=2"]
        options += ["--experiments=disable_logging_submission_environment"]
    else:
        options = ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]
    return beam.Pipeline(argv=[f"--runner={runner}Runner", *options])


def our_transforms(runner: str, w: Workload, out: str, source: str = "") -> str:
    import apache_beam as beam

    from pbstream.beam import ReadRecords, WriteRecords

    with pipeline(runner) as root:
        records = root | ReadRecords(source or w.path, w.message_type)
        records | beam.Filter(is_low) | WriteRecords(f"{out}/out@*.tfrecord")
    return out


def our_convert(runner: str, w: Workload, out: str) -> str:
    from pbstream.beam import Convert

    with pipeline(runner) as root:
        root | Convert(w.path, f"{out}/out@*.tfrecord", w.message_type, where="label < 5")
    return out


def their_transforms(runner: str, w: Workload, out: str, source: str = "") -> str:
    import apache_beam as beam

    coder = beam.coders.ProtoCoder(w.message_type)
    with pipeline(runner) as root:
        records = root | beam.io.ReadFromTFRecord(source or w.path, coder=coder)
        records | beam.Filter(is_low) | beam.io.WriteToTFRecord(f"{out}/out", coder=coder)
    for path in glob(f"{out}/*"):
        synced(path)
    return out


def kept(w: Workload, out: str) -> tuple[int, int]:
    return count(out), count(out, w.message_type, where="label < 3")


def task(name: str, ours: Any, runner: str, aims: Any, goal: float | None = None) -> Task:
    peers = {"tfrecordio": partial(their_transforms, runner)}
    return Task(
        name, partial(ours, runner), aims, peers, goal=goal, essence=kept, less_start_up=True
    )


TASKS = [
    task("Beam: read, Filter, write", our_transforms, "FnApi", floors(4, 2), 6),
    Task(
        "Beam: the same on 8 files",
        lambda w, out: our_transforms("FnApi", w, out, w.shards),
        floors(also=["tiny"]),
        {"tfrecordio": lambda w, out: their_transforms("FnApi", w, out, w.shards)},
        needs=["shards"],
        essence=kept,
        less_start_up=True,
    ),
    task("Beam: Convert(where=)", our_convert, "FnApi", floors(20, 8), 40),
    *(
        task(f"Beam on {runner}: {name}", ours, runner, floors(also=["tiny", "wide"]))
        for runner, variable in TOOLS.items()
        if os.environ.get(variable)
        for name, ours in (("read, Filter, write", our_transforms), ("Convert", our_convert))
    ),
]
