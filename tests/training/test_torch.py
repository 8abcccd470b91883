import io
import os
import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import pyarrow as pa
import pytest

import pbstream
from pbstream.protos import Example
from tests.training.support import joined, put, put_examples

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This DataLoader will create")]

from torch.utils.data import DataLoader  # noqa: E402

from pbstream.torch import BatchDataset, Collate, Masked, Ragged  # noqa: E402

COUNT = 700
SCHEMA = {"id": pa.int64(), "x": pa.list_(pa.float32(), 2)}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Files of unlike sizes, one compressed, so that shares have unlike counts."""
    folder = tmp_path_factory.mktemp("examples")
    put_examples(folder / "a.tfrecord", range(300))
    put_examples(folder / "b.pb", range(300, 450))
    put_examples(folder / "c.tfrecord.gz", range(450, COUNT))
    return str(folder)


def ids_of(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize(
    ("workers", "context", "persistent"),
    [(0, None, False), (2, "fork", False), (4, "fork", True), (4, "spawn", True)],
)
def test_each_record_comes_once_an_epoch(source, workers, context, persistent):
    dataset = BatchDataset(source, Example, batch_size=32, schema=SCHEMA, shuffle=5)
    loader = DataLoader(
        dataset,
        batch_size=None,
        num_workers=workers,
        multiprocessing_context=context,
        persistent_workers=persistent,
    )
    orders = []
    for epoch in (0, 1, 0):
        dataset.set_epoch(epoch)
        batches = list(loader)
        assert all(torch.equal(batch["x"][:, 0] * 2, batch["id"].float()) for batch in batches)
        assert sum(len(batch["id"]) != 32 for batch in batches) <= max(workers, 1)
        orders.append(joined(ids_of(batches)))
        assert sorted(orders[-1]) == list(range(COUNT))
    assert orders[0] == orders[2] != orders[1]


def by_rank(source, workers, **options):
    options = {"batch_size": 10, "schema": SCHEMA, "world_size": len(workers), **options}
    datasets = [BatchDataset(source, Example, rank=rank, **options) for rank in range(len(workers))]
    return [
        ids_of(DataLoader(dataset, None, num_workers=count))
        for dataset, count in zip(datasets, workers, strict=True)
    ]


def test_ranks_may_have_unlike_numbers_of_workers(source):
    assert sorted(joined(joined(by_rank(source, [3, 0, 2])))) == list(range(COUNT))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("where", [None, "id % 7 < 3"])
def test_equal_batches(source, workers, where):
    expected = [n for n in range(COUNT) if not where or n % 7 < 3]
    assert len(set(map(len, by_rank(source, [workers] * 3, where=where)))) > 1
    ranks = by_rank(source, [workers] * 3, where=where, equal_batches=True, shuffle=1)
    assert len(set(map(len, ranks))) == 1
    assert sorted(joined(joined(ranks))) == expected
    assert max(map(len, joined(ranks))) == 10
    ranks = by_rank(source, [workers] * 3, where=where, equal_batches=True, drop_last=True)
    assert len(set(map(len, ranks))) == 1
    assert set(map(len, joined(ranks))) == {10}
    assert len(set(joined(joined(ranks)))) == 30 * len(ranks[0])


def test_equal_batches_allow_for_skipped_records(tmp_path):
    good = list(pbstream.read(put_examples(tmp_path / "a", range(60))))
    path, errors = put(tmp_path / "a", good[:10] + [b"\xff" * 50] * 25 + good[10:]), []
    ranks = by_rank(path, [0, 0], equal_batches=True, on_error=errors.append)
    assert len(ranks[0]) == len(ranks[1])
    assert joined(joined(ranks)) == list(range(60))
    assert len(errors) == 25
    with pytest.raises(pbstream.Error, match="too few"):
        by_rank(put_examples(tmp_path / "b", [1]), [0, 0], equal_batches=True)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_kinds_of_column(tmp_path, workers):
    rows = [{"tags": [1, 2], "name": "a", "n": 5}, {"tags": [3], "name": "b"}]
    pbstream.write(
        tmp_path / "a", [pbstream.example({**row, "big": [0.5] * 40_000}) for row in rows]
    )
    dataset = BatchDataset(tmp_path / "a", Example, batch_size=2, schema="infer")
    [batch] = DataLoader(dataset, None, num_workers=workers)
    assert isinstance(batch["tags"], Ragged)
    assert [part.tolist() for part in batch["tags"]] == [[1, 2, 3], [0, 2, 3]]
    assert isinstance(batch["n"], Masked)
    assert [part.tolist() for part in batch["n"]] == [[5, 0], [False, True]]
    assert batch["name"].tolist() == ["a", "b"]
    assert torch.equal(batch["big"], torch.full((2, 40_000), 0.5))
    assert batch["big"].is_shared() == bool(workers)
    assert not batch["tags"].values.is_shared()


def test_other_messages_and_tensors_of_the_users_own(tmp_path):
    from google.protobuf.type_pb2 import Type

    pbstream.write(tmp_path / "a", [Type(fields=[{"number": 3}, {"number": 4}]), Type()])
    [batch] = BatchDataset(tmp_path / "a", Type, batch_size=2, columns=["fields.number"])
    batch["half"] = torch.ones(2, dtype=torch.bfloat16)
    sent = pickle.loads(ForkingPickler.dumps(batch))
    assert sent["fields"].values["number"].tolist() == [3, 4]
    assert sent["fields"].offsets.tolist() == [0, 2, 2]
    assert torch.equal(sent["half"], batch["half"])


@pytest.mark.parametrize(("workers", "context"), [(0, None), (4, "fork"), (2, "spawn")])
def test_a_dataset_is_shuffled_by_the_loader(source, workers, context):
    dataset = pbstream.Dataset(f"{source}/[ab]*")
    options = {"num_workers": workers, "multiprocessing_context": context}
    loader = DataLoader(dataset, 32, True, collate_fn=Collate(Example, schema=SCHEMA), **options)
    ids = joined(ids_of(loader))
    assert ids != sorted(ids) == list(range(450))


def test_a_dataset_works_as_it_is(source):
    path = f"{source}/a.tfrecord"
    loader = DataLoader(pbstream.Dataset(path), 32, num_workers=2)
    assert joined(loader) == list(pbstream.read(path))
    messages = pbstream.Dataset(path, Example)
    loader = DataLoader(messages, 32, num_workers=2, collate_fn=list)
    assert joined(loader) == list(pbstream.read(path, Example))
    assert Collate(Example, schema=SCHEMA)(messages[3:5])["id"].tolist() == [3, 4]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"rank": 1},
        {"rank": 2, "world_size": 2},
        {"shard": (0, 2)},
        {"shuffle": True},
        {"where": "id <"},
        {"where": "lable < 5"},
        {"columns": ["lable"]},
        {"schema": {"lable": pa.int64()}},
        {"pad": {"lable": 0}},
        {"transform": 3},
        {"source": io.BytesIO()},
    ],
    ids=lambda options: "-".join(options),
)
def test_bad_options_are_refused_at_once(source, options):
    with pytest.raises(pbstream.Error):
        BatchDataset(**{"source": source, "message_type": Example, "batch_size": 1, **options})


def test_a_missing_torch_names_the_install_command():
    script = "import sys; sys.modules['torch'] = None; import pbstream.torch"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install torch" in result.stderr


def test_ragged_rows_stay_with_their_records(source):
    for batch in BatchDataset(source, Example, batch_size=7, shuffle=0):
        (ids, _), (tags, offsets), (names, _) = batch["id"], batch["tags"], batch["name"]
        rows = [row.tolist() for row in tags.tensor_split(offsets[1:-1])]
        assert rows == [[n] * (n % 3 + 1) for n in ids.tolist()]
        assert names.tolist() == [b"n%d" % n for n in ids.tolist()]


def test_names_are_not_checked_again_by_workers(source, monkeypatch):
    dataset = BatchDataset(source, Example, batch_size=99, schema=SCHEMA, rank=1, world_size=2)
    monkeypatch.setattr(pbstream.Scan, "check_names", lambda *_, **__: pytest.fail("checked"))
    assert list(dataset)


@pytest.mark.parametrize("options", [{}, {"shuffle": 0}, {"shuffle": 0, "equal_batches": True}])
def test_each_epoch_deals_anew_whatever_the_seeds(source, options):
    firsts = []
    for epoch in range(3):
        shares = []
        for rank in range(3):
            own = {**options, "shuffle": rank} if options else {}
            dataset = BatchDataset(
                source, Example, batch_size=50, schema=SCHEMA, rank=rank, world_size=3, **own
            )
            dataset.set_epoch(epoch)
            shares.append(joined(ids_of(dataset)))
        assert sorted(joined(shares)) == list(range(COUNT))
        firsts.append(frozenset(shares[0]))
    assert len(set(firsts)) == 3


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"drop_last": True, "where": "id % 3 > 0"},
        {"rank": 1, "world_size": 2, "shuffle": 0},
        {"rank": 1, "world_size": 2, "shuffle": 0, "equal_batches": True},
    ],
)
def test_the_length_is_the_number_of_batches(source, workers, options):
    dataset = BatchDataset(source, Example, batch_size=32, schema=SCHEMA, **options)
    loader = DataLoader(dataset, None, num_workers=workers)
    for epoch in range(2):
        dataset.set_epoch(epoch)
        assert len(loader) == sum(1 for _ in loader)


@pytest.mark.parametrize("workers", [0, 2])
def test_weights(tmp_path, workers):
    a = put_examples(tmp_path / "a", range(1000, 1900))
    b = put_examples(tmp_path / "b", range(2000, 2900))
    dataset = BatchDataset({a: 0.9, b: 0.1}, Example, batch_size=50, schema=SCHEMA, shuffle=0)
    loader = DataLoader(dataset, None, num_workers=workers)
    batches = ids_of(loader)
    assert len(batches) == len(loader)
    assert {sum(n >= 2000 for n in batch) for batch in batches if len(batch) == 50} == {5}
    assert sorted(n for n in joined(batches) if n < 2000) == list(range(1000, 1900))


@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_with_seeds_of_their_own_have_equal_batches_of_a_filtered_blend(tmp_path, drop_last):
    a, b = put_examples(tmp_path / "a", range(200)), put_examples(tmp_path / "b", range(1000, 3000))
    options = {"batch_size": 2, "where": "id % 2 == 0", "schema": SCHEMA, "world_size": 2}
    options |= {"equal_batches": True, "drop_last": drop_last}
    lengths = set()
    for seed in range(8):
        dataset = BatchDataset({a: 1, b: 1}, Example, shuffle=seed, rank=seed % 2, **options)
        batches = ids_of(dataset)
        assert len(batches) == len(dataset) and max(map(len, batches)) == 2
        assert not drop_last or min(map(len, batches)) == 2
        lengths.add(len(batches))
    assert len(lengths) == 1


def test_the_transform_runs_in_the_worker(source):
    def transform(batch):
        return os.getpid(), batch["id"] + 1

    dataset = BatchDataset(source, Example, batch_size=400, schema=SCHEMA, transform=transform)
    processes, ids = zip(*DataLoader(dataset, None, num_workers=1), strict=True)
    assert os.getpid() not in processes
    assert torch.cat(ids).tolist() == list(range(1, COUNT + 1))


def loaded(path, **options):
    return list(BatchDataset(path, Example, batch_size=2, **options))


def collated(path, **options):
    return list(DataLoader(pbstream.Dataset(path), 2, collate_fn=Collate(Example, **options)))


@pytest.mark.parametrize("batches_of", [loaded, collated])
def test_padding_defaults_and_tensors(tmp_path, batches_of):
    rows = [{"tags": [7] * (n + 1), "image": bytes([n] * 6), "n": n, "m": n} for n in range(4)]
    del rows[3]["n"], rows[3]["m"]
    pbstream.write(tmp_path / "a", map(pbstream.example, rows))
    schema = {"tags": pa.list_(pa.int64()), "n": pa.int64(), "m": pa.int64()}
    schema["image"] = pbstream.Tensor("uint8", (2, 3), "bytes")
    first, second = batches_of(
        tmp_path / "a", schema=schema, pad={"tags": 0}, defaults={"n": -1, "m": None}
    )
    assert first["tags"].tolist() == [[7, 0], [7, 7]]
    assert second["tags"].tolist() == [[7, 7, 7, 0], [7, 7, 7, 7]]
    assert torch.equal(second["image"][1], torch.full((2, 3), 3, dtype=torch.uint8))
    assert second["n"].tolist() == [2, -1]
    assert [each["m"].missing.tolist() for each in (first, second)] == [[0, 0], [0, 1]]


def test_a_form_is_the_same_on_every_rank(tmp_path):
    rows = [{"n": n, "m": n} if n else {"m": n} for n in range(8)]
    pbstream.write(tmp_path / "a", map(pbstream.example, rows))
    schema = {"n": pa.int64(), "m": pa.int64()}
    batches = joined(loaded(tmp_path / "a", schema=schema, rank=n, world_size=2) for n in (0, 1))
    assert {(type(each["n"]), type(each["m"])) for each in batches} == {(Masked, torch.Tensor)}
    with pytest.raises(pbstream.Error, match="defaults"):
        collated(tmp_path / "a", schema=schema)
