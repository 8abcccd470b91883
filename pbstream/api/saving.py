"""The save modes of engines that work on tables."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack

from pbstream.core.errors import Error, OutputExistsError
from pbstream.core.keywords import SinkKeywords, public
from pbstream.reading.samples import Samples
from pbstream.reading.scan import Scan
from pbstream.storage.locating import path_text
from pbstream.writing.parts import Part
from pbstream.writing.sink import Sink

if TYPE_CHECKING:
    from google.protobuf.message import Message

IN_FOLDER = "part-{job}@*.tfrecord"


class Destination:
    """A folder, a target with `{job}`, or a file or shard set, to add to or replace. It pickles.

    Call `begin`, stage parts with the sink that it gives, `publish` them, and close that sink. The
    arguments are those of `Sink`.
    """

    @public
    def __init__(
        self,
        target: str | os.PathLike[str],
        message_type: type[Message] | None = None,
        **options: Unpack[SinkKeywords],
    ) -> None:
        self._path = self._target = path_text(target)
        self._type, self._options = message_type, dict[str, Any](options)
        self._overwrite = self._options.pop("overwrite", False)
        if not set(".@{") & set(self._path.rpartition("/")[2]) and not self._is_file():
            self._target = f"{self._path.rstrip('/')}/{IN_FOLDER}"

    def existing(self) -> list[str]:
        """The record files that are there now."""
        is_folder = self._target != self._path
        return self._scan(allow_missing=True).paths if is_folder else self._sink().existing()

    def begin(self) -> Sink:
        """The sink of a job that adds records, or with `overwrite` replaces them all."""
        sink, job = self._sink(True), f"{time.time_ns()}{os.urandom(4).hex()}"
        self._copies_old = "job" not in sink.names and not self._overwrite
        if "job" in sink.names and not self._overwrite:
            sink = self._sink().filled(job=job)
        elif "job" in sink.names:
            if others := set(self.existing()).difference(sink.existing()):
                raise OutputExistsError(
                    f"{min(others)} would stay and be read with the new records, as overwriting "
                    f"replaces only {sink.path}: remove it, or save to its name"
                )
            sink = self._sink("all").partition(job=job)
        elif self._copies_old and self.existing():
            self._options = self._old_format() | self._options
            sink = self._sink(True)
        self._begun = sink
        sink.begin()
        return sink

    def publish(self, parts: Iterable[Part]) -> list[str]:
        """A file or a shard set grows by being written again, so that it changes in one commit."""
        with self._begun.part() as old:
            for block in self._scan().blocks() if self._copies_old and self.existing() else ():
                old.write_block(block)
        return self._begun.publish([*old.parts, *parts])

    def _old_format(self) -> dict[str, Any]:
        """The options that keep the existing files' format, which their name may not tell."""
        scan = self._scan()
        if not (layout := Samples(scan.inputs, scan.reading).first_layout()):
            return {}
        compression = None if layout.is_plain else layout.compression
        return {"framing": layout.framing, "compression": compression}

    def _is_file(self) -> bool:
        try:
            return bool(self._sink().existing())
        except Error:  # a folder; any other cause is met again
            return False

    def _sink(self, overwrite: Any = False) -> Sink:
        return Sink(self._target, self._type, overwrite=overwrite, **self._options)

    def _scan(self, **options: Any) -> Scan:
        shared = self._options.keys() & {"storage_options", "framing", "allow_partial"}
        return Scan(self._path, self._type, **options, **{n: self._options[n] for n in shared})
