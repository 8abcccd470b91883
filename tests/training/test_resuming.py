import io
import json
import os
import pickle
import re
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pytest

import pbstream
from pbstream.protos import Example
from tests.training.support import joined, put_examples, watch_reads

torch = pytest.importorskip("torch")
StatefulDataLoader = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:.*set_vital"),
]

from torch.utils.data import DataLoader  # noqa: E402

from pbstream.torch import BatchDataset  # noqa: E402

ROOT = Path(__file__).parents[2]
COUNT = 700


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    put_examples(folder / "a.tfrecord", range(300))
    put_examples(folder / "b.pb", range(300, 450))
    put_examples(folder / "c.tfrecord.gz", range(450, COUNT))
    return str(folder)


def dataset_of(source, **options):
    options = {"batch_size": 32, "schema": {"id": pa.int64()}, "shuffle_buffer": 50, **options}
    return BatchDataset(source, Example, **options)


def ids_of(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": 1},
        {"shuffle": 1, "where": "id % 3 > 0", "drop_last": True, "limit": 200},
        {"shuffle": 1, "rank": 1, "world_size": 2},
        {"shuffle": 1, "rank": 0, "world_size": 3, "equal_batches": True, "where": "id % 5 > 0"},
        {"rank": 1, "world_size": 2, "equal_batches": True, "drop_last": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_state_gives_exactly_the_remaining_batches(source, options, is_weighted):
    source = {f"{source}/[ab]*": 2, f"{source}/c*": 1} if is_weighted else source
    dataset = dataset_of(source, **options)
    dataset.set_epoch(3)
    state, whole, found = dataset.state_dict(), ids_of(dataset), []
    assert len(whole) > 3
    for _ in range(len(whole) // 2 + 2):
        resumed = dataset_of(source, **options)
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert resumed.epoch == state["epoch"] == 3
        found += ids_of(islice(resumed, 2))
        state = resumed.state_dict()
    assert found == whole == ids_of(resumed)


def test_a_state_lasts_until_another_epoch_is_set(source):
    dataset = dataset_of(source, shuffle=0)
    batches = iter(dataset)
    next(batches)
    state, rest = dataset.state_dict(), ids_of(batches)
    dataset.load_state_dict(state)
    dataset.set_epoch(0)
    assert ids_of(dataset) == rest
    dataset.load_state_dict(state)
    dataset.set_epoch(1)
    assert len(joined(ids_of(dataset))) == COUNT


def test_equal_batches_are_not_counted_again(source, monkeypatch):
    options = {"rank": 0, "world_size": 4, "equal_batches": True}
    dataset, resumed = dataset_of(source, **options), dataset_of(source, **options)
    batches = iter(dataset)
    next(batches)
    resumed.load_state_dict(dataset.state_dict())
    rest, reads = ids_of(batches), watch_reads(monkeypatch, f"{source}/c.tfrecord.gz")
    assert ids_of(iter(resumed)) == rest
    assert not reads


def test_a_state_from_elsewhere_is_refused(source):
    dataset = dataset_of(source, shuffle=0)
    next(iter(dataset))
    state = dataset.state_dict()
    for name, value in [("shuffle", 1), ("batch_size", 5), ("schema", {"id": pa.int32()})]:
        with pytest.raises(pbstream.Error, match=f"other options: {name}$"):
            dataset_of(source, **{"shuffle": 0, name: value}).load_state_dict(state)
    with pytest.raises(pbstream.Error, match="other files"):
        dataset_of(f"{source}/[ab]*", shuffle=0).load_state_dict(state)
    other_rank = dataset_of(source, shuffle=0, rank=1, world_size=2)
    other_rank.load_state_dict(state)
    with pytest.raises(pbstream.Error, match=r"rank 0 of 1, and this is .* rank 1 of 2"):
        iter(other_rank)


def test_a_dataset_does_not_speak_for_its_workers(source):
    dataset = dataset_of(source)
    next(iter(DataLoader(dataset, None, num_workers=1)))
    with pytest.raises(pbstream.Error, match="StatefulDataLoader"):
        dataset.state_dict()
    dataset.set_epoch(1)
    assert dataset.state_dict()["epoch"] == 1


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_stateful_loader(source, workers, persistent):
    def loader_at(epoch):
        dataset = dataset_of(source, shuffle=0)
        if epoch is not None:
            dataset.set_epoch(epoch)
        return StatefulDataLoader(dataset, None, num_workers=workers, persistent_workers=persistent)

    loader, whole, states = loader_at(2), [], []
    for batch in loader:
        whole += ids_of([batch])
        states.append(loader.state_dict())
    after_the_epoch = loader.state_dict()
    loader.dataset.set_epoch(3)
    following = ids_of(loader)
    for done in (1, 8, len(whole) - 1, len(whole)):
        resumed = loader_at(None)
        resumed.load_state_dict(states[done - 1])
        assert ids_of(resumed) == whole[done:]
        resumed.dataset.set_epoch(3)
        assert ids_of(resumed) == following != whole
    resumed = loader_at(3)
    resumed.load_state_dict(after_the_epoch)
    assert ids_of(resumed) == following


def test_two_ranks_that_are_killed_and_resumed_see_each_record_once(source, tmp_path):
    command = [sys.executable, "-m", "tests.training.ranks", source, tmp_path]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}

    def run(stop, contexts):
        ranks = [
            subprocess.Popen(
                [*command, str(rank), context, str(stop)], cwd=ROOT, env=env, process_group=0
            )
            for rank, context in enumerate(contexts)
        ]
        try:
            statuses = [rank.wait(200) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
        saved = (pickle.loads((tmp_path / f"rank-{rank}").read_bytes()) for rank in (0, 1))
        return statuses, [epochs for epochs, _ in saved]

    statuses, (stopped, _) = run(41, ["fork", "fork"])
    assert -signal.SIGKILL in statuses
    assert 0 < len(stopped[1]) < len(stopped[0])
    statuses, (first, second) = run(0, ["fork", "spawn"])
    assert statuses == [0, 0]
    assert len(first) == 3
    for ours, theirs in zip(first, second, strict=True):
        assert len(ours) == len(theirs)
        assert len(joined(ours)) != len(joined(theirs))
        assert sorted(joined(ours + theirs)) == list(range(COUNT))
    assert set(joined(first[0])) != set(joined(first[1]))


def test_the_example_learns_and_resumes_as_if_never_stopped(tmp_path):
    image_module = pytest.importorskip("PIL.Image")

    def example(number):
        label, file = number // 160, io.BytesIO()
        color = (label % 2 * 200, label // 2 * 200, number % 50)
        image_module.new("RGB", (8, 8), color).save(file, "PNG")
        return pbstream.example({"image": file.getvalue(), "label": label})

    pbstream.write(tmp_path / "train@3", map(example, range(640)))
    command = [sys.executable, ROOT / "examples/image_classifier.py", f"{tmp_path}/train-*"]
    whole = subprocess.check_output([*command, tmp_path / "one"], text=True).splitlines()
    first, *_, last = (float(re.findall(r"loss (\S+)", line)[0]) for line in whole)
    assert last < first / 2
    command.append(tmp_path / "two")
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as stopped:
        stopped.stdout.readline()
        os.killpg(stopped.pid, signal.SIGKILL)
    rest = subprocess.check_output(command, text=True).splitlines()
    assert 0 < len(rest) < len(whole)
    assert rest == whole[-len(rest) :]
