"""The flags that fill in, rename and remove values."""

import json
import shlex

import pyarrow as pa
import pyarrow.parquet as pq

import pbstream
from pbstream import example, to_dict
from pbstream.protos import Event, Example


def test_drop_with_a_guessed_type_leaves_no_feature_list(cli):
    clip = pbstream.sequence_example({"id": 1}, {"email": [["secret"]]})
    pbstream.write("in.tfrecord", [*[example({"id": 0, "email": "secret"})] * 500, clip])
    assert cli("convert", "in.tfrecord", "out.tfrecord", "--drop", "email").status == 0
    payloads = list(pbstream.read("out.tfrecord"))
    assert len(payloads) == 501 and b"secret" not in b"".join(payloads)


def test_drop_unknown(cli):
    pbstream.write("in.pb", [Event(step=1, wall_time=2).SerializeToString() + b"\xfa\x07\x01x"])
    assert cli("convert", "in.pb", "out.pb", "--drop-unknown", "--type", "Event").status == 0
    assert list(pbstream.read("out.pb", Event)) == [Event(step=1, wall_time=2)]


def test_defaults_and_rename(cli):
    pbstream.write("in.tfrecord", [example({"id": 1})])
    flags = ["--defaults", 'n=1,box=[0.5,2],name=cat,note="a,b",rare', "--rename", "id=key"]
    assert cli("convert", "in.tfrecord", "out.tfrecord", *flags, "--drop", "rare").status == 0
    assert list(map(to_dict, pbstream.read("out.tfrecord", Example))) == [
        {"box": [0.5, 2], "key": [1], "n": [1], "name": [b"cat"], "note": [b"a,b"]}
    ]
    assert cli("count", "in.tfrecord", "--where", "n == 2", "--defaults", "n=2").data == b"1\n"


def test_the_advice_for_an_absent_feature_can_be_followed(cli, data):
    for verb in ("head", "stats", "schema"):
        refused = cli(verb, data, "--select", "a b")
        assert refused.status != 0
        advice = shlex.split(refused.err.rpartition("pass ")[2])
        assert cli(verb, data, "--select", "a b", *advice).status == 0


def test_parquet_with_doubles(cli):
    pq.write_table(pa.table({"id": [1], "price": [9.99], "t": [1700000001.5]}), "in.parquet")
    assert cli("count", "in.parquet").data == b"1\n"
    shown = json.loads(cli("head", "in.parquet", "--plain").data)
    assert shown == {"id": [1], "price": [9.99], "t": ["1700000001.5"]}
    assert cli("convert", "in.parquet", "a.tfrecord", "-t", "Example", "--select", "id").status == 0
    refused = cli("convert", "in.parquet", "b.tfrecord", "-t", "Example")
    assert refused.status != 0 and "--schema t=float32" in refused.err
