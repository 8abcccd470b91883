"""What a job takes along to its workers."""

import os
import subprocess
import sys
import sysconfig
import threading
import zipfile
from pathlib import Path

import pytest
from apache_beam.options.pipeline_options import SetupOptions

import pbstream
from pbstream.beam import Convert, package_staged, run_convert, shipping
from tests.beam.support import ids, pipeline, write_examples

FLINK = ["--runner=FlinkRunner", "--flink_master=cluster:8081"]


@pytest.mark.parametrize(
    ("arguments", "is_staged"),
    [
        (FLINK, True),
        ([*FLINK, "--extra_package=mine.tar.gz"], True),
        (["--runner=SparkRunner", "--spark_master_url=spark://cluster:7077"], True),
        (["--runner=PrismRunner", "--environment_type=DOCKER"], True),
        ([*FLINK, "--extra_package=dist/pbstream-9-py3-none-any.whl"], False),
        ([*FLINK, "--environment_config=my/image"], False),
        ([*FLINK, "--environment_type=LOOPBACK"], False),
        (["--runner=FlinkRunner"], False),
        (["--runner=FnApiRunner"], False),
    ],
)
def test_the_package_is_staged_for_stock_containers(monkeypatch, arguments, is_staged):
    monkeypatch.setattr(shipping, "WORKERS_PLATFORM", sysconfig.get_platform())
    monkeypatch.setattr(shipping, "installed_wheel", lambda folder: "ours.whl")
    p = pipeline(arguments)
    given = list(p.options.view_as(SetupOptions).extra_packages or ())
    with package_staged(p):
        packages = p.options.view_as(SetupOptions).extra_packages or []
    assert packages == ["ours.whl"] * is_staged + given


def test_the_wheel_has_the_package_and_names_its_dependencies(tmp_path):
    with zipfile.ZipFile(shipping.installed_wheel(tmp_path)) as wheel:
        [about] = [name for name in wheel.namelist() if name.endswith("/METADATA")]
        assert b"Requires-Dist: crc32c" in wheel.read(about)
        kernel = Path(pbstream.messages.records_kernel.__file__)
        assert wheel.read(f"pbstream/messages/{kernel.name}") == kernel.read_bytes()


def test_another_platform_is_refused_before_submitting(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_platform", lambda: "macosx-14.0-arm64")
    with pytest.raises(pbstream.Error, match="--extra_package=WHEEL"):
        run_convert(tmp_path / "in", tmp_path / "out", None, FLINK)
    assert os.listdir(tmp_path) == []


LOCK = threading.Lock()


def locked(record):
    with LOCK:
        return record


def test_a_module_that_cannot_travel_is_refused_unless_workers_get_it():
    with pytest.raises(pbstream.Error, match="--setup_file"):
        _ = pipeline(FLINK) | Convert("in", "out", map=locked)
    summary = pipeline([*FLINK, "--setup_file=setup.py"]) | Convert("in", "out", map=locked)
    assert summary.element_type is pbstream.Summary


@pytest.mark.slow
def test_the_modules_behind_a_map_reach_workers(tmp_path, runner_named, worker_threads):
    write_examples(tmp_path / "in", 10)
    (tmp_path / "steps.py").write_text("STEP = 100\ndef bump(number): return number + STEP\n")
    (tmp_path / "fix.py").write_text(
        "import steps\n"
        "def bump(example):\n"
        "    values = example.features.feature['id'].int64_list.value\n"
        "    values[0] = steps.bump(values[0])\n"
        "    return example\n"
    )
    command = [Path(sys.executable).with_name("pbstream"), "convert", "in", "out", "--map=fix:bump"]
    subprocess.run([*command, *runner_named("Prism"), *worker_threads], cwd=tmp_path, check=True)
    assert ids(tmp_path / "out") == list(range(100, 110))
