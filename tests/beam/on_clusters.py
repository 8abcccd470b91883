"""Real clusters, on which processes are killed. This takes minutes, so it runs only when named."""

import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import apache_beam as beam
import pytest

import pbstream
from pbstream.beam import Convert, ReadRecords, WriteRecords
from pbstream.protos import Example
from tests.beam.runners import JVM_OPTIONS, FlinkCluster, kill, tool, wait_for
from tests.beam.support import ROOT, hidden, ids, pipeline, run_pipeline, write_examples

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

COUNT, OLD = 20_000, 7
# A worker's `sitecustomize`. The process dies, once, with two of four new shards in place.
DIE_IN_COMMIT = """\
import os, sys
def hook(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("/out-00002-of-00004"):
        if not os.path.exists({flag!r}):
            open({flag!r}, "w").close()
            os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


@pytest.fixture(scope="module")
def started(servers):
    return FlinkCluster(servers)


@pytest.fixture
def flink(started):
    started.fill()
    return started


def failures(flink):
    return flink.ask(f"jobs/{flink.newest_job()}/exceptions")["exceptionHistory"]["entries"]


def test_a_task_manager_dies_in_mid_job(flink, worker_processes, tmp_path):
    source, out = write_examples(tmp_path / "in.tfrecord", COUNT), tmp_path / "out"
    targets = [write_examples(out / name, OLD) for name in ("written@3", "converted@3")]
    reached, killed = tmp_path / "reached", tmp_path / "killed"

    def held(example):
        if example.features.feature["id"].int64_list.value[0] == COUNT // 2:
            reached.touch()
            while not killed.exists():
                time.sleep(0.1)
        return example

    p = pipeline([*flink.arguments, *worker_processes])
    examples = p | ReadRecords(source, Example, split_size=50_000) | beam.Map(held)
    _ = examples | WriteRecords(out / "written@4", overwrite=True)
    _ = p | Convert(
        source, out / "converted@4", Example, map=held, split_size=50_000, overwrite=True
    )
    job = p.run()
    wait_for(lambda: reached.exists() and list(out.glob(".*/part-*")), "part")
    kill(flink.task_managers[0])
    wait_for(lambda: failures(flink), "failure")
    assert [ids(target) for target in targets] == [list(range(OLD))] * 2
    killed.touch()
    job.wait_until_finish()
    assert sorted(ids(out / "written*")) == ids(out / "converted*") == list(range(COUNT))
    assert hidden(out) == []


def test_a_worker_dies_in_the_commit(flink, servers, wheel_environment, tmp_path):
    source, out = write_examples(tmp_path / "in.tfrecord", COUNT), tmp_path / "out"
    write_examples(out / "out@3", OLD)
    (tmp_path / "sitecustomize.py").write_text(DIE_IN_COMMIT.format(flag=str(tmp_path / "died")))
    workers = servers.worker_pool(wheel_environment, as_processes=True, PYTHONPATH=str(tmp_path))
    p = pipeline([*flink.arguments, *workers])
    _ = p | ReadRecords(source, split_size=50_000) | WriteRecords(out / "out@4", overwrite=True)
    seen = []
    with ThreadPoolExecutor() as threads:
        job = threads.submit(p.run().wait_until_finish)
        while not job.done():
            try:
                seen.append(pbstream.count(out))
            except (pbstream.Error, FileNotFoundError):
                seen.append(None)
            time.sleep(0.2)
        job.result()
    assert (tmp_path / "died").exists() and failures(flink)
    assert seen[0] == OLD and {OLD, None} <= set(seen) <= {OLD, None, COUNT}
    assert sorted(ids(out)) == list(range(COUNT))
    assert hidden(out) == []


def test_a_stream_restarts_from_its_checkpoint(flink, worker_processes, tmp_path):
    """Windows are much shorter than checkpoints are apart, so the restart replays several."""
    inbox, logs, sent = tmp_path / "inbox", tmp_path / "logs", []

    def send():
        numbers = range(len(sent), len(sent) + 50)
        pbstream.write(inbox / f"{len(sent)}.pb", (pbstream.example({"id": n}) for n in numbers))
        sent.extend(numbers)
        time.sleep(0.5)

    def written():
        with suppress(pbstream.NoMatchError):
            return sorted(ids(logs))
        return []

    send()
    options = ["--every=1", "--poll=0.5", "--checkpointing_interval=8000"]
    options += [*flink.arguments, *worker_processes]
    with ThreadPoolExecutor() as threads:
        job = threads.submit(run_pipeline, "stream", inbox / "*", logs / "{window}/p@*", *options)
        try:
            wait_for(lambda: send() or job.done() or written(), "pane")
            assert not job.done(), job.result()
            for _ in range(10):
                send()
            kill(flink.task_managers[0])
            for _ in range(10):
                send()
            wait_for(lambda: set(written()) == set(sent), "last pane")
            checkpoints = f"jobs/{flink.newest_job()}/checkpoints"
            counts = flink.ask(checkpoints)["counts"]
            assert counts["restored"]
            later = counts["completed"] + 2
            wait_for(lambda: flink.ask(checkpoints)["counts"]["completed"] >= later, "checkpoint")
        finally:
            flink.ask(f"jobs/{flink.newest_job()}?mode=cancel", "PATCH")
    assert written() == sent


@pytest.mark.parametrize("runner", ["Flink", "Spark"])
def test_the_documented_command(request, servers, worker_processes, tmp_path, runner):
    """With this machine's cluster, storage and jar, and a pool of workers in place of Docker."""
    text = (ROOT / "docs" / "beam.md").read_text().replace("\\\n", "")
    [command] = re.findall(rf"^pbstream convert .*--runner={runner}Runner.*", text, re.MULTILINE)
    if runner == "Flink":
        command = command.replace("HOST:8081", request.getfixturevalue("flink").address)
    else:
        command = command.replace("spark://HOST:7077", servers.spark_cluster())
    words = shlex.split(command.replace("s3://BUCKET", str(tmp_path)))
    jar = tool(f"PBSTREAM_{runner.upper()}_JAR")
    write_examples(tmp_path / "train@2", 1000)
    subprocess.run(
        [
            Path(sys.executable).with_name("pbstream"),
            *words[1:],
            *worker_processes,
            f"--{runner.lower()}_job_server_jar={jar}",
            f"--files_to_stage={jar}",
        ],
        env={
            **os.environ,
            "JDK_JAVA_OPTIONS": " ".join(JVM_OPTIONS),
            "SPARK_LOCAL_IP": "127.0.0.1",
        },
        cwd=tmp_path,
        check=True,
    )
    assert ids(tmp_path / "clean*") == [i for i in range(1000) if i % 10 < 5]
