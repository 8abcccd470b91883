"""Web servers, the Hugging Face Hub, and credentials in URLs and options."""

import gzip
import json
import pickle
import traceback
import zipfile
from pathlib import Path

import pytest

import pbstream
from pbstream import AccessError, NoMatchError, StorageError
from pbstream.protos import Example
from pbstream.storage.credentials import public_name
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


def test_a_refused_connection():
    pytest.importorskip("aiohttp")
    with pytest.raises(StorageError, match=r"/file: the request failed 7 times.*connect"):
        pbstream.read(f"http://{HOST}:{free_ports(1)[0]}/file")


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://me:pw@host/a?id=1", "https://host/a?id=1"),
        ("https://host/a?X-Amz-Date=1&X-Amz-Signature=x&id=1", "https://host/a?id=1"),
        ("https://host/a?sv=1&se=2&sp=r&sig=x", "https://host/a"),
        ("zip://a?::https://host/a.zip?token=x", "zip://a?::https://host/a.zip"),
        ("sftp://me:pw@host/a@2", "sftp://me@host/a@2"),
        ("abfs://data@account.dfs.core.windows.net/a?", None),
        ("webhdfs://host:9870/a@2", None),
        ("s3://bucket/key=1/a?", None),
    ],
)
def test_public_names(url, name):
    assert public_name(url) == (name or url)


def test_a_signature_is_sent_and_never_shown(website, tmp_path, caplog):
    query = "?X-Goog-Signature=" + "hush" * 3
    website.files.update({f"/cut{query}": T(*SMALL)[:-1], f"/gone{query}": 403})
    url, letters = f"{website.url}/cut{query}", tmp_path / "letters"
    assert pbstream.convert(url, tmp_path / "out", dead_letter=letters).written == 9
    assert f"{website.url}/cut".encode() in letters.read_bytes()
    shown = [caplog.text, str(letters.read_bytes()), repr(pbstream.verify(url))]
    for name in "cut", "gone", "absent":
        with pytest.raises(pbstream.Error, match=name) as raised:
            read_all(f"{website.url}/{name}{query}")
        shown += traceback.format_exception(raised.value)
    assert "hushhush" not in "".join(shown)


def test_display_data_has_no_credentials():
    beam = pytest.importorskip("pbstream.beam")
    url, options = "https://host/in?sig=hushhush", {"secret": "hushhush"}
    for transform in (
        beam.ReadRecords(url, storage_options=options),
        beam.WriteRecords("memory://out", storage_options=options),
        beam.Convert([url], "memory://out", target_storage_options=options),
    ):
        assert "hush" not in str(transform.display_data())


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


@pytest.fixture
def vault():
    """A file system that serves only those who give its key. It keeps its files in memory."""
    import fsspec
    from fsspec.implementations.memory import MemoryFileSystem

    class Vault(MemoryFileSystem):
        protocol, store, pseudo_dirs = "vault", {}, [""]

        def __init__(self, key=None, **options):
            if key != "open sesame":
                raise PermissionError(f"{key} is not the key")
            super().__init__(**options)

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).removeprefix("vault://"))

    fsspec.register_implementation("vault", Vault, clobber=True)
    return {"key": "open sesame"}


def test_storage_options_reach_the_driver_from_every_front(vault, tmp_path, capfd):
    from pbstream.cli.app import run

    url, given = "vault://d/in", {"storage_options": vault}
    pbstream.write(url, examples := [pbstream.example({"id": 1})], **given)
    pbstream.write_batches("vault://d/rows", {"id": [1]}, Example, **given)
    assert read_all("vault://d/rows", Example, **given) == examples
    assert pbstream.count(url, **given) == pbstream.verify(url, **given).records == 1
    assert len(pbstream.read_table(url, Example, **given)) == 1
    assert pbstream.write_index(url, **given).written == len(pbstream.Dataset(url, **given)) == 1
    assert pbstream.convert(url, "vault://d/out", **given).written == 1
    assert pbstream.repair(url, tmp_path / "saved", **given).written == 1
    pbstream.convert(tmp_path / "saved", "vault://d/up", target_storage_options=vault)
    flag = ["--storage-options", json.dumps(vault)]
    for words in ["count", url], ["verify", url], ["index", url], ["convert", url, "vault://d/c"]:
        assert run([*words, *flag]) == 0
    assert (
        run(["convert", f"{tmp_path}/saved", "vault://d/t", "--target-storage-options", flag[1]])
        == 0
    )
    assert run(["stats", url, "--html", "vault://d/page", *flag]) == 0
    assert run(["count", url, "--storage-options", "{key: hush}"]) == 2
    assert "hush" not in capfd.readouterr().err
    with pytest.raises(pbstream.Error, match=r"vault://d/in: .* \*\*\* is not the key"):
        pbstream.read(url, storage_options={"key": "a wrong one"})
    with pytest.raises(pbstream.Error, match="takes a dict"):
        pbstream.read(url, storage_options="anon")


def test_a_sources_options_do_not_go_to_another_kind_of_store(vault):
    with pytest.raises(pbstream.Error, match="None is not the key"):
        pbstream.convert("memory://in", "vault://d/out", storage_options=vault)


@pytest.mark.filterwarnings("ignore:UPath")
def test_universal_paths(vault, tmp_path):
    upath = pytest.importorskip("upath")
    folder = upath.UPath("vault://d", **vault)
    pbstream.write(folder / "in@2", SMALL)
    pbstream.convert(folder / "in-*", folder / "out")
    pbstream.convert([folder / "out"], upath.UPath(tmp_path / "local"))
    assert read_all(Path(tmp_path / "local")) == pbstream.Dataset(folder / "out")[:] == SMALL
