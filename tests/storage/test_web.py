"""Web servers and the Hugging Face Hub."""

import gzip
import pickle
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

import pbstream
from pbstream import AccessError, NoMatchError, StorageError
from tests.formats.support import read_all
from tests.storage.servers import HOST, Hub, Website, free_ports, proxy_to, serving
from tests.storage.test_stores import MIB, SMALL, large
from tests.wire import T

pytestmark = pytest.mark.usefixtures("quick_retries")
RECORDS = large(3)


@pytest.fixture(params=[True, False], ids=["ranges", "no ranges"])
def website(request, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", HOST)
    data = T(*RECORDS)
    files = {"/file": data, "/file.gz?id=1": gzip.compress(data, 0), "/tiny": b"\0", "/empty": b""}
    with serving(Website, files=files, has_ranges=request.param, cuts=0, cut=MIB) as server:
        yield server


def test_files(website, tmp_path):
    url = f"{website.url}/file"
    assert read_all(url) == read_all(f"{url}.gz?id=1") == RECORDS
    assert read_all(pbstream.Position(url, 47, 47 << 16)) == RECORDS[-1:]
    assert read_all([f"{website.url}/tiny", f"{website.url}/empty"], framing="delimited") == [b""]
    pbstream.convert(url, tmp_path / "copy", jobs=2)
    assert read_all(tmp_path / "copy") == RECORDS
    with pytest.raises(NoMatchError):
        pbstream.read(f"{website.url}/absent")
    with pytest.raises(pbstream.Error, match="cannot be written"):
        pbstream.write(url, [])


def test_a_shard_set_needs_no_listing(website):
    website.files.update({f"/d/s-0000{n}-of-00002": T(SMALL[n]) for n in range(2)})
    assert read_all(f"{website.url}/d/s@2") == SMALL[:2]
    website.files["/d/"] = b'<a href="s-00000-of-00002">.</a>'
    with pytest.raises(NoMatchError, match="s-00001-of-00002 is missing"):
        pbstream.read(f"{website.url}/d/s-*")


def test_a_folder_with_a_page_of_links(tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", HOST)
    pbstream.write(tmp_path / "d/a", SMALL[:1])
    pbstream.write(tmp_path / "d/inner/b@2", SMALL[1:])
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        for folder in "/d", "/d/", "/", "":
            assert read_all(server.url + folder) == SMALL


@pytest.mark.parametrize(
    "links",
    [
        ["a%20b", "inner"],
        ["a%20b", "inner/c"],
        ["a%20b", "a b", "a%20b?download=1", "a%20b#top", "inner/", "inner", "inner/c"],
        ["./a%20b", "./inner/", "./", "../", "../other", "/", "/d/", "?C=N;O=D", "mailto:me"],
    ],
)
def test_each_linked_file_is_read_once(tmp_path, monkeypatch, links):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", HOST)
    for name, records in {"d/a b": SMALL[:1], "d/inner/c": SMALL[1:], "other": SMALL}.items():
        pbstream.write(tmp_path / name, records)
    (tmp_path / "d/index.html").write_text("".join(f'<a href="{each}">.</a>' for each in links))
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        assert read_all(f"{server.url}/d") == read_all(f"{server.url}/d/**") == SMALL


def test_a_dead_link_is_an_error_unless_a_glob_leaves_it_out(website):
    website.files.update({"/d/a": T(*SMALL), "/d/": b'<a href="a">.</a><a href="b">.</a>'})
    assert read_all(f"{website.url}/d/a*") == SMALL
    with pytest.raises(FileNotFoundError, match="/d/b"):
        read_all(f"{website.url}/d/*")


def test_a_shard_set_in_a_folder_that_may_not_be_listed(website):
    website.files.update({f"/d/s-0000{n}-of-00002": T(SMALL[n]) for n in range(2)})
    website.files.update({"/d/": 403, "/d/s@2": 403})
    assert read_all(f"{website.url}/d/s@2") == SMALL[:2]
    for source in "s@3", "s@*", "s-*":
        with pytest.raises(AccessError):
            pbstream.read(f"{website.url}/d/{source}")


def test_an_answer_cut_between_records_is_taken_up_again_or_raised(website):
    website.cuts = 2
    assert read_all(f"{website.url}/file") == RECORDS
    website.cuts = 100
    with pytest.raises(StorageError, match=f"{website.url}/file"):
        read_all(f"{website.url}/file", on_error="skip")


def test_a_file_that_is_replaced(website):
    reader = pbstream.read(f"{website.url}/file")
    if not website.has_ranges:
        website.cuts = 1
        next(reader)
    website.files["/file"] = T(*RECORDS[::-1])
    with pytest.raises(StorageError, match="was replaced"):
        list(reader)


@pytest.mark.parametrize("status", [401, 403, 429, 503])
def test_a_refusal_is_not_a_missing_file(website, status):
    website.files["/file"] = status
    with pytest.raises(
        AccessError if status < 429 else StorageError, match=f"/file.*HTTP {status}"
    ):
        pbstream.read(f"{website.url}/file", allow_missing=True)


@pytest.mark.parametrize(
    ("status", "kind", "words"),
    [
        (403, AccessError, "HTTP 403"),
        (503, StorageError, "7 times"),
        (404, NoMatchError, "no such"),
    ],
)
def test_an_archive_that_cannot_be_fetched(website, status, kind, words):
    website.files["/set.zip"] = status
    with pytest.raises(kind, match=f"/set.zip: .*{words}"):
        pbstream.read(f"zip://*::{website.url}/set.zip")


def test_a_refused_connection():
    pytest.importorskip("aiohttp")
    with pytest.raises(StorageError, match=r"/file: the request failed 7 times.*connect"):
        pbstream.read(f"http://{HOST}:{free_ports(1)[0]}/file")


@pytest.mark.slow
def test_beam_leaves_other_storage_to_fsspec(website, tmp_path):
    beam = pytest.importorskip("pbstream.beam")
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("train/a", T(b"zipped"))
    sources = [f"zip://train/*::{tmp_path}/set.zip", f"{website.url}/file"]
    arguments = sources, tmp_path / "out", None, ["--runner=FnApiRunner"]
    if website.has_ranges:
        beam.run_convert(*arguments)
        assert read_all(tmp_path / "out") == [b"zipped", *RECORDS]
    else:
        with pytest.raises(pbstream.Error, match="workers need files"):
            beam.run_convert(*arguments)


@pytest.fixture
def hub(loopback_only):
    pytest.importorskip("huggingface_hub")
    files = {f"train/{n:02}.tfrecord": T(b"%d" % n) for n in range(50)}
    files |= {"README.md": b"# A data set\n", "test/a.tfrecord": T(b"test")}
    with serving(Hub, commits=[files]) as server, proxy_to(server.port) as server.proxy:
        server.options = {"storage_options": {"endpoint": server.proxy.url, "token": False}}
        yield server


@pytest.mark.slow
def test_the_hub(hub):
    repository, records = "hf://datasets/me/data", [b"%d" % n for n in range(50)]
    assert read_all(f"{repository}/train/*.tfrecord", **hub.options) == records
    assert len(hub.proxy.requests) <= 50 + 10
    assert read_all(repository, **hub.options) == [b"test", *records]
    assert read_all(f"{repository}/test/a.tfrecord", **hub.options) == [b"test"]
    hub.proxy.reset()
    dataset = pbstream.Dataset(f"{repository}/train", **hub.options)
    assert len([each for each in hub.proxy.requests if each.target.startswith("/api")]) <= 10
    assert len(hub.proxy.requests) <= 3 * 50 + 10
    hub.commits.append(dict.fromkeys(hub.commits[0], T(b"x")))
    assert pickle.loads(pickle.dumps(dataset))[:] == records
    assert read_all(f"{repository}/test", **hub.options) == [b"x"]
    with pytest.raises(NoMatchError):
        pbstream.read(f"{repository}/absent/*", **hub.options)
    with pytest.raises(StorageError, match="no such repository"):
        pbstream.read("hf://datasets/me/other/*", **hub.options)
