import runpy
from pathlib import Path

import pytest

import pbstream
from pbstream.protos import Example
from tests.training.support import put_examples

grain = pytest.importorskip("grain")

pytestmark = pytest.mark.slow


@pytest.fixture
def dataset(tmp_path):
    put_examples(tmp_path / "a", range(70))
    put_examples(tmp_path / "b", range(70, 100))
    return pbstream.Dataset(tmp_path, Example)


def id_of(example):
    return example.features.feature["id"].int64_list.value[0]


def test_each_record_comes_once_an_epoch(dataset):
    records = grain.MapDataset.source(dataset).shuffle(seed=1).repeat(2).map(id_of)
    ids = list(records.to_iter_dataset(grain.ReadOptions(num_threads=8)))
    assert ids[:100] != ids[100:]
    assert sorted(ids[:100]) == sorted(ids[100:]) == list(range(100))


def loader_of(dataset, workers):
    sampler = grain.samplers.IndexSampler(len(dataset), shuffle=True, seed=0, num_epochs=1)
    return grain.DataLoader(data_source=dataset, sampler=sampler, worker_count=workers)


def test_worker_processes(dataset):
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    assert sorted(map(id_of, loader_of(dataset, 2))) == list(range(100))


def test_a_checkpoint_is_taken_up_with_a_new_dataset(dataset, tmp_path):
    before = iter(loader_of(dataset, 0))
    ids = [id_of(next(before)) for _ in range(30)]
    after = iter(loader_of(pbstream.Dataset(tmp_path, Example), 0))
    after.set_state(before.get_state())
    assert sorted([*ids, *map(id_of, after)]) == list(range(100))


def test_the_example(tmp_path, capsys):
    rows = ({"x": [0.5, 1.5], "label": n % 2} for n in range(101))
    pbstream.write(tmp_path / "train@2", map(pbstream.example, rows))
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/grain_batches.py"))
    example["main"](f"{tmp_path}/train-*")
    assert capsys.readouterr().out == "4 batches; records by label: {0: 51, 1: 50}\n"
