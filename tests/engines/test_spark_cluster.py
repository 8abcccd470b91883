"""On a standalone Spark with two executors."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import pbstream
from pbstream.protos import Example
from tests.isolation import ENGINE_SETTINGS

MASTER = "spark://127.0.0.1:7077"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (find_spec("pyspark") and shutil.which("java")), reason="needs Spark"),
]


@pytest.fixture(scope="module")
def spark(loopback_only, tmp_path_factory):
    import pyspark
    from pyspark.sql import SparkSession

    import pbstream.spark

    home, scratch = Path(pyspark.__file__).parent, tmp_path_factory.mktemp("spark")
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in {
            "SPARK_HOME": home,
            **ENGINE_SETTINGS,
            "SPARK_LOCAL_DIRS": scratch,
            "SPARK_SCALA_VERSION": "2.13",
        }.items():
            patch.setenv(name, str(value))
        log = stack.enter_context(open(scratch / "log", "wb"))
        for role, *arguments in (
            ["master.Master"],
            ["worker.Worker", MASTER, "--cores", "2", "--memory", "2g", "--work-dir", scratch],
        ):
            command = [home / "bin/spark-class", f"org.apache.spark.deploy.{role}", *arguments]
            daemon = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
            stack.callback(daemon.wait)
            stack.callback(os.killpg, daemon.pid, signal.SIGKILL)
        settings = {
            "spark.executor.cores": 1,
            "spark.executor.memory": "512m",
            "spark.cores.max": 2,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "120s",
            "spark.task.maxFailures": 2,
            "spark.sql.session.timeZone": "Asia/Tokyo",
            "spark.ui.enabled": False,
            "spark.sql.warehouse.dir": str(scratch),
        }
        session = SparkSession.builder.master(MASTER).config(map=settings).getOrCreate()
        stack.callback(session.stop)
        pbstream.spark.register(session)
        yield session


def test_each_record_is_written_once_although_an_executor_is_killed(spark, tmp_path, out):
    count = 120_000
    data = {"id": np.arange(count), "text": ["x" * 200] * count}
    pbstream.write_batches(tmp_path / "in.tfrecord", data, Example)
    (notes := tmp_path / "notes").mkdir()

    def die_once(batches):
        # This process is forked by a daemon, which the executor has started.
        executor = int(Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[1])
        assert b"CoarseGrainedExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
        (notes / str(executor)).touch()
        for batch in batches:
            if 89_000 in batch["id"].to_numpy() and not (tmp_path / "staged").exists():
                (tmp_path / "staged").write_text(str(len(list(out.glob(".*/part-*")))))
                os.kill(executor, signal.SIGKILL)
            yield batch

    size = os.path.getsize(tmp_path / "in.tfrecord") // 4 + 1
    reader = spark.read.format("pbstream").options(type="Example", schema="infer", split_size=size)
    frame = reader.load(str(tmp_path / "in.tfrecord"))
    writer = frame.mapInArrow(die_once, frame.schema).write.format("pbstream").mode("overwrite")
    writer.save(f"{out}/all@3.tfrecord.gz", type="Example")

    assert int((tmp_path / "staged").read_text()) > 0
    assert len(os.listdir(notes)) >= 2
    assert len(os.listdir(out)) == 3
    ids = pbstream.read_table(out, Example, schema={"id": pa.int64()})["id"]
    assert ids.to_pylist() == list(range(count))


def test_any_type_comes_back_whole_in_each_save_mode(spark, moderns, proto, tmp_path, out):
    pbstream.write(tmp_path / "in.pb", moderns)
    options = {"type": "Modern", "proto": proto}
    frame = spark.read.load(str(tmp_path / "in.pb"), "pbstream", **options)
    assert dict(frame.dtypes)["one_uint64"] == "decimal(20,0)"
    for mode, times in ("errorifexists", 1), ("append", 2), ("ignore", 2), ("overwrite", 1):
        pbstream.spark.save(frame, str(out), mode, **options)
        assert list(pbstream.read(out, type(moderns[0]))) == moderns * times


def test_times_and_empty_inner_lists_come_back_whole(spark, proto, tmp_path, out):
    WellKnown = pbstream.message_type("WellKnown", proto)
    first = {"seconds": -62135596800, "nanos": 1000}
    messages = [WellKnown(timestamp=first, duration={"seconds": -5, "nanos": -3000}), WellKnown()]
    pbstream.write(tmp_path / "in.pb", messages)
    options = {"type": "WellKnown", "proto": proto}
    frame = spark.read.load(str(tmp_path / "in.pb"), "pbstream", **options)
    frame.write.save(f"file://{out}", "pbstream", "overwrite", **options)
    assert list(pbstream.read(out, WellKnown)) == messages


def test_damage_is_our_error_and_leaves_no_output(spark, source, damage, out):
    frame = spark.read.load(source, "pbstream", "id long", type="Example")
    with pytest.raises(Exception, match=f"CorruptError: .*in.tfrecord, .*offset {damage}"):
        frame.write.save(str(out), "pbstream", "append", type="Example")
    assert list(out.iterdir()) == []
