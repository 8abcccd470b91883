"""The examples, run on files that other software wrote."""

import csv
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import pbstream
from pbstream.protos import Event

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, path):
    command = [sys.executable, EXAMPLES / f"{name}.py", path]
    return subprocess.check_output(command, text=True).splitlines()


@pytest.mark.slow
def test_event_scalars(corpus):
    tf = pytest.importorskip("tensorflow")
    [path] = (corpus / "katib").iterdir()
    expected = [
        [value.tag, str(event.step), str(tf.make_ndarray(value.tensor).item())]
        for event in tf.compat.v1.train.summary_iterator(str(path))
        for value in event.summary.value
    ]
    assert len(expected) == 20
    assert list(csv.reader(run("event_scalars", path))) == [["tag", "step", "value"], *expected]


def test_event_scalars_of_the_older_kinds(tmp_path):
    values = [
        {"tag": "a,b", "simple_value": 0.5},
        {"tag": "listed", "tensor": {"dtype": "DT_INT64", "int64_val": [3]}},
        {"tag": "no scalar", "histo": {}},
    ]
    pbstream.write(tmp_path / "events", [Event(step=2, summary={"value": values})])
    assert run("event_scalars", tmp_path / "events")[1:] == ['"a,b",2,0.5', "listed,2,3.0"]


@pytest.mark.slow
def test_profile_operations(corpus):
    pytest.importorskip("tensorflow")
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    path = corpus / "xprof" / "tpu_inference_2.xplane.pb"
    planes = XSpace.FromString(path.read_bytes()).planes
    [operations] = [line for line in planes[0].lines if line.name == "XLA Ops"]
    totals = Counter()
    for event in operations.events:
        totals[planes[0].event_metadata[event.metadata_id].display_name] += event.duration_ps
    [(name, total)] = totals.most_common(1)
    lines = run("profile_operations", path)
    assert [line for line in lines if not line.startswith(" ")] == [plane.name for plane in planes]
    assert "bytes_accessed" in lines[1]
    assert lines[lines.index("  XLA Ops") + 1].split() == [f"{total / 1e6:.3f}", "us", name]


def test_variable_slices(corpus):
    lines = run("variable_slices", corpus / "tfx-tf1" / "saved_model.pb")
    kernel = "dnn/hiddenlayer_0/kernel"
    assert len(lines) == 20
    assert lines[0] == f"{kernel}/part_0:0 = {kernel}[0:3, 0:100] of [3, 100]"


@pytest.mark.parametrize(
    ("folder", "first", "last"),
    [
        (
            "onnx-map",
            "input float_input: float32[3, 2]",
            "output probabilities: sequence(map(int64, float32[...]))",
        ),
        (
            "onnx-optional-sequence",
            "input optional_input: optional(sequence(int32[4]))",
            "output output: sequence(int32[...])",
        ),
        ("onnx-sequence", "input X: float32[2, 3, 4]", "output out: float32[?, 3, 4]"),
    ],
)
def test_onnx_types(corpus, folder, first, last):
    lines = run("onnx_types", next((corpus / folder).iterdir()))
    assert (lines[0], lines[-1]) == (first, last)
