"""What an earlier release wrote still opens whole."""

import shutil
from pathlib import Path

import pytest
from crc32c import crc32c

import pbstream
from pbstream.protos import Example

FRAMED = [
    *("a.be", "a.le", "a.pb", "a.pb.zst", "a.tfrecord", "set@3.tfrecord.gz"),
    *("a.tfrecord.gz", "a.tfrecord.zlib", "a.tfrecord.zst", "log.tfrecord.gz", "log.tfrecord.zlib"),
]
OTHERS = ["a.jsonl", "a.parquet", "a.txtpb"]
SEGMENTED = ["segments.tfrecord.gz", "segments.tfrecord.zst"]
FRAMINGS = {"a.be": {"framing": "fixed32be"}, "a.le": {"framing": "fixed32le"}}


def row(n):
    example = Example()
    features = example.features.feature
    features["id"].int64_list.value.append(n)
    features["label"].int64_list.value.append(n % 10)
    features["name"].bytes_list.value.append(b"item %d" % n)
    features["tokens"].int64_list.value.extend([n % 7] * (n % 5 + 1))
    if n % 2:
        features["mixed"].int64_list.value.append(n)
    else:
        features["mixed"].float_list.value.append(n + 0.5)
    if n % 3 == 0:
        features.get_or_create("sometimes")  # a key with no kind
    return example


ROWS = [row(n) for n in range(200)]


def read(source, **options):
    return list(pbstream.read(source, Example, **options))


@pytest.fixture(autouse=True)
def writable_copy(corpus, tmp_path, monkeypatch):
    shutil.copytree(corpus.parent / "released" / "2dff04d", tmp_path / "copy")
    for path in tmp_path.rglob("*"):
        path.chmod(0o755)
    monkeypatch.chdir(tmp_path / "copy")


def test_no_file_is_left_out():
    shards = [f"set-0000{number}-of-00003.tfrecord.gz" for number in range(3)]
    known = {*FRAMED, *OTHERS, *SEGMENTED, *shards, "plain.jsonl", "halfway", ".indexes"}
    assert {path.name for path in Path().iterdir()} == known - {"set@3.tfrecord.gz"}


@pytest.mark.parametrize("name", FRAMED + OTHERS)
def test_every_message_is_there(name):
    options = FRAMINGS.get(name, {})
    pbstream.convert(name, "out.tfrecord", Example, **options)
    assert read("out.tfrecord") == ROWS


@pytest.mark.parametrize("name", FRAMED)
def test_reading_and_verifying(name):
    options = FRAMINGS.get(name, {})
    assert read(name, **options) == ROWS
    report = pbstream.verify(name, Example, **options)
    assert (report.ok, report.records) == (True, 200)


def test_plain_json():
    pbstream.convert("plain.jsonl", "out.tfrecord", Example, plain=True)
    assert read("out.tfrecord") == ROWS


@pytest.mark.parametrize("name", SEGMENTED)
def test_segments(name):
    expected = [pbstream.example({"id": n, "pad": b"x" * 20_000}) for n in range(200)]
    assert read(name) == expected
    pbstream.convert(name, "out@3.tfrecord.gz", jobs=2)
    assert read("out@3.tfrecord.gz") == expected


@pytest.mark.parametrize("name", ["a.pb", "a.tfrecord.zst", "log.tfrecord.gz"])
def test_appending(name):
    with pbstream.Writer(name, append=True) as writer:
        writer.write(row(200))
    assert read(name) == [*ROWS, row(200)]


def test_the_stale_index_is_checked_and_can_be_renewed():
    assert pbstream.Dataset("a.tfrecord", Example)[:] == ROWS
    index = Path(".indexes/a.tfrecord.idx").read_bytes()
    pbstream.write_index("a.tfrecord")
    assert Path(".indexes/a.tfrecord.idx").read_bytes() == index
    assert pbstream.count("a.tfrecord") == 200


def test_the_stale_index_does_not_answer_for_another_file():
    Path("a.tfrecord").write_bytes(Path("halfway/.out@.tfrecord.pbstream/shard-0").read_bytes())
    held = read("a.tfrecord")
    assert 0 < pbstream.count("a.tfrecord") == len(held) < 200
    assert pbstream.Dataset("a.tfrecord", Example)[:] == held


def test_a_stamp_that_matches_its_file_is_still_believed():
    """Only the index can give this count, as a record in the file is damaged."""
    data, stamp = Path("a.tfrecord"), Path(".indexes/a.tfrecord.stamp")
    data.write_bytes(data.read_bytes().replace(b"item 100", b"X" * 8))
    now = data.stat()
    version = f"{now.st_size}:{now.st_mtime_ns}:{now.st_ino}:{now.st_ctime_ns}"
    line = b" ".join([*stamp.read_bytes().split()[1:-1], version.encode()])
    stamp.write_bytes(b"%d %s\n" % (crc32c(line), line))
    assert pbstream.count("a.tfrecord") == 200


def test_the_halfway_commit_is_completed():
    with pytest.raises(pbstream.Error, match="journal"):
        read("halfway/out-*")
    with pytest.raises(pbstream.OutputExistsError):
        pbstream.write("halfway/out@3.tfrecord", [])
    left = sorted(path.name for path in Path("halfway").iterdir())
    assert left == [f"out-0000{number}-of-00003.tfrecord" for number in range(3)]
    assert read("halfway/out-*") == ROWS
