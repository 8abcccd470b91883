"""Beam's S3 driver against moto's server."""

import gzip
import os
from functools import cache

import apache_beam as beam
import boto3
import fsspec
import pytest
from moto.server import ThreadedMotoServer

import pbstream
from pbstream.beam import ReadRecords, WriteRecords, run_convert
from pbstream.beam.filesystem import BEAM, find_files
from pbstream.formats.framed.index import fresh_edges
from pbstream.protos import Example
from pbstream.storage.shared_output import SharedOutput
from tests.beam.support import IN_PROCESS, TWICE, free_port, pipeline, require_isolation
from tests.wire import T

require_isolation()
port = free_port()
endpoint = f"http://127.0.0.1:{port}"
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_DEFAULT_REGION="us-east-1",
)
server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
server.start()
# Beam makes a session for every call, which would take most of this test's time.
boto3.session.Session = cache(boto3.session.Session)
s3 = boto3.client("s3", endpoint_url=endpoint)
s3.create_bucket(Bucket="data")
storage = [f"--s3_endpoint_url={endpoint}"]
payloads = [pbstream.example({"id": i}).SerializeToString() for i in range(300)]


def put(key, body):
    s3.put_object(Bucket="data", Key=key, Body=body)


def objects(prefix):
    listed = s3.list_objects_v2(Bucket="data", Prefix=prefix).get("Contents", [])
    keys = [each["Key"] for each in listed]
    return {
        key[len(prefix) :]: s3.get_object(Bucket="data", Key=key)["Body"].read() for key in keys
    }


put("in[1]/a", T(*payloads[:200]))
put("in[1]/deeper/b.gz", gzip.compress(T(*payloads[200:])))
put("in[1]/.hidden", b"not records")
put("in1/other", T(b"other"))
put("out/set-00002-of-00003", T(b"stale"))
put("out/set-00000-of-00002", T(b"old"))

source, options = "s3://data/in[1]", {"where": "id >= 100", "split_size": 4000}
with pytest.raises(pbstream.OutputExistsError):
    run_convert(source, "s3://data/out/set@2", Example, IN_PROCESS + storage, **options)
run_convert(source, "s3://data/out/set@2", Example, TWICE + storage, overwrite=True, **options)
assert objects("out/") == {
    "set-00000-of-00002": T(*payloads[100:200]),
    "set-00001-of-00002": T(*payloads[200:]),
}

with pipeline(IN_PROCESS + storage) as p:
    first = p | ReadRecords("s3://data/out/set@*", Example, where="id == 100")
    _ = first | WriteRecords("s3://data/few/set@2")
    _ = first | beam.Map(lambda _: b"one") | "One" >> WriteRecords("s3://data/few/one")
assert objects("few/") == {
    "set-00000-of-00002": T(payloads[100]),
    "set-00001-of-00002": b"",
    "one": T(b"one"),
}

# An index that was written through fsspec is known to be fresh through Beam.
fsspec.config.conf["s3"] = {"endpoint_url": endpoint}
pbstream.write_index(name := "s3://data/out/set-00000-of-00002")
assert len(fresh_edges(find_files(name)[0], "tfrecord")) == 101

# An object store has no lock, so one attempt at the commit may run in the middle of another.
put("race/set-00000-of-00001", T(b"old"))
staging = SharedOutput(BEAM, "s3://data/race/set@1", overwrite=True, run="run")
staging.open()
BEAM.write_bytes(part := staging.staged("part"), T(b"new"))


def overtaken(*paths):
    del BEAM.copy
    staging.commit([part])
    staging.end()
    BEAM.copy(*paths)


BEAM.copy = overtaken
with pytest.raises(pbstream.Error, match="has ended"):
    staging.commit([part])
assert objects("race/") == {"set-00000-of-00001": T(b"new")}
server.stop()
