"""From a name as the user gives it to the file system that holds it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, Protocol, TypeAlias, cast

from pbstream.core.credentials import public_name
from pbstream.core.errors import Error, option
from pbstream.storage.disk import LOCAL, LocalFileSystem
from pbstream.storage.filesystem import FileSystem

URL = re.compile(r"[A-Za-z][\w+.-]+(://|::)")
SPOILT_URL = re.compile(r"\s*[A-Za-z][\w+.-]+:/")
DRIVERS = "pbstream.storage.stores.drivers"


class UniversalPath(Protocol):
    """A `UPath`. Its text is a URL."""

    @property
    def storage_options(self) -> Mapping[str, Any]: ...


Locator: TypeAlias = Callable[[str], tuple[FileSystem, str]]


def locate(path: str, storage_options: Mapping[str, Any] | None = None) -> tuple[FileSystem, str]:
    """The file system that holds `path`, and the path as that file system writes it."""
    path = path.removeprefix("file://")
    if URL.match(path) and not os.path.lexists(path):
        drivers = import_module(DRIVERS)  # it loads fsspec, and builds on this module
        return cast(tuple[FileSystem, str], drivers.locate_url(path, storage_options or {}))
    refuse_spoilt_url(path)
    path = os.path.expanduser(path).replace(os.sep, "/")
    return LOCAL if os.path.isabs(path) else LocalFileSystem(os.getcwd()), path


def refuse_spoilt_url(path: str) -> None:
    """Refuse a name such as `s3:/bucket`, whose output would go into a local folder named `s3:`."""
    if (start := SPOILT_URL.match(path)) and not os.path.isdir(start[0]):
        raise Error(
            f"{path!r} is not a well-formed URL: write it as scheme://..., and give it as text or "
            "a UPath, since pathlib.Path removes a slash"
        )


def refuse_credentials(url: str, advice: str) -> None:
    """Refuse a URL with credentials, for a store that would take them for part of the name."""
    if (name := public_name(url)) != url:
        raise Error(f"{name}: this store takes no credentials in its URLs: give them in {advice}")


def locator_for(
    storage_options: Mapping[str, Any] | None,
    default: Locator = locate,
    name: str = "storage_options",
) -> Locator:
    """A locator that gives these options to fsspec's drivers. It pickles."""
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise Error(f"{option(name)} takes a dict, not {type(storage_options).__name__}")
    return partial(locate, storage_options=dict(storage_options)) if storage_options else default


def target_locator(
    target: object, sources: object, options: Mapping[str, Any], default: Locator = locate
) -> Locator:
    """A job's target's locator. The sources' options apply only to their own kind of store."""
    if own := getattr(target, "storage_options", None):
        return locator_for(own)
    if (own := options.get("target_storage_options")) is not None:
        return locator_for(own, default, "target_storage_options")
    names = sources if isinstance(sources, list | tuple) else [sources]
    schemes = {path_text(name).partition("://")[:2] for name in (target, *names) if is_path(name)}
    is_one_kind = len([scheme for scheme in schemes if scheme[1]]) <= 1
    return locator_for(options.get("storage_options") if is_one_kind else None, default)


def is_path(given: object) -> bool:
    """Whether this is a name: text, a path object or a `UPath`."""
    return isinstance(given, str | os.PathLike) or (
        hasattr(given, "storage_options") and hasattr(given, "joinpath")
    )


def path_text(given: Any) -> str:
    return str(given) if hasattr(given, "storage_options") else os.fsdecode(given)


def locate_given(given: Any, locator: Locator = locate) -> tuple[FileSystem, str]:
    """Locate a name as the user gave it. A `UPath` brings its own options."""
    return locator_for(getattr(given, "storage_options", None), locator)(path_text(given))
