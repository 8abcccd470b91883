"""From a URL to its file system, by way of fsspec's driver, which has the credentials."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import fsspec

from pbstream.core.credentials import (
    is_web,
    links,
    passwords_in,
    public_name,
    scrubbed,
    secrets_of,
    signing_query,
)
from pbstream.core.errors import Error, NoMatchError, option
from pbstream.storage.download import REQUEST_THREADS
from pbstream.storage.failures import retried
from pbstream.storage.filesystem import FileSystem
from pbstream.storage.locating import refuse_credentials
from pbstream.storage.objects import ObjectStore
from pbstream.storage.stores import azure, gcs, s3
from pbstream.storage.stores.files import DriverFileSystem
from pbstream.storage.stores.hdfs import Hdfs
from pbstream.storage.stores.hub import Hub
from pbstream.storage.stores.web import Web

PACKAGES = {
    **dict.fromkeys(("s3", "s3a"), "s3fs"),
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("az", "abfs", "abfss"), "adlfs"),
    **dict.fromkeys(("http", "https"), "aiohttp requests"),
    "hf": "huggingface_hub",
    "webhdfs": "requests",
}
# Both by the name of the driver's class, or of one of its bases.
OBJECT_STORES: dict[str, tuple[type[ObjectStore], Callable[[Any], Any]]] = {
    "S3FileSystem": (s3.S3, s3.s3fs_client),
    "GCSFileSystem": (gcs.Gcs, gcs.gcsfs_client),
    "AzureBlobFileSystem": (azure.Azure, azure.adlfs_client),
}
FILE_STORES = {"HTTPFileSystem": Web, "WebHDFS": Hdfs, "HfFileSystem": Hub}


def locate_url(url: str, options: Mapping[str, Any]) -> tuple[FileSystem, str]:
    """The file system, and the URL without its credentials, which only the file system keeps."""
    name, options = public_name(url), dict(options)
    _check_credentials(url)
    driver, secrets = _driver(url, options), secrets_of(url, options)
    kinds = [kind.__name__ for kind in type(driver).__mro__]
    if (
        len(links(url)) > 1
        or getattr(driver, "version_aware", False)
        or url.startswith("hf://buckets/")
    ):
        kinds = []
    for kind, adapt in filter(None, map(OBJECT_STORES.get, kinds)):
        store = kind(partial(_client, adapt, url, options), secrets)
        if getattr(driver, "fixed_upload_size", False):
            store.fixed_part_size = driver.default_block_size
        return store, name
    chosen = next(filter(None, map(FILE_STORES.get, kinds)), DriverFileSystem)
    files = chosen(partial(_driver, url, options), secrets)
    files.url, files.shared = url, "memory://" not in url
    return files, name


def _check_credentials(url: str) -> None:
    if any(set(password) & set("/?#") for password in passwords_in(url)):
        raise Error(
            f"{public_name(url)}: in a URL's password, write / as %2F, ? as %3F and # as %23"
        )
    for link in links(url):
        scheme = link.partition(":")[0]
        takes_them = is_web(link) or (scheme == "webhdfs" and not signing_query(link))
        if scheme in PACKAGES and not takes_them:
            refuse_credentials(link, option("storage_options"))


def _client(adapt: Callable[[Any], Any], url: str, options: dict[str, Any]) -> Any:
    return adapt(_driver(url, options))


def _driver(url: str, options: dict[str, Any]) -> Any:
    scheme = url.partition(":")[0]
    if PACKAGES.get(scheme) == "s3fs":
        # By default botocore keeps ten connections, and repeats what is repeated here too.
        given = options.get("config_kwargs", fsspec.config.conf.get("s3", {}).get("config_kwargs"))
        ours = {"max_pool_connections": REQUEST_THREADS, "retries": {"total_max_attempts": 1}}
        options = options | {"config_kwargs": ours | (given or {})}
    name, secrets = public_name(url), secrets_of(url, options)
    if scheme == "tar" and name.lower().endswith(".tgz"):  # fsspec knows only `.tar.gz`
        options = options | {"tar": {"compression": "gzip", **options.get("tar", {})}}
    try:  # a driver may open its archive or its connection at once
        return retried(name, partial(_new_driver, url, options, secrets), secrets)
    except FileNotFoundError:
        raise NoMatchError(f"{name}: no such file") from None


def _new_driver(url: str, options: dict[str, Any], secrets: tuple[str, ...]) -> Any:
    scheme = url.partition(":")[0]
    try:
        if is_web(url) and len(links(url)) == 1:  # fsspec would cut an IPv6 address at its `::`
            return fsspec.filesystem(scheme, **options)
        return fsspec.core.url_to_fs(url, **options)[0]
    except ImportError as error:
        advice = f"pip install {PACKAGES[scheme]}" if scheme in PACKAGES else error
        reason = f"the driver for {scheme}:// is not installed: {advice}"
    except ValueError as error:
        is_known = scheme in fsspec.available_protocols()
        reason = str(error) if is_known else f"there is no driver for this storage ({error})"
    except FileNotFoundError as error:
        if len(links(url)) > 1:
            raise
        reason = str(error)  # a file of credentials, and not the source
    raise Error(f"{public_name(url)}: {scrubbed(reason, secrets)}")
