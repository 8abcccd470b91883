"""A folder or a glob is a dataset: whole, once, and without what lies beside it."""

import errno
import gzip
import os
import shutil
import tarfile
import zipfile
from glob import glob
from pathlib import Path

import pyarrow as pa
import pytest

import pbstream
from pbstream import NoMatchError
from pbstream.cli.app import run
from pbstream.protos import Example
from tests.formats.support import python, read_all
from tests.wire import T

FIVE = [pbstream.example({"id": number}).SerializeToString() for number in range(5)]
NUMPY = b"\x93NUMPY\x01\x00v\x00{'descr': '<i8'}" + bytes(99)
NOISE = bytes(range(255, -1, -1)) * 4


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(files):
    for name, data in files.items():
        (path := Path("d", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


@pytest.fixture
def three_of_four():
    pbstream.write("d/train@4", FIVE * 200)
    os.remove("d/train-00002-of-00004")


def on_beam(source, **options):
    beam = pytest.importorskip("pbstream.beam")
    return beam.run_convert(source, "out", None, ["--runner=FnApiRunner"], **options).written


def by_transform(source, **options):
    beam = pytest.importorskip("apache_beam")
    from pbstream.beam import ReadRecords, WriteRecords

    try:
        with beam.Pipeline(argv=["--runner=FnApiRunner"]) as pipeline:
            _ = pipeline | ReadRecords(source, **options) | WriteRecords("out", overwrite=True)
    except RuntimeError as error:
        raise NoMatchError(str(error)) from error
    return pbstream.count("out")


def by_loader(source, **options):
    torch = pytest.importorskip("pbstream.torch")
    return sum(
        len(each["id"])
        for each in torch.BatchDataset(
            source, Example, batch_size=99, schema={"id": pa.int64()}, **options
        )
    )


FRONTS = [
    pytest.param(lambda source, **o: len(read_all(source, **o)), id="read"),
    pytest.param(pbstream.count, id="count"),
    pytest.param(lambda source, **o: len(pbstream.read_table(source, Example, **o)), id="table"),
    pytest.param(lambda source, **o: len(pbstream.Dataset(source, **o)), id="Dataset"),
    pytest.param(lambda source, **o: pbstream.write_index(source, **o).written, id="index"),
    pytest.param(lambda source, **o: pbstream.convert(source, "out", **o).written, id="convert"),
    pytest.param(by_loader, marks=pytest.mark.slow),
    pytest.param(on_beam, marks=pytest.mark.slow),
    pytest.param(by_transform, marks=pytest.mark.slow),
]


@pytest.mark.parametrize("front", FRONTS)
def test_a_missing_shard(three_of_four, front):
    for source in "d/train-*", "d", "d/train@4":
        with pytest.raises(NoMatchError, match="train-00002-of-00004 is missing"):
            front(source)
    assert front(["d/train-*", "absent*"], allow_missing=True) == 750


@pytest.mark.parametrize("front", FRONTS)
def test_nothing_at_all_may_be_allowed(front):
    assert front(["absent*", "absent@2", "absent"], allow_missing=True) == 0


def test_only_shards_that_would_match_are_missed(three_of_four):
    assert pbstream.count("d/train-0000[01]-*") == 500
    assert pbstream.count(sorted(glob("d/*"))) == 750
    assert pbstream.verify("d", allow_missing=True).ok


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["a-001-of-002.gz", "a-002-of-002.gz"], None),
        (["a-001-of-003", "a-003-of-003"], "a-002-of-003"),
        (["a_0_of_2"], "a_1_of_2"),
        (["a-00000-of-00002-0a1b2c3d4e5f6071", "a-00001-of-00002-ffeeddccbbaa9988"], None),
        (["a-00000-of-00001.train", "a-00000-of-00001.test", "b-00000-of-00001"], None),
    ],
)
def test_other_programs_shard_names(names, missing):
    make(dict.fromkeys(names, T(b"a")))
    assert [error.path for error in pbstream.verify("d").errors] == [f"d/{missing}"] * bool(missing)


@pytest.mark.parametrize("other", ["d/train@2.tfrecord", "d/train@4.tfrecord.gz"])
def test_two_sets_with_one_stem(other):
    pbstream.write("d/train@4.tfrecord", FIVE)
    pbstream.write(other.replace("d/", "e/"), FIVE)
    shutil.copytree("e", "d", dirs_exist_ok=True)
    for front in pbstream.count, pbstream.verify:
        with pytest.raises(pbstream.Error, match="two sets"):
            front("d/train-*", allow_missing=True)
    assert run(["count", *glob("d/*")]) == 1
    assert pbstream.count("d/train-*-of-00004.tfrecord") == 5


def test_the_command_takes_names_that_a_shell_expanded_as_their_glob(three_of_four, capfd):
    names = sorted(glob("d/train-*"))
    for words, status, out, error in [
        (["count", *names], 1, "", "--allow-missing"),
        (["convert", *names, "out"], 1, "", "train-00002-of-00004 is missing"),
        (["index", *names], 1, "", "train-00002-of-00004 is missing"),
        (["count", *names, "--allow-missing"], 0, "750", ""),
        (["count", *names[:2]], 0, "500", ""),
        (["verify", *names], 3, "train-00002-of-00004", ""),
        (["head", *names], 0, "int64", "train-00002-of-00004 is missing"),
        (["head", "d/train@4"], 0, "int64", "train-00002-of-00004 is missing"),
        (["convert", *names, "out", "--allow-missing"], 0, "", "750"),
        *(([verb, "absent*", "--allow-missing"], 0, "", "") for verb in ("count", "cat", "verify")),
        (["convert", "absent*", "none", "--allow-missing"], 0, "", ""),
    ]:
        assert run(words) == status, words
        said = capfd.readouterr()
        assert out in said.out and error in said.err, words


BESIDE = {
    "_temporary/0/part-0": T(*FIVE),
    "beam-temp-part-0f1e/7a.part": T(*FIVE),
    "part-1._COPYING_": T(*FIVE)[:-3],
    "_part-1-0.in-progress": T(*FIVE),
    "_committed_42": b'{"added":["part-0"],"removed":[]}\n',
    "_started_42": b"",
    "_tf_record_spec.json": b'{"version":1}',
    "_inferred_schema.pb": b"\n\x06\n\x02id\x18\x02",
    "info.json": b'{"records": 5}\n',
    "dataset_info.json": b'{\n  "name": "d"\n}\n',
    "label_map.pbtxt": b'item {\n  id: 1\n  name: "cat"\n}\n',
    "labels.txt": "\ufeffcat\r\ndog\r\n".encode("utf-16-le"),
    "README.md": "\u00c9tude\n".encode(),
    "LICENSE": b"Permission is granted.\n",
    "part-0.spec": T(b"\n\x01a"),
}


@pytest.mark.parametrize("name", BESIDE)
def test_what_lies_beside_records_is_passed_over(name, capfd):
    make({"part-0": T(*FIVE), name: BESIDE[name]})
    assert read_all("d") == read_all("d/*") == FIVE
    assert pbstream.verify("d").passed_over == ["d/" + name.partition("/")[0]]
    assert (run(["count", "d"]), run(["verify", "d"])) == (0, 0)
    assert capfd.readouterr().out.startswith(f"5\npassed over d/{name.partition('/')[0]}\n")


def test_records_with_names_like_metadata_are_read():
    make({"_a-00000-of-00001": T(b"1"), "_b": T(b"2"), "c.txt": T(b"3"), "k=_v/a": T(b"4")})
    make({"_temporary/a": T(b"5"), "info.json": b"{}\n"})
    assert read_all("d") == [b"1", b"2", b"3", b"4"]
    assert read_all("d/_temporary/*") == read_all("d/_temporary/a") == [b"5"]


def test_sparks_json_output():
    line = b'{"features": {"feature": {"id": {"int64List": {"value": ["1"]}}}}}\n'
    make({"part-0.json": line, "part-1.json": line, "_SUCCESS": b"", "README.md": b"Words.\n"})
    make({"_committed_42": BESIDE["_committed_42"]})
    assert pbstream.count("d", Example) == 2


@pytest.mark.parametrize("damage", [NOISE, bytes(999), b"version https://git-lfs.github.com\n"])
@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("_part-0", "_part-1"),
        ("a-0.txt", "a-1.txt"),
        ("a-00000-of-00001.tfrecord", "_extra.tfrecord"),
        ("a-00000-of-00001", "extra"),
        ("a-00000-of-00001.pb", "extra.pb"),
        ("a-00000-of-00001", "extra.parquet"),
        ("_a-00000-of-00002", "_a-00001-of-00002"),
    ],
)
def test_a_damaged_shard_is_not_metadata(good, bad, damage):
    make({good: T(*FIVE), bad: damage})
    assert [error.path for error in pbstream.verify("d").errors][:1] == [f"d/{bad}"]


def test_other_formats_are_metadata_only_beside_a_whole_set():
    make({"a": T(*FIVE), "b.npy": NUMPY})
    with pytest.raises(pbstream.CorruptError, match=r"d/b\.npy.*NumPy.*glob"):
        read_all("d")
    os.rename("d/a", "d/a-00000-of-00001")
    make({"labels.csv": b"id,name\n1,cat\n", "stats.jsonl": b'{"n": 5}\n', "vocab.model": NOISE})
    assert read_all("d") == FIVE


@pytest.mark.parametrize("name", ["b.jsonl", "b.parquet"])
def test_records_mixed_with_documents(name):
    make({"a1.tfrecord": T(*FIVE)})
    pbstream.write(f"d/{name}", FIVE, Example)
    with pytest.raises(pbstream.Error, match=rf"d/{name} is .*d/\*\.tfrecord"):
        pbstream.read("d", Example)


@pytest.mark.parametrize("name", ["a.tfrecord", "train-00000-of-00001"])
def test_a_document_with_no_suffix_is_no_further_record(name):
    make({name: T(*FIVE), "info": b'{"classes": 10}\n'})
    with pytest.raises(pbstream.Error, match=rf"d/info is jsonl, but d/{name} is tfrecord"):
        pbstream.read("d", Example)


def test_a_log_folder():
    events = {f"{run}/events.out.tfevents.1.host": T(run.encode()) for run in ("eval", "train")}
    make({**events, "hparams.yaml": b"rate: 1\n", "checkpoint": b'path: "ckpt-1"\n'})
    make(
        {"ckpt-1.data-00000-of-00002": NOISE, "ckpt-1.index": NOISE, "model/saved_model.pb": NOISE}
    )
    assert read_all("d") == [b"eval", b"train"]
    shutil.rmtree("d")
    make({**events, "x.tfrecord": T(b"data")})
    assert b"data" in read_all("d")


def test_a_file_reached_twice_is_read_once():
    pbstream.write("d/v2/train@2", FIVE)
    os.symlink("v2", "d/latest")
    os.symlink("..", "d/v2/up")
    os.link("d/v2/train-00000-of-00002", "d/first")
    assert pbstream.verify("d").paths == sorted(glob("d/v2/train-*"))
    assert read_all("d") == read_all("d/*/train-*") == FIVE


def test_equal_shards_may_be_links_to_one_file():
    make({".blob": T(b"a")})
    for shard in range(2):
        os.symlink(".blob", f"d/train-0000{shard}-of-00002")
    assert read_all("d") == [b"a", b"a"]


def test_archives():
    make(
        {
            "train/a.tfrecord": T(*FIVE[:2]),
            "train/b.tfrecord": T(*FIVE[2:]),
            "train/README": b"Hi\n",
        }
    )
    with zipfile.ZipFile("set.zip", "w") as archive, tarfile.open("set.tar", "w") as tar:
        for path in glob("d/train/*"):
            archive.write(path, path[2:])
            tar.add(path, path[2:])
    Path("set.tar.gz").write_bytes(gzip.compress(Path("set.tar").read_bytes()))
    for source in "zip://train/*.tfrecord::set.zip", "zip://train::set.zip", "tar://**/*::set.tar":
        assert read_all(source) == pbstream.Dataset(source)[:] == FIVE, source
    for name in "set.zip", "set.tar", "set.tar.gz":
        with pytest.raises(pbstream.CorruptError, match=rf"archive.*{name[4:7]}://"):
            read_all(name)


@pytest.mark.parametrize("more", [0, 1])
def test_cp_over_a_file_that_is_being_read(more):
    old, new = [b"o" * 1008] * 1024, [b"n" * 1008] * (1024 + more)
    make({"file": T(*old), "new": T(*new)})
    os.utime("d/file", (1, 1))
    reader, dataset, given = pbstream.read("d/file"), pbstream.Dataset("d/file"), []
    assert next(reader) == dataset[0] == old[0]
    shutil.copyfile("d/new", "d/file")
    for read in lambda: given.extend(reader), lambda: dataset[1000]:
        with pytest.raises(pbstream.StorageError, match="has changed"):
            read()
    assert set(given) == {old[0]}


def test_appending_to_a_file_that_is_being_read_is_no_change():
    make({"file": T(*(old := [b"o" * 1008] * 1024))})
    reader = pbstream.read("d/file")
    next(reader)
    pbstream.write("d/file", [b"more"], append=True)
    assert list(reader) == old[1:]


def test_a_set_rewritten_under_a_dataset():
    pbstream.write("set@2", [b"old 1", b"old 2"])
    for path in glob("set-*"):
        os.utime(path, (1, 1))
    dataset = pbstream.Dataset("set@2")
    assert dataset[0] == b"old 1"
    pbstream.write("set@2", [b"new 1", b"new 2"], overwrite=True)
    with pytest.raises(pbstream.StorageError, match="was replaced"):
        dataset[1]


def test_a_log_that_an_appender_holds_is_not_replaced():
    with pbstream.Writer("log", append=True) as log:
        log.write(b"one")
        log.flush()
        with pytest.raises(pbstream.Error, match="another writer"):
            pbstream.convert("log", "log", overwrite=True)
        log.write(b"two")
    assert (read_all("log"), os.listdir()) == ([b"one", b"two"], ["log"])


def test_nor_is_one_that_was_appended_to_during_the_job():
    pbstream.write("log", [b"one"])

    def appending(record):
        pbstream.write("log", [b"two"], append=True)
        return record

    with pytest.raises(pbstream.Error, match="another writer"):
        pbstream.convert("log", "log", map=appending, jobs=1, overwrite=True)
    assert read_all("log") == [b"one"]


def test_systems_that_refuse_a_pattern_as_a_name(monkeypatch):
    def stat(path, *arguments, real=os.stat, **options):
        if "*" in str(path):
            raise OSError(errno.EINVAL, "The filename syntax is incorrect")
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "stat", stat)
    pbstream.write("train@*", FIVE)
    assert read_all("train-*") == read_all("train@*") == FIVE


def test_file_systems_without_permissions_or_a_folders_sync(monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    pbstream.write("train@2", [])
    monkeypatch.setattr(os, "chmod", unsupported)
    monkeypatch.setattr(os, "fsync", lambda file: os.path.isdir(file) and unsupported())
    pbstream.write("train@2", FIVE, overwrite=True)
    assert read_all("train@2") == FIVE


def test_a_dataset_with_few_descriptors():
    pbstream.write("set@100", FIVE * 20)
    code = """
        import resource, pbstream
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        datasets = [pbstream.Dataset("set@100") for _ in range(5)]
        print([len(dataset[:]) for dataset in datasets])
    """
    assert python(code) == b"[100, 100, 100, 100, 100]\n"
