"""One suite for the disk and every store, by fsspec and by Beam's clients."""

import gzip
import os
import random
import shutil
import subprocess
import sys

import pytest

import pbstream
from pbstream import NoMatchError, OutputExistsError
from pbstream.protos import Example
from pbstream.storage import upload
from pbstream.storage.stores import gcs, s3
from tests.storage.places import OBJECT_STORES, on
from tests.wire import T

MIB = 1 << 20
SMALL = [b"record %d" % number for number in range(10)]


def large(mebibytes, seed=0):
    """Frames of 64 KiB, so that a cut at a round offset falls between two records."""
    return [random.Random(seed + n).randbytes((64 << 10) - 16) for n in range(16 * mebibytes)]


@on()
def test_names_globs_folders_and_sets(place):
    keys = ["in[1]/a b+%41#.x", "in[1]/d/e/b.x", "in1/c", "s-00000-of-00002", "s-00001-of-00002"]
    for key in [*keys, "in[1]/.hidden", "in[1]/_temporary/0/a"]:
        place.put(key, T(key.encode()))
    place.put("in1/empty", b"")
    for source, found in {
        keys[0]: [0],
        "in[1]": [0, 1],
        "in[1]/*.x": [0],
        "in?/": [2],
        "**/b.x": [1],
        "s@2": [3, 4],
        "s-*": [3, 4],
        "": [2, 0, 1, 3, 4],
    }.items():
        assert place.read(place / source) == [keys[at].encode() for at in found], source
    for source in "absent", "absent/*", "in[1]/*.y", "s@3":
        with pytest.raises(NoMatchError):
            place.read(place / source)


@on()
def test_a_set_is_written_replaced_and_leaves_nothing_behind(place):
    place.put("in", T(*SMALL))
    place.put("out [1]/set-00002-of-00003", T(b"stale"))
    place.put("out [1]/set-00000-of-00002", T(b"old"))
    with pytest.raises(OutputExistsError):
        place.convert(place / "in", place / "out [1]/set@2")
    twice = ["--direct_runner_bundle_repeat=1"]
    place.convert(place / "in", place / "out [1]/set@2", flags=twice, overwrite=True)
    place.convert(place / "in", place / "none", limit=0)
    assert place.contents() == {
        "in": T(*SMALL),
        "none": b"",
        "out [1]/set-00000-of-00002": T(*SMALL[:5]),
        "out [1]/set-00001-of-00002": T(*SMALL[5:]),
    }


@on("gcs s3 azure hdfs", "beam")
def test_transforms_read_and_write(place):
    import apache_beam as beam

    from pbstream.beam import ReadRecords, WriteRecords

    place.put("in/a", T(*SMALL[:6]))
    place.put("in/b.gz", gzip.compress(T(*SMALL[6:])))
    with beam.Pipeline(argv=place.flags) as pipeline:
        _ = pipeline | ReadRecords(place / "in/*") | WriteRecords(place / "out/set@2")
    assert sorted(place.read(place / "out")) == SMALL
    assert len(place.keys()) == 4


@on("gcs")
def test_the_main_job_on_real_files(place, corpus):
    records = list(pbstream.read(corpus / "tfx-cifar10/cifar10_test.tfrecord"))
    place.put("train-00000-of-00002", T(*records[:40]))
    place.put("train-00001-of-00002", T(*records[40:]))
    command = [sys.executable, "-m", "pbstream", "convert", place / "train-*"]
    command += [place / "clean@4.tfrecord.gz", "--where", "label < 5"]
    workers = ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]
    subprocess.run(command + (place.flags + workers) * place.on_beam, check=True)
    found = {key: data for key, data in place.contents().items() if not key.startswith("train")}
    assert list(found) == [f"clean-0000{shard}-of-00004.tfrecord.gz" for shard in range(4)]
    labels = [Example.FromString(each).features.feature["label"].int64_list for each in records]
    wanted = [each for each, label in zip(records, labels, strict=True) if label.value[0] < 5]
    assert 0 < len(wanted) < len(records)
    assert b"".join(map(gzip.decompress, found.values())) == T(*wanted)


@on("gcs azure")
def test_objects_that_share_a_name_with_a_folder(place):
    place.put("data", b"")
    place.put("data/", b"")
    place.put("data/a", T(b"1"))
    place.put("data/a/b", T(b"2"))
    place.put("data/c_$folder$", b"")
    place.put("data/c//d", T(b"3"))
    place.put("data//e", T(b"4"))
    for source in "data", "data/", "data/*", "d*", "data/**/*":
        assert sorted(place.read(place / source)) == [b"1", b"2", b"3", b"4"], source
    assert place.read(place / "data/a") == [b"1", b"2"]


@on(OBJECT_STORES)
def test_an_object_that_is_marked_as_gzip(place):
    records = [pbstream.example({"id": number}).SerializeToString() for number in range(2000)]
    delimited = b"".join(bytes([len(record)]) + record for record in records)
    place.put("log.pb", gzip.compress(delimited), encoding="gzip")
    place.put("log.tfrecord", gzip.compress(T(*records)), encoding="gzip")
    assert place.read(place / "log.pb") == place.read(place / "log.tfrecord") == records


@on("gcs s3 azure hdfs")
def test_a_read_is_pinned_to_the_version_that_was_listed(place):
    place.put("file", T(*(old := large(9))))
    [input] = place.inputs(place / "file")
    with input.open() as file:
        assert file.read(MIB) == T(*old[:16])
        place.put("file", T(*large(9, seed=1)))
        file.seek(8 * MIB)
        with pytest.raises(pbstream.Error, match="was replaced"):
            file.read(MIB)


@on()
def test_a_set_replaced_under_a_dataset(place):
    for shard in range(2):
        place.put(f"set-0000{shard}-of-00002", T(b"old %d" % shard))
    dataset = pbstream.Dataset(place.inputs(place / "set@2"))
    assert dataset[0] == b"old 0"
    for shard in range(2):
        place.put(f"set-0000{shard}-of-00002", T(b"new %d" % shard))
    for number in range(2):
        with pytest.raises(pbstream.Error, match="has changed"):
            dataset[number]


@on(OBJECT_STORES)
def test_a_large_file_goes_up_and_is_copied_in_parts(place, monkeypatch):
    monkeypatch.setattr(upload, "PART_SIZE", 5 * MIB)
    monkeypatch.setattr(gcs, "MOST_COMPOSED", 2)
    monkeypatch.setattr(s3, "LARGEST_PLAIN_COPY", MIB)
    monkeypatch.setattr(s3, "COPIED_PART", 6 * MIB)
    filesystem, path = place.locator(place / "staged")
    data, file = T(*large(11)), filesystem.create(path)
    place.proxy.reset(delay=0.1)
    file.write(data)
    filesystem.finish(file)
    assert place.proxy.peak >= 2
    filesystem.rename(path, place / "file")
    assert place.contents() == {"file": data}


def test_parts_grow_so_that_ten_thousand_hold_the_largest_object():
    file, sizes = upload.Upload(s3.S3(None), "s3://bucket/key"), []
    for _ in range(10_000):
        sizes.append(file._part_size())
        file._tags.append("")
    assert sum(sizes) > 5 << 40
    assert 5 * MIB <= min(sizes) <= max(sizes) <= 5 << 30


@on(OBJECT_STORES, "fsspec")
def test_an_interrupted_upload_leaves_nothing(place):
    with pytest.raises(KeyboardInterrupt), pbstream.Writer(place / "file") as writer:
        writer.write_all(large(12))
        raise KeyboardInterrupt
    assert any(request.is_change for request in place.proxy.requests)
    assert place.keys() == []


@on("gcs s3 azure hdfs", "fsspec")
def test_worker_processes_and_forks_have_clients_of_their_own(place):
    place.put("in", T(*(records := large(1))))
    place.convert(place / "in", place / "out@3.zst", map=lambda each: each[:9], jobs=2)
    assert place.read(place / "out@3.zst") == [each[:9] for each in records]
    dataset = pbstream.Dataset(place / "in")
    assert dataset[0] == records[0]
    if not (child := os.fork()):
        try:
            os._exit(dataset[3:5] != records[3:5])
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@on("gcs", "fsspec")
def test_a_listing_of_many_pages(place):
    for number in range(1100):
        place.put(f"d/{number % 50}/{number:04}", T(b"%d" % number))
    assert len(place.inputs(place / "d")) == len(place.inputs(place / "d/*/*")) == 1100
    assert len(place.proxy.listings) <= 4


@on("gcs s3 azure", "beam")
def test_one_attempt_at_a_commit_may_overtake_another(place, monkeypatch):
    from pbstream.storage.shared_output import SharedOutput

    place.put("set-00000-of-00001", T(b"old"))
    first, second = (
        SharedOutput(*place.locator(place / "set@1"), overwrite=True, run="run") for _ in range(2)
    )
    first.begin()
    first.filesystem.write_bytes(part := first.staged("part"), T(b"new"))
    real = first.filesystem.place

    def overtaken(*arguments):
        second.commit([part])
        second.end()
        real(*arguments)

    monkeypatch.setattr(first.filesystem, "place", overtaken)
    with pytest.raises(pbstream.Error, match="has ended"):
        first.commit([part])
    assert place.contents() == {"set-00000-of-00001": T(b"new")}


@pytest.mark.slow
def test_any_other_file_system_of_beams(tmp_path):
    beam = pytest.importorskip("pbstream.beam")
    from apache_beam.io.filesystem import FileMetadata
    from apache_beam.io.localfilesystem import LocalFileSystem

    def local(url):
        return str(tmp_path / url.removeprefix("toy://").replace("/", "+"))

    class Toy(LocalFileSystem):
        """Flat, like an object store."""

        scheme = classmethod(lambda cls: "toy")
        has_dirs = staticmethod(lambda: False)
        exists = staticmethod(lambda url: os.path.exists(local(url)))
        open = staticmethod(lambda url, *_: open(local(url), "rb"))  # noqa: SIM115
        create = staticmethod(lambda url, *_: open(local(url), "wb"))  # noqa: SIM115
        copy = staticmethod(lambda old, new: shutil.copy(*map(local, old + new)) and None)
        delete = staticmethod(lambda urls: os.remove(*map(local, urls)))
        report_lineage = staticmethod(lambda *_: None)

        def metadata(self, url):
            return FileMetadata(url, os.path.getsize(local(url)), os.path.getmtime(local(url)))

        def _list(self, prefix):
            urls = (f"toy://{name.replace('+', '/')}" for name in os.listdir(tmp_path))
            return [self.metadata(url) for url in urls if url.startswith(prefix)]

    (tmp_path / "b+in+a").write_bytes(T(*SMALL))
    (tmp_path / "b+out-00002-of-00003").write_bytes(T(b"stale"))
    beam.run_convert("toy://b/in", "toy://b/out@2", None, ["--runner=FnApiRunner"], overwrite=True)
    assert list(pbstream.read(tmp_path / "b+out@2")) == SMALL
    assert len(os.listdir(tmp_path)) == 3
