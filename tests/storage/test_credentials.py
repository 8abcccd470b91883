"""Credentials in URLs and options are sent to the store, and shown nowhere."""

import json
import socket
import traceback
from base64 import b64encode
from pathlib import Path

import pytest

import pbstream
from pbstream.cli.app import run
from pbstream.core.credentials import public_name
from pbstream.formats import sidecars
from pbstream.protos import Example
from pbstream.storage.hive import folder_values
from tests.formats.support import read_all
from tests.storage.servers import HOST, Handler, Server, Website, serving
from tests.storage.test_stores import SMALL
from tests.wire import T

pytestmark = pytest.mark.usefixtures("quick_retries")
SECRET = "hush" * 2


@pytest.fixture
def website(monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", HOST)
    with serving(Website, files={}, has_ranges=True, cuts=0) as server:
        yield server


def refusal(function, *arguments, **options):
    """The error's text. Neither it nor its traceback has the secret."""
    with pytest.raises(pbstream.Error) as raised:
        function(*arguments, **options)
    assert SECRET not in "".join(traceback.format_exception(raised.value)) + repr(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://me:pw@host/a?id=1", "https://host/a?id=1"),
        ("https://host/a?X-Amz-Date=1&X-Amz-Signature=x&id=1", "https://host/a?id=1"),
        ("https://host/a?sv=1&se=2&sp=r&sig=x", "https://host/a"),
        ("zip://a?::https://host/a.zip?token=x", "zip://a?::https://host/a.zip"),
        ("sftp://me:pw@host/a@2", "sftp://me@host/a@2"),
        ("sftp://me:p/w@host/a", "sftp://me@host/a"),
        ("https://me:p@w@10.0.0.1/a", "https://10.0.0.1/a"),
        ("https://token@[::1]:80/a?sig=x#train", "https://[::1]:80/a#train"),
        ("az://data/a?sv=1&sig=x", "az://data/a"),
        ("https://host:80?to=me@host", None),
        ("zip://10:a@2.pb::set.zip", None),
        ("abfs://data@account.dfs.core.windows.net/a?", None),
        ("webhdfs://host:9870/a@2", None),
        ("s3://bucket/key=1/a?", None),
        ("webhdfs://host:9870/user/me@firm.com/a", None),
        ("zip://a::file://C:/me@firm/set.zip", None),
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


def test_the_credentials_of_a_set_go_to_each_shard(website):
    shards = {f"/d/s-0000{n}-of-00002": T(SMALL[n]) for n in range(2)}
    website.files.update({f"{name}?sv=1&sig={SECRET}": data for name, data in shards.items()})
    assert read_all(f"{website.url}/d/s@2?sv=1&sig={SECRET}") == SMALL[:2]
    website.files.update(shards)
    website.files["/d/"] = "".join(f'<a href="{name}">.</a>' for name in shards).encode()
    website.authorization = "Basic " + b64encode(f"me:{SECRET}".encode()).decode()
    for name in "s@2", "s-*":
        assert read_all(f"http://me:{SECRET}@{HOST}:{website.port}/d/{name}") == SMALL[:2]


@pytest.mark.parametrize("link", ["/d/{name}", "{name}", "{name}{query}", "{url}/d/{name}{query}"])
def test_a_signature_goes_with_a_listing(website, link):
    query, names = f"?sv=1&sig={SECRET}%2B", [f"s-0000{n}-of-00002" for n in range(2)]
    website.files.update({f"/d/{name}{query}": T(SMALL[n]) for n, name in enumerate(names)})
    links = (link.format(name=name, query=query, url=website.url) for name in names)
    website.files[f"/d/{query}"] = "".join(f'<a href="{each}">.</a>' for each in links).encode()
    for pattern in "s@*", "s-*":
        found = read_all(f"{website.url}/d/{pattern}{query}", with_position=True)
        assert [(place.path, record) for place, record in found] == [
            (f"{website.url}/d/{name}", SMALL[n]) for n, name in enumerate(names)
        ]


def test_a_secret_that_the_server_repeats(website):
    class Echo(Handler):
        def do_GET(self):
            self.answer(403, f"<Signature>{SECRET}/</Signature>".encode())

    with serving(Echo) as server:
        assert "<Signature>***<" in refusal(pbstream.read, f"{server.url}/a?sig={SECRET}%2F")
    options = {"headers": {"Authorization": f"Bearer {SECRET}"}}
    assert "401: ***" in refusal(pbstream.read, f"{website.url}/a", storage_options=options)
    assert "401: ***" in refusal(pbstream.read, f"http://me:{SECRET}@{HOST}:{website.port}/a")


def test_a_password_that_passes_for_a_port_and_a_path(website):
    website.files[f"/{SECRET}@host/a"] = 403
    assert "No entry for /***@host/a" in refusal(pbstream.read, f"{website.url}/{SECRET}@host/a")
    assert f"{website.url}/s@2: no file" in refusal(pbstream.read, f"{website.url}/s@2")


def test_an_ipv6_address(website):
    class Server6(Server):
        address_family = socket.AF_INET6

        def __init__(self, address, handler):
            super().__init__(("::1", 0), handler)

    files = {f"/a?sig={SECRET}": T(*SMALL)}
    try:
        Server6(None, Website).server_close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with serving(Website, Server6, files=files, has_ranges=True, cuts=0) as server:
        reader = pbstream.read(f"http://[::1]:{server.port}/a?sig={SECRET}")
        assert list(reader) == SMALL
        assert reader.position.path == f"http://[::1]:{server.port}/a"


@pytest.mark.parametrize("url", ["http://[::1]:80/k=1/a", "simplecache::s3://bucket/k=1/a"])
def test_folders_are_found_in_a_url_with_two_colons(url):
    assert sidecars.beside(url, "{name}.idx") == f"{url}.idx"
    assert folder_values([url]) == [(("k", 1),)]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        (f"s3://key:{SECRET}@bucket/a", "give them in storage_options"),
        (f"az://data/a?sv=1&sig={SECRET}", "give them in storage_options"),
        (f"zip://a::gs://data/a.zip?access_token={SECRET}", "give them in storage_options"),
        (f"webhdfs://{HOST}:1/a?delegation={SECRET}", "give them in storage_options"),
        (f"sftp://me:{SECRET}/{SECRET}@{HOST}/a", "%2F"),
        (f"sftp://me:/{SECRET}@{HOST}/a", "%2F"),
        (f"s3://key://{SECRET}@bucket/a", "%2F"),
        (f"sftp://me:1234567/{SECRET}@{HOST}/a", "%2F"),
        (f"memory://me:12/{SECRET}@host/a", "me:***@host/a: no such file"),
        (f"memory://me:a/b:{SECRET}@10.0.0.1/a", "me:***@10.0.0.1/a: no such file"),
        (f"htps://host/a?sig={SECRET}", "no driver"),
        (f" https://host/a?sig={SECRET}", "not a well-formed URL"),
        (Path(f"https://me:{SECRET}@host/a"), "pathlib.Path removes a slash"),
    ],
)
def test_a_url_that_cannot_work(url, words):
    assert words in refusal(pbstream.read, url)


def test_a_url_in_a_path_object_is_not_written_to_the_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "well-formed" in refusal(pbstream.write, Path("s3://bucket/out"), SMALL)
    assert not Path("s3:").exists()
    Path("notes:").mkdir()
    assert pbstream.write("notes:/out", SMALL).paths == ["notes:/out"]


def test_beams_stores_take_no_credentials_in_urls():
    filesystem = pytest.importorskip("pbstream.beam.filesystem")
    assert "pipeline's options" in refusal(filesystem.locate, f"s3://key:{SECRET}@bucket/a")
    assert "well-formed" in refusal(filesystem.portable_path, Path("gs://bucket/out"))


def test_a_url_in_the_wrong_place(capfd):
    url = f"https://{SECRET}@host/a?sig={SECRET}"
    assert "message class" in refusal(pbstream.read, "in", url)
    assert run([url]) == run(["split", "in", "{split}", url, "--by", "id"]) == 2
    assert SECRET not in capfd.readouterr().err


def test_reports_name_files_without_credentials(website, vault, tmp_path):
    website.files[f"/a?sig={SECRET}"] = T(pbstream.example({"id": 1}).SerializeToString())
    url, page = f"{website.url}/a?sig={SECRET}", tmp_path / "page.html"
    assert run(["stats", url, "--html", str(page)]) == 0
    assert f"<title>{website.url}/a</title>" in page.read_text()
    summary = pbstream.write_index(url, index=f"memory://me:{SECRET}@host/a.idx")
    assert summary.paths == ["memory://me@host/a.idx"]


@pytest.mark.parametrize("step", ["write", "close"])
def test_a_drivers_file_that_fails(vault, monkeypatch, step):
    def fail(*arguments):
        raise RuntimeError(f"403 for https://host/a?delegation={SECRET}")

    monkeypatch.setattr(f"fsspec.implementations.memory.MemoryFile.{step}", fail, raising=False)
    text = refusal(pbstream.write, "vault://d/out", SMALL, storage_options=vault)
    assert text.startswith("vault://d/") and "403 for" in text
