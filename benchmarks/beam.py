"""Beam pipelines on two worker processes. The times include starting them."""

from __future__ import annotations

from glob import glob
from typing import Any

from benchmarks.functions import is_low
from benchmarks.harness import Task, floors, synced
from benchmarks.workloads import Workload
from pbstream import count

RUNNER = ["--runner=FnApiRunner", "--direct_running_mode=multi_processing"]


def pipeline() -> Any:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    return beam.Pipeline(options=PipelineOptions([*RUNNER, "--direct_num_workers=2"]))


def our_transforms(w: Workload, out: str, source: str = "") -> str:
    import apache_beam as beam

    from pbstream.beam import ReadRecords, WriteRecords

    with pipeline() as root:
        records = root | ReadRecords(source or w.path, w.message_type)
        records | beam.Filter(is_low) | WriteRecords(f"{out}/out@*.tfrecord")
    return out


def our_convert(w: Workload, out: str) -> str:
    from pbstream.beam import Convert

    with pipeline() as root:
        root | Convert(w.path, f"{out}/out@*.tfrecord", w.message_type, where="label < 5")
    return out


def their_transforms(w: Workload, out: str, source: str = "") -> str:
    import apache_beam as beam

    coder = beam.coders.ProtoCoder(w.message_type)
    with pipeline() as root:
        records = root | beam.io.ReadFromTFRecord(source or w.path, coder=coder)
        records | beam.Filter(is_low) | beam.io.WriteToTFRecord(f"{out}/out", coder=coder)
    for path in glob(f"{out}/*"):
        synced(path)
    return out


def kept(w: Workload, out: str) -> tuple[int, int]:
    return count(out), count(out, w.message_type, where="label < 3")


TASKS = [
    Task(
        "Beam: read, Filter, write",
        our_transforms,
        floors(2, 1.3),
        {"tfrecordio": their_transforms},
        goal=5,
        essence=kept,
    ),
    Task(
        "Beam: the same on 8 files",
        lambda w, out: our_transforms(w, out, w.shards),
        floors(also=["tiny"]),
        {"tfrecordio": lambda w, out: their_transforms(w, out, w.shards)},
        needs=["shards"],
        essence=kept,
    ),
    Task(
        "Beam: Convert(where=)",
        our_convert,
        floors(3, 1.5),
        {"tfrecordio": their_transforms},
        goal=20,
        essence=kept,
    ),
]
