"""On a cluster of two nodes."""

import os
import signal
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import pbstream
from pbstream.protos import Example
from tests.isolation import ENGINE_SETTINGS

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("ray"), reason="needs Ray")]


@pytest.fixture(scope="module", autouse=True)
def ray(loopback_only):
    # A short path, as sockets are made in it.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        for name, value in {**ENGINE_SETTINGS, "RAY_TMPDIR": scratch}.items():
            patch.setenv(name, value)
        import ray
        from ray.cluster_utils import Cluster

        import pbstream.ray  # noqa: F401

        cluster = Cluster()
        node = {"num_cpus": 1, "object_store_memory": 200 << 20, "node_ip_address": "127.0.0.1"}
        try:
            cluster.add_node(include_dashboard=False, **node)
            cluster.add_node(**node)
            ray.init(cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
            ray.data.DataContext.get_current().enable_progress_bars = False
            yield ray
        finally:
            ray.shutdown()
            cluster.shutdown()


def ids_in(source):
    return pbstream.read_table(source, Example, schema={"id": pa.int64()})["id"].to_pylist()


def test_each_record_is_written_once_although_a_worker_is_killed(ray, tmp_path, out):
    count = 120_000
    data = {"id": np.arange(count), "text": ["x" * 200] * count}
    pbstream.write_batches(tmp_path / "in.tfrecord", data, Example)
    (notes := tmp_path / "notes").mkdir()

    def die_once(batch):
        (notes / ray.get_runtime_context().get_node_id()).touch()
        if 58_000 in batch["id"].to_numpy() and not (tmp_path / "staged").exists():
            (tmp_path / "staged").write_text(str(len(list(out.glob(".*/part-*")))))
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    dataset = pbstream.ray.read(
        tmp_path / "in.tfrecord", Example, schema="infer", override_num_blocks=4
    )
    dataset.context.target_max_block_size = 1 << 18  # so that a task writes while it reads
    dataset = dataset.map_batches(die_once, batch_format="pyarrow", batch_size=None)
    summary = pbstream.ray.write(dataset, out / "all@3.tfrecord.gz", Example)

    assert int((tmp_path / "staged").read_text()) > 0
    assert len(os.listdir(notes)) == 2
    assert summary.written == count
    assert summary.paths == sorted(map(str, out.iterdir())) and len(summary.paths) == 3
    assert sorted(ids_in(out)) == list(range(count))


def test_columns_and_where(source):
    dataset = pbstream.ray.read(
        source, Example, columns=["id", "late"], where="label == 9", override_num_blocks=3
    )
    assert dataset.columns() == ["id", "late"]
    rows = sorted(dataset.take_all(), key=lambda row: row["id"][0])
    assert [list(row["id"]) for row in rows] == [[n] for n in range(9, 1000, 10)]
    assert [row["late"] is None for row in rows] == [True] * 99 + [False]
    assert len(dataset.limit(5).take_all()) == 5


def test_a_type_from_a_proto_file_goes_through_parquet(moderns, tmp_path, out):
    Modern = type(moderns[0])
    pbstream.write(tmp_path / "in.pb", moderns)
    pbstream.ray.write(pbstream.ray.read(tmp_path / "in.pb", Modern), out / "all.parquet", Modern)
    assert list(pbstream.read(out, Modern)) == moderns


def test_damage_is_our_error_and_leaves_no_output(source, damage, out):
    dataset = pbstream.ray.read(source, Example, override_num_blocks=4)
    with pytest.raises(pbstream.CorruptError, match=f"in.tfrecord, .*offset {damage}") as caught:
        pbstream.ray.write(dataset, out / "all@*.tfrecord", Example)
    assert (caught.value.path, caught.value.offset) == (source, damage)
    assert list(out.iterdir()) == []


def test_output_is_replaced_only_on_request_even_by_nothing(source, tmp_path):
    nothing = pbstream.ray.read(tmp_path / "none-*", Example, allow_missing=True)
    with pytest.raises(pbstream.OutputExistsError):
        pbstream.ray.write(nothing, source, Example)
    assert pbstream.count(source) == 1000
    assert pbstream.ray.write(nothing, source, Example, overwrite=True).paths == [source]
    assert pbstream.count(source) == 0


def test_tensors_and_pandas_blocks_are_written(ray, out):
    dataset = ray.data.range_tensor(4, shape=(2, 2), override_num_blocks=2)
    pbstream.ray.write(dataset, out / "arrow.tfrecord", Example)
    frames = dataset.map_batches(lambda frame: frame, batch_format="pandas", batch_size=None)
    pbstream.ray.write(frames, out / "pandas.tfrecord", Example)
    for path in out.iterdir():
        rows = pbstream.read_table(path, Example)["data"].to_pylist()
        assert sorted(rows) == [[n] * 4 for n in range(4)]


def test_what_cannot_be_written_leaves_no_output(ray, out):
    with pytest.raises(pbstream.Error, match="'idd', which the data does not have"):
        pbstream.ray.write(ray.data.range(1), out / "a", Example, schema={"idd": pa.int64()})
    with pytest.raises(pbstream.Error, match="'path' holds Python objects"):
        pbstream.ray.write(ray.data.from_items([{"path": Path()}]), out / "a", Example)
    assert list(out.iterdir()) == []
