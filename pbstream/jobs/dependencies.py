"""Find the files that a user's function depends on, by watching it run.

They are the user's own modules that are loaded, the files that Python opens for the function to
read, and those that its code or data names, which a compiled library may open unseen. A file that
the function writes, such as a log, is none.
"""

from __future__ import annotations

import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from stat import S_ISREG
from types import ModuleType
from typing import Any

_FOLDERS = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *site.getsitepackages())
LIBRARY_FOLDERS = tuple(os.path.join(folder, "") for folder in (*_FOLDERS, "/proc", "/sys"))
_WATCHES: list[Watch] = []


class Watch:
    """A context manager, which may be entered again. `texts` are strings that may name files."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._known: set[str] = set()
        self._written: set[str] = set()
        self._news: dict[str, str] = {}
        for text in texts:
            self._add(text)
        self._only_named = set(self._news)
        self._add_modules()
        _install_hook()

    def __enter__(self) -> None:
        _WATCHES.append(self)

    def __exit__(self, *exception: object) -> None:
        _WATCHES.remove(self)

    def news(self) -> list[tuple[str, str, bool]]:
        """The files found since the last call, each with its state then and if it is only named."""
        self._add_modules()
        news, self._news = self._news, {}
        read = news.keys() - self._written
        return [(path, news[path], path in self._only_named) for path in read]

    def opened(self, path: str, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_CREAT):
            self._written.add(os.path.abspath(path))
        else:
            self._add(path)
            self._only_named.discard(os.path.abspath(path))

    def _add_modules(self) -> None:
        for name, module in list(sys.modules.items()):
            # The main script's functions are in the job's digest; the rest of it may change.
            if name not in ("__main__", "__mp_main__") and is_own(module):
                self._add(vars(module)["__file__"])

    def _add(self, name: str) -> None:
        if (path := os.path.abspath(name)) not in self._known:
            self._known.add(path)
            if not path.startswith(LIBRARY_FOLDERS) and (state := _state_of(path)):
                self._news[path] = state


def are_unchanged(files: Iterable[tuple[str, str, bool]]) -> bool:
    """Whether the files are as they were. One that was named but never opened may be gone."""
    return all(_state_of(path) in (state, *[None] * is_named) for path, state, is_named in files)


def is_own(module: ModuleType) -> bool:
    """Whether a module is the user's: neither installed nor pbstream's."""
    space = getattr(module, "__dict__", {})
    path, is_ours = space.get("__file__"), str(space.get("__name__")).split(".")[0] == "pbstream"
    return isinstance(path, str) and not is_ours and not path.startswith(LIBRARY_FOLDERS)


def _state_of(path: str) -> str | None:
    """A file's size and time; for source code a digest, which a checkout or a copy keeps."""
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if S_ISREG(status.st_mode) and path.endswith(".py"):
            return hashlib.sha256(Path(path).read_bytes()).hexdigest()
        return f"{status.st_size}:{status.st_mtime_ns}" if S_ISREG(status.st_mode) else None
    return None


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _WATCHES and not isinstance(arguments[0], int):
        opener = sys._getframe(1).f_globals.get("__name__", "")
        if not opener.startswith(("pbstream.", "importlib.", "_frozen_importlib")):
            for watch in _WATCHES:
                watch.opened(os.fsdecode(arguments[0]), arguments[2])
