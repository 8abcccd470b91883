"""The coders in a job's graph, for elements whose type Beam cannot infer."""

import pickle
import subprocess
import sys
from fractions import Fraction

import apache_beam as beam
import pytest
from apache_beam.runners.pipeline_context import PipelineContext
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState
from google.protobuf.type_pb2 import Field, Type

import pbstream
from pbstream.beam import ReadRecords, WriteRecords
from pbstream.protos import Example, SequenceExample
from tests.beam.support import ROOT, pipeline
from tests.beam.test_workers import Point, private_class

Loaded = pbstream.message_type("Modern", ROOT / "tests/messages/protos/modern.proto")
OVERHEAD = 7


class GraphKeeper(PipelineRunner):
    def run_pipeline(self, pipeline, options):
        result = PipelineResult(PipelineState.DONE)
        result.graph = pipeline.to_runner_api()
        return result


def unhinted_coder(first):
    """The one that workers get for the output of a `Map` after `first`."""
    p = beam.Pipeline(GraphKeeper(), argv=[])
    _ = p | first | "Opaque" >> beam.Map(lambda each: pickle.loads(pickle.dumps(each)))
    parts = p.run().graph.components
    [step] = [each for each in parts.transforms.values() if each.unique_name == "Opaque"]
    [output] = step.outputs.values()
    return PipelineContext(parts).coders[parts.pcollections[output].coder_id]


@pytest.mark.parametrize(
    ("read_type", "message"),
    [
        (None, pbstream.example({"id": 1})),
        (SequenceExample, pbstream.sequence_example({"id": 1}, {"a": [[1]]}).feature_lists),
        (Type, Type(name="generated")),
        (Type, Field(name="a part")),
        (Point, Point(x=3)),
        (Point, Point()),
        (Example, Loaded(one_uint64=5)),
    ],
)
def test_a_message_crosses_as_its_wire_form(read_type, message):
    coder, wire = unhinted_coder(ReadRecords("x", read_type)), message.SerializeToString()
    encoded = coder.encode(message)
    assert encoded[OVERHEAD:] == wire
    assert type(coder.decode(encoded)) is type(message) and coder.decode(encoded) == message
    nested = "key", [message, {"a": message}]
    assert len(coder.encode(nested)) < 2 * (len(wire) + OVERHEAD) + 20
    assert coder.decode(coder.encode(nested)) == nested


def test_other_values_and_types_of_one_name_keep_their_class():
    twin = private_class()
    coder = unhinted_coder(ReadRecords("x", Point) | "Twin" >> WriteRecords("y", twin))
    values = [Point(x=1), twin(x=1), Fraction(1, 3), 2**70, Point, None, SequenceExample()]
    decoded = coder.decode(coder.encode(values))
    assert decoded == values and list(map(type, decoded)) == list(map(type, values))


@pytest.mark.slow
def test_a_process_that_has_never_met_the_class_decodes_it():
    coder = unhinted_coder(ReadRecords("x", Point))
    script = "import pickle, sys; c, data = pickle.load(sys.stdin.buffer); m = c.decode(data)\n"
    script += "assert m.x == 3 and c.encode(m) == data and pickle.loads(pickle.dumps(m)) == m"
    given = pickle.dumps((coder, coder.encode(Point(x=3))))
    subprocess.run([sys.executable, "-c", script], input=given, check=True)


def test_other_pipelines_do_not_come_to_need_pbstream():
    _ = pipeline() | ReadRecords("x", Point)
    assert type(unhinted_coder(beam.Impulse())) is beam.coders.FastPrimitivesCoder


def test_messages_as_keys_and_values(tmp_path):
    pbstream.write(tmp_path / "in.pb", (Point(x=x) for x in range(1, 10)))
    with pipeline() as p:
        _ = (
            p
            | ReadRecords(tmp_path / "in.pb", Point)
            | beam.Map(lambda point: (type(point)(x=point.x % 2), type(point)(x=-point.x)))
            | beam.GroupByKey()
            | beam.MapTuple(lambda key, points: type(key)(x=sum(each.x for each in points)))
            | WriteRecords(tmp_path / "out.pb")
        )
    assert sorted(point.x for point in pbstream.read(tmp_path / "out.pb", Point)) == [-25, -20]
