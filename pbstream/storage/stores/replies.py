"""Plain HTTP exchanges. Bodies stay as they are stored, whatever their `Content-Encoding`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pbstream.storage.failures import StatusError


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    def checked(self) -> Reply:
        if self.status >= 300:
            raise StatusError(self.status, self.body.decode(errors="replace"))
        return self

    def part(self, start: int, stop: int | None) -> bytes:
        """The range that was asked for, also from a server that sent the whole file."""
        return self.body if self.checked().status == 206 else self.body[start:stop]


def range_header(start: int, stop: int | None) -> dict[str, str]:
    return {} if stop is None else {"Range": f"bytes={start}-{stop - 1}"}
