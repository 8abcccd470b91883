"""A sink that several workers write, each with a copy of its own."""

import os
import pickle
from contextlib import closing

import pyarrow as pa
import pytest

import pbstream
from pbstream.protos import Example


def shipped(value):
    return pickle.loads(pickle.dumps(value))


def publish(target, method, shares, **options):
    with closing(pbstream.Sink(target, Example, **options)) as sink:
        sink.begin()
        parts = []
        for share in shares:
            with shipped(sink).part() as writer:
                getattr(writer, method)(share)
            parts += shipped(writer.parts)
        return sink.publish(parts)


@pytest.mark.parametrize(
    ("method", "shares"),
    [
        ("write_batches", [{"id": [1]}, {"id": [2], "label": [3]}]),
        ("write_all", [[{"id": 1}], [{"id": 2, "label": 3}], []]),
    ],
)
def test_a_name_in_schema_must_be_met_by_one_worker(tmp_path, method, shares):
    target = tmp_path / "out.parquet"
    publish(target, method, shares, schema={"label": pa.int64()})
    with pytest.raises(pbstream.Error, match="lable"):
        publish(target, method, shares[:1] * 3, schema={"lable": pa.int64()}, overwrite=True)
    assert os.listdir(tmp_path) == ["out.parquet"]
    assert pbstream.count(target) == 2


def test_a_commit_takes_each_shard_once_and_needs_all(tmp_path):
    with closing(pbstream.Sink(tmp_path / "out@2")) as sink:
        sink.begin()
        with sink.part() as writer:
            writer.write_all([b"a", b"b", b"c"])
        staged = list(map(sink.build, sink.lay_out(writer.parts) * 2))
        with pytest.raises(pbstream.Error, match="1 of the 2 files"):
            sink.commit(staged[::2])
        assert sink.commit(staged) == sink.commit(staged[::-1])
    assert list(pbstream.read(tmp_path / "out@2")) == [b"a", b"b", b"c"]
