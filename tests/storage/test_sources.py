import io
import os
import zipfile
from pathlib import Path

import pytest

import pbstream
from pbstream import NoMatchError
from tests.formats.support import COMPRESS, python, read_all, skipping
from tests.wire import T


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    """Files that each hold their own name."""
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(T(name.encode()))


def names(source):
    return " ".join(record.decode() for record in pbstream.read(source))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("d/b", "d/b"),
        (Path("d/b"), "d/b"),
        ("d", "d/a.x d/b d/e/c.x d/e/f/g.x"),
        ("d/e/", "d/e/c.x d/e/f/g.x"),
        ("d/*.x", "d/a.x"),
        ("d/**/*.x", "d/a.x d/e/c.x d/e/f/g.x"),
        ("**/g.?", "d/e/f/g.x"),
        ("d/[ab]*", "d/a.x d/b"),
        ("d/*/../b", "d/e/../b"),
        ("d/.hidden", "d/.hidden"),
        ("x[1]", "x[1]"),
        ("x[12]", "x1"),
        ("run[1]/*", "run[1]/a"),
        ("me@2", "me@2"),
        (["d/b", ("x1", "d/*.x"), "d/b"], "d/b x1 d/a.x d/b"),
    ],
)
def test_names(source, expected):
    make("d/b", "d/a.x", "d/e/c.x", "d/e/f/g.x", "x[1]", "x1", "run[1]/a", "me@2")
    make("d/.hidden", "d/.work/h.x", "d/_SUCCESS", "d/b.idx", "d/a.tfindex")
    assert names(source) == expected.replace("e/../", "")


def test_a_file_url_and_the_home_folder(tmp_path, monkeypatch):
    make("a")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert names([f"file://{tmp_path}/a", "~/a"]) == "a a"


@pytest.mark.parametrize("source", ["absent", "absent*", "empty", "", [], "a@2", ["a", "absent"]])
def test_no_match_is_an_error_at_once(source):
    make("a", "empty/_SUCCESS")
    with pytest.raises(NoMatchError):
        pbstream.read(source)


def test_shard_sets():
    make("s-00000-of-00002.x", "s-00001-of-00002.x")
    assert names("s@2.x") == names("s@*.x") == "s-00000-of-00002.x s-00001-of-00002.x"
    make("s-00001-of-00003.x")
    with pytest.raises(pbstream.Error, match="sets of 2 and 3"):
        pbstream.read("s@*.x")
    with pytest.raises(NoMatchError, match=r"s-00000-of-00003\.x is missing, and 1 more"):
        pbstream.read("s@3.x")


def test_a_dangling_link_is_not_passed_over():
    make("d/a")
    os.symlink("gone", "d/b")
    with pytest.raises(FileNotFoundError):
        names("d")


def test_only_the_foreign_file_of_a_folder_is_named():
    make("d/a.tfrecord")
    Path("d/b.npy").write_bytes(b"\x93NUMPY\x01\x00v\x00{'descr': '<i8'}" + bytes(99))
    Path("d/_SUCCESS").write_text("done")
    Path("d/a.tfrecord.idx").write_text("0 28\n")
    records, errors = skipping("d")
    assert (records, [error.path for error in errors]) == ([b"d/a.tfrecord"], ["d/b.npy"])


class OnlyRead:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


class BufferedWithoutRead1(OnlyRead, io.BufferedIOBase):
    pass


@pytest.mark.parametrize("kind", [io.BytesIO, OnlyRead, BufferedWithoutRead1])
def test_file_objects_stay_open(kind):
    file = kind(COMPRESS["gzip"](T(b"a")))
    assert read_all(file) == [b"a"]
    assert not getattr(file, "closed", False)


def test_a_file_object_is_read_from_where_it_stands():
    file = io.BytesIO(b"header" + T(b"a"))
    file.seek(6)
    assert read_all(file) == [b"a"]


@pytest.mark.parametrize("source", ["sys.stdin.buffer", "'/dev/stdin'"])
def test_gzip_on_standard_input(source):
    code = f"import sys, pbstream; print(list(pbstream.read({source})))"
    assert python(code, input=COMPRESS["gzip"](T(b"a"))) == b"[b'a']\n"


@pytest.mark.parametrize(("source", "advice"), [(b"data", "BytesIO"), (io.StringIO(), "text mode")])
def test_what_is_no_source(source, advice):
    with pytest.raises(pbstream.Error, match=advice):
        pbstream.read(source)


def test_chained_urls(tmp_path):
    with zipfile.ZipFile("archive.zip", "w") as archive:
        archive.writestr("inner", T(b"a"))
    assert read_all(f"zip://inner::{tmp_path}/archive.zip") == [b"a"]
    pbstream.write(f"memory://{tmp_path.name}/file", [b"b"])
    assert read_all(f"simplecache::memory://{tmp_path.name}/file") == [b"b"]


class TestChangesDuringReading:
    @pytest.mark.parametrize("in_place", [False, True])
    @pytest.mark.parametrize("new", [[b"x"], [b"x", b"y", b"z"]])
    def test_a_file_rewritten_before_it_is_opened_is_read_whole(self, new, in_place):
        pbstream.write("file", [b"a", b"b"])
        reader = pbstream.read("file")
        if in_place:
            Path("file").write_bytes(T(*new))
        else:
            pbstream.write("file", new)
        assert list(reader) == new

    @pytest.mark.parametrize("source", ["set@2", "set-*"])
    def test_old_and_new_shards_are_never_mixed(self, source):
        pbstream.write("set@2", [b"old 1", b"old 2"])
        reader = pbstream.read(source)
        assert next(reader) == b"old 1"
        pbstream.write("set@2", [b"new 1", b"newer 2"], overwrite=True)
        with pytest.raises(pbstream.Error, match="was replaced"):
            next(reader)

    def test_a_file_that_shrinks_to_a_boundary_has_not_ended(self):
        pbstream.write("file", [bytes(1008)] * 1024)
        reader = pbstream.read("file")
        next(reader)
        os.truncate("file", 512 * 1024)
        with pytest.raises(pbstream.Error, match="has changed"):
            list(reader)
