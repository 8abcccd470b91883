import importlib
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from pbstream import protos
from pbstream.messages import descriptors
from pbstream.messages.plain import example, sequence_example, to_dict, update

UPSTREAM = {
    "Example": "tensorflow.core.example.example_pb2",
    "SequenceExample": "tensorflow.core.example.example_pb2",
    "Event": "tensorflow.core.util.event_pb2",
    "VariableDef": "tensorflow.core.framework.variable_pb2",
    "XSpace": "tensorflow.tsl.profiler.protobuf.xplane_pb2",
    "TypeProto": "onnx",
}


def test_generated_files_are_current():
    pytest.importorskip("mypy_protobuf")
    command = [sys.executable, "-m", "tools.generate_protos", "--check"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


def facts(root):
    """Everything that the wire or JSON depends on, for each field that a type can reach."""
    return {
        field.full_name: (
            (field.number, field.type, field.json_name, field.default_value),
            (
                descriptors.is_repeated(field),
                descriptors.is_required(field),
                descriptors.is_map(field),
            ),
            (field.is_packed, field.has_presence),
            field.containing_oneof and field.containing_oneof.name,
            field.message_type and field.message_type.full_name,
            (enum := field.enum_type)
            and (
                enum.full_name,
                enum.is_closed,
                {value.name: value.number for value in enum.values},
            ),
        )
        for held in descriptors.reachable(root.DESCRIPTOR)
        for field in held.fields
    }


@pytest.mark.parametrize("name", UPSTREAM)
@pytest.mark.slow
def test_each_family_matches_its_upstream(name):
    pytest.importorskip(UPSTREAM[name].partition(".")[0])
    ours = facts(getattr(protos, name))
    theirs = facts(getattr(importlib.import_module(UPSTREAM[name]), name))
    assert ours == {field: theirs.get(field) for field in ours}
    assert sorted(theirs.keys() - ours.keys()) == [], "add these to protos/"


def test_the_families_cover_every_bundled_message():
    covered = {
        d.full_name for n in UPSTREAM for d in descriptors.reachable(getattr(protos, n).DESCRIPTOR)
    }
    classes = [cls for name in protos.__all__ if isinstance(cls := getattr(protos, name), type)]
    assert {cls.DESCRIPTOR.full_name for cls in classes} <= covered


@pytest.mark.slow
def test_plain_functions_take_tensorflows_classes():
    tf = pytest.importorskip("tensorflow")
    message = update(example({"a": tf.constant([[1, 2]])}, tf.train.Example), {"b": 0.5})
    assert type(message) is tf.train.Example
    assert to_dict(message) == {"a": [1, 2], "b": [0.5]}
    steps = sequence_example({}, {"x": [1, [], [0.5]]}, tf.train.SequenceExample)
    _, parsed = tf.io.parse_single_sequence_example(
        steps.SerializeToString(), sequence_features={"x": tf.io.RaggedFeature(tf.float32)}
    )
    assert parsed["x"].to_list() == [[1], [], [0.5]]


OURS = "import pbstream; from pbstream.protos import *"
THEIRS = "import tensorflow as tf, onnx"
TOGETHER = """
import sys
pbstream.write(sys.argv[1], [pbstream.example({"a": 1})])
[theirs] = pbstream.read(sys.argv[1], tf.train.Example)
assert type(theirs) is tf.train.Example is not Example
assert pbstream.to_dict(theirs) == {"a": [1]}
pbstream.write(sys.argv[1], [onnx.TypeProto(denotation="x")])
assert list(pbstream.read(sys.argv[1], TypeProto)) == [TypeProto(denotation="x")]
"""


@pytest.mark.skipif(not (find_spec("tensorflow") and find_spec("onnx")), reason="needs both peers")
@pytest.mark.parametrize("imports", [(OURS, THEIRS), (THEIRS, OURS)], ids=["before", "after"])
@pytest.mark.slow
def test_imports_beside_tensorflow_and_onnx(imports, tmp_path):
    script = "\n".join([*imports, TOGETHER])
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.tfrecord"], check=True)


def test_only_the_family_that_is_named_is_loaded():
    script = "from pbstream import protos as p; p.Example; print(*vars(p))"
    names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "Feature" in names
    assert "Event" not in names
