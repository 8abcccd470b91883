import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.metrics import MetricsFilter

import pbstream
from pbstream.protos import Example
from tests.wire import T

ROOT = Path(__file__).parents[2]
IN_PROCESS = ["--runner=FnApiRunner"]
TWO_PROCESSES = [*IN_PROCESS, "--direct_running_mode=multi_processing", "--direct_num_workers=2"]
TWICE = [*IN_PROCESS, "--direct_runner_bundle_repeat=1"]
LOOPBACK_ONLY = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def pipeline(arguments=IN_PROCESS):
    return beam.Pipeline(argv=list(arguments))


def run_pipeline(name, *arguments):
    """One of the ready-made jobs."""
    runpy.run_path(str(ROOT / "pipelines" / f"{name}.py"))["main"](list(map(str, arguments)))


def write_examples(path, count, **options):
    examples = (pbstream.example({"id": i, "label": i % 10}) for i in range(count))
    pbstream.write(path, examples, **options)
    return str(path)


def id_of(example):
    return example.features.feature["id"].int64_list.value[0]


def ids(source):
    return [id_of(example) for example in pbstream.read(source, Example)]


def records(source):
    return list(pbstream.read(source))


def hidden(folder):
    return sorted(str(path) for path in Path(folder).rglob(".*"))


def counters(result, step=""):
    totals = {}
    for each in result.metrics().query(MetricsFilter().with_namespace("pbstream"))["counters"]:
        # Portable runners give the step's id, which has only letters, digits and dashes.
        name = re.sub(r"\W+", "-", each.key.step.removeprefix("ref_AppliedPTransform_"))
        if name.startswith(re.sub(r"\W+", "-", step)):
            totals[each.key.metric.name] = totals.get(each.key.metric.name, 0) + each.result
    return totals


def write_late_nested(path):
    """A file whose opening gives no sign that later payloads are TFRecord files themselves."""
    payloads = [b"%d" % i * 20_000 for i in range(15)]
    payloads += [T(*(b"inner %d %d" % (i, j) for j in range(2000))) for i in range(4)]
    Path(path).write_bytes(T(*payloads))
    return payloads


def run_isolated(module, folder):
    """Run a module of this folder where it can reach nothing but its own loopback."""
    try:
        subprocess.run([*LOOPBACK_ONLY, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("a network namespace cannot be made here")
    done = subprocess.run(
        [*LOOPBACK_ONLY, sys.executable, "-m", f"tests.beam.{module}"],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]


def require_isolation():
    up = subprocess.run(["ip", "-o", "link", "show", "up"], capture_output=True, text=True).stdout
    assert [line.split()[1] for line in up.splitlines()] == ["lo:"], "run this by run_isolated"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
