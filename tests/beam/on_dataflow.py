"""Build, and do not send, the Dataflow job for every transform."""

from apache_beam.io.fileio import MatchContinuously

import pbstream.beam as pb
from pbstream.protos import Example
from tests.beam.support import pipeline, require_isolation

require_isolation()
DATAFLOW = (
    "--runner=DataflowRunner",
    "--project=test-project",
    "--region=us-central1",
    "--no_auth",
    "--dry_run=true",
    "--temp_location=gs://unused/tmp",
    "--staging_location=gs://unused/stage",
    "--experiments=disable_logging_submission_environment",
)
p = pipeline(DATAFLOW)
source = "gs://unused/in-*"
_ = p | pb.Convert(source, "gs://unused/a@*", Example, where="label < 5", map=lambda e: e)
_ = p | pb.ReadRecords(source, Example) | pb.WriteRecords("gs://unused/b@8")
_ = p | pb.ReadBatches(source, Example) | pb.WriteBatches("gs://unused/c@*", Example)
_ = p | "Rows" >> pb.ReadRecords(source, Example, as_rows=True, schema={"id": "int64"})
with pb.package_staged(p):
    graph = p.run().job.proto_pipeline
[environment] = graph.components.environments.values()
assert any(b"pbstream-" in each.role_payload for each in environment.dependencies)
steps = {step.unique_name: step for step in graph.components.transforms.values()}
assert {"Convert/Process", "WriteRecords/Publish/Commit", "WriteBatches/WriteParts"} <= set(steps)
assert "beam:requirement:pardo:splittable_dofn:v1" in graph.requirements
assert any(b"label < 5" in item.payload for item in steps["Convert/Process"].display_data)

p = pipeline([*DATAFLOW, "--streaming"])
examples = p | MatchContinuously(source) | pb.ReadAllRecords(Example, dead_letter="gs://unused/d@*")
_ = examples | pb.WriteRecords("gs://unused/{window}/e@*", triggering_frequency=60)
graph = p.run().job.proto_pipeline
steps = {step.unique_name for step in graph.components.transforms.values()}
assert {"WriteRecords/Panes/Commit", "ReadAllRecords/WriteDeadLetters/Panes/Commit"} <= steps
assert "beam:requirement:pardo:stateful:v1" in graph.requirements
assert graph.ByteSize() < 1 << 20
