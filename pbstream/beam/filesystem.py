"""Storage by the clients of Beam's `FileSystems`, so that the pipeline's credentials apply.

Beam's own calls make a client each time, fetch 16 MiB at the least, and cannot ask for a version.
So its four stores get the requests that fsspec's do.
"""

from __future__ import annotations

import glob
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any, BinaryIO, cast

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.value_provider import RuntimeValueProvider

from pbstream.core.errors import Error
from pbstream.reading.sources import each_source
from pbstream.storage import locating
from pbstream.storage.disk import LOCAL
from pbstream.storage.filesystem import Entry, FileSystem
from pbstream.storage.locating import URL, is_path, path_text
from pbstream.storage.remote import Page
from pbstream.storage.stores import azure, gcs, s3
from pbstream.storage.stores.files import SeekingFileSystem
from pbstream.storage.stores.hdfs import Hdfs

CONNECTIONS = 10  # that the libraries behind Beam's clients keep
EXTRAS = {"gs": "gcp", "s3": "aws", "azfs": "azure", "hdfs": "hadoop"}
OBJECT_STORES: dict[str, Any] = {"gs": gcs.Gcs, "s3": s3.S3, "azfs": azure.Azure}
_CONNECTING = threading.Lock()


def _options() -> Any:
    options = FileSystems._pipeline_options or RuntimeValueProvider.runtime_options or {}
    return PipelineOptions.from_dictionary(options) if isinstance(options, dict) else options


@cache
def _clients(process: int) -> dict[str, tuple[object, Any]]:
    """The latest client for each scheme, with the options that it was made from."""
    return {}


def _client(scheme: str) -> Any:
    source = FileSystems._pipeline_options or RuntimeValueProvider.runtime_options
    with _CONNECTING:
        clients = _clients(os.getpid())
        if scheme not in clients or clients[scheme][0] is not source:
            try:
                clients[scheme] = source, _connect(scheme, _options())
            except (ImportError, RuntimeError, NameError) as error:
                advice = f'`pip install "apache-beam[{EXTRAS[scheme]}]"`'
                raise Error(f"Beam has no driver for {scheme}://: {advice} ({error})") from error
        return clients[scheme][1]


def _connect(scheme: str, options: Any) -> Any:
    if scheme == "gs":
        from apache_beam.io.gcp.gcsio import GcsIO

        return _limited(gcs.google_client(GcsIO(pipeline_options=options).client))
    if scheme == "s3":
        from apache_beam.io.aws.s3io import S3IO

        return _limited(s3.boto_client(S3IO(options=options).client.client))
    if scheme == "azfs":
        from apache_beam.io.azure.blobstorageio import BlobStorageIO

        return azure.Service(BlobStorageIO(pipeline_options=options).client)
    from fsspec.implementations.webhdfs import WebHDFS

    hdfs = _hdfs_options(options)
    if None in (hdfs.hdfs_host, hdfs.hdfs_port, hdfs.hdfs_user):
        raise Error("on Beam, hdfs:// needs --hdfs_host, --hdfs_port and --hdfs_user")
    return WebHDFS(hdfs.hdfs_host, hdfs.hdfs_port, user=hdfs.hdfs_user)


def _hdfs_options(options: Any) -> Any:
    from apache_beam.options.pipeline_options import HadoopFileSystemOptions

    return options.view_as(HadoopFileSystemOptions)


def _limited(call: Callable[..., Any]) -> Callable[..., Any]:
    places = threading.BoundedSemaphore(CONNECTIONS)

    def limited(*arguments: Any, **keywords: Any) -> Any:
        with places:
            return call(*arguments, **keywords)

    return limited


class BeamFileSystem(SeekingFileSystem):
    """Any other file system that is registered with Beam. Beam lists only files."""

    lists_flat = True

    def _open(self, path: str) -> Any:
        if not FileSystems.exists(path):  # each driver has its own word for a missing file
            raise FileNotFoundError(path)
        return FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)

    def _stat(self, path: str) -> Entry:
        if path.endswith("/") or not FileSystems.exists(path):
            raise FileNotFoundError(path)
        return _entry(FileSystems.get_filesystem(path).metadata(path))

    def entry(self, path: str) -> Entry | None:
        return Entry(path, None, is_folder=True) if next(self.scan(path), None) else self.stat(path)

    def _page(self, folder: str, prefix: str, flat: bool, token: str | None) -> Page:
        [matched] = FileSystems.match([glob.escape(folder + prefix) + "**"])
        entries = {}
        for found in matched.metadata_list:
            name, slash, _ = found.path[len(folder) :].partition("/")
            is_deeper = slash and not flat
            entry = Entry(f"{folder}{name}/", None, "", True) if is_deeper else _entry(found)
            entries[entry.path] = entry
        return list(entries.values()), None

    def create(self, path: str) -> BinaryIO:
        file = FileSystems.create(path, compression_type=CompressionTypes.UNCOMPRESSED)
        return cast(BinaryIO, file)

    def _copy(self, path: str, size: int, new_path: str) -> None:
        if FileSystems.get_filesystem(path).has_dirs():  # these refuse to replace a file
            self._delete(new_path)
        for *_, failure in FileSystems.copy([path], [new_path]) or ():  # some return failures
            if failure:
                raise failure

    def _delete(self, *paths: str) -> None:
        if FileSystems.exists(paths[0]):
            FileSystems.delete(list(paths))

    def remove(self, path: str) -> None:
        self.remove_files([*(entry.path for entry in self.scan(path, flat=True)), path])


def _entry(found: Any) -> Entry:
    return Entry(found.path, found.size_in_bytes, str(found.last_updated_in_seconds))


def locate(path: str) -> tuple[FileSystem, str]:
    """A `Locator`. Local files are left to pbstream, and what Beam has no driver for to fsspec."""
    path = path.removeprefix("file://")
    if not URL.match(path):
        return LOCAL, path
    scheme = "" if "::" in path else FileSystems.get_scheme(path)
    if scheme in EXTRAS:
        locating.refuse_credentials(path, "the pipeline's options")
    if scheme in OBJECT_STORES:
        store = OBJECT_STORES[scheme](partial(_client, scheme))
        store.concurrency = CONNECTIONS
        return store, path
    if scheme == "hdfs":
        hdfs = Hdfs(partial(_client, scheme))
        hdfs.names_server = _hdfs_options(_options()).hdfs_full_urls
        return hdfs, path
    if _is_registered(scheme):
        return BeamFileSystem(FileSystems), path
    return locating.locate(path)


def _is_registered(scheme: str) -> bool:
    from apache_beam.io.filesystem import FileSystem as Driver

    return any(driver.scheme() == scheme for driver in Driver.get_all_subclasses())


def portable_path(path: object) -> Any:
    """A name that means the same to a worker, whatever folder that runs in."""
    if not is_path(path) or not path_text(path):
        raise Error(f"on Beam, sources and targets are paths or URLs, not {path!r:.80}")
    name = path_text(path).removeprefix("file://")
    if URL.match(name):
        return path if getattr(path, "storage_options", None) else name
    locating.refuse_spoilt_url(name)
    return os.path.join(os.getcwd(), os.path.expanduser(name)).replace(os.sep, "/")


def portable_paths(source: Any) -> list[Any]:
    return [portable_path(one) for one in each_source(source)]


def has_lineage(path: str) -> bool:
    """Beam knows the lineage only of storage that it has a driver for."""
    if not URL.match(path):
        return True
    return "::" not in path and _is_registered(FileSystems.get_scheme(path))
