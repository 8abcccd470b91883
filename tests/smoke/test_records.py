import io
import os
import pickle
from pathlib import Path

import pytest

import pbstream
from pbstream.protos import Example


def read(source, **options):
    return list(pbstream.read(source, Example, **options))


@pytest.mark.parametrize(
    "name",
    [
        *("a.tfrecord", "a.tfrecord.gz", "a.tfrecord.zlib", "a.tfrecord.zst", "a.pb"),
        *("a@3.pb.gz", "memory://smoke/a@2.tfrecord"),
    ],
)
def test_round_trip(examples, name):
    pbstream.write(name, examples, overwrite=True)
    assert read(name) == examples
    assert pbstream.count(name) == 100


@pytest.mark.parametrize("suffix", ["gz", "zlib", "zst"])
@pytest.mark.parametrize("level", [None, 9])
def test_several_compressed_segments(suffix, level):
    records = [os.urandom(100) * 3000 for _ in range(10)]
    pbstream.write(f"a.tfrecord.{suffix}", records, level=level)
    assert list(pbstream.read(f"a.tfrecord.{suffix}")) == records


def test_appending_and_following(examples):
    for example in examples[:2]:
        with pbstream.Writer("log.tfrecord.gz", append=True) as log:
            log.write(example)
    with pbstream.read("log.tfrecord.gz", Example, follow=True) as log:
        assert [next(log), next(log)] == examples[:2]


def test_single_messages(examples):
    stream = io.BytesIO()
    pbstream.write_one(stream, examples[7])
    stream.seek(0)
    assert pbstream.read_one(stream, Example) == examples[7]


def test_damage(examples):
    Path("bad.tfrecord").write_bytes(Path("in.tfrecord").read_bytes().replace(b"item 50", b"X" * 7))
    with pytest.raises(pbstream.CorruptError):
        read("bad.tfrecord")
    assert not pbstream.verify("bad.tfrecord").ok
    pbstream.repair("bad.tfrecord", "mended.tfrecord")
    assert read("mended.tfrecord") == examples[:50] + examples[51:]


def test_random_access(examples):
    pbstream.write_index("in.tfrecord")
    dataset = pickle.loads(pickle.dumps(pbstream.Dataset("in.tfrecord", Example)))
    assert (len(dataset), dataset[42]) == (100, examples[42])
    assert read(dataset.position(90)) == examples[90:]


def test_shares_and_shuffling(examples):
    assert read("in.tfrecord", shard=(0, 2)) + read("in.tfrecord", shard=(1, 2)) == examples
    shuffled = read("in.tfrecord", shuffle=1)
    assert sorted(shuffled, key=lambda e: pbstream.to_dict(e)["id"]) == examples != shuffled


@pytest.mark.parametrize(
    ("where", "count"),
    [
        ("label < 5 and score >= 1", 46),
        ("name.startswith('item 1') or id in (2, 3)", 13),
        ("len(tokens) == 2 and any(token > 90 for token in tokens)", 3),
        (
            "hash(name) % 2 == 0",
            sum(pbstream.stable_hash(f"item {n}") % 2 == 0 for n in range(100)),
        ),
    ],
)
def test_where(examples, where, count):
    assert len(read("in.tfrecord", where=where)) == count
