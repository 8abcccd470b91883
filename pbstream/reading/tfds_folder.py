"""A TensorFlow Datasets folder as a source. Its `dataset_info.json` lists the shards."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, Self

from pbstream.core.errors import Error, NoMatchError
from pbstream.formats.registry import FORMATS, format_named
from pbstream.framing.names import HEADER_SIZE, TRAILER_SIZE
from pbstream.reading.tfds_slices import ranges_of
from pbstream.storage.filesystem import Entry, FileSystem, join, split
from pbstream.storage.inputs import Input, Stated

INFO = "dataset_info.json"
USUAL_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
# What JSON of the wrong shape raises as it is taken apart.
MISSHAPEN = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
_OUTSIDE = re.compile(r"^[/~]|(^|/)\.\.(/|$)|[\\:\0]")


class TfdsFolder(NamedTuple):
    """`lengths` has the count of records in each shard of each split."""

    filesystem: FileSystem
    path: str
    facts: dict[str, Any]
    lengths: dict[str, list[int]]

    @classmethod
    def at(cls, filesystem: FileSystem, path: str) -> Self:
        """Raises `NoMatchError` if it has no such file, or another library's of that name."""
        info = join(path, INFO)
        if not (entry := filesystem.stat(info)):
            if filesystem.is_local and not filesystem.exists(path):
                raise NoMatchError(f"{path}: no such folder: give the path of a prepared dataset")
            inner = (join(each.path, INFO) for each in filesystem.list(path).values())
            found = next(filter(filesystem.stat, sorted(inner)[:-9:-1]), None)
            advice = f": name a version's own folder, such as {split(found)[0]}" if found else ""
            raise NoMatchError(f"{path} has no {INFO}, so it is no TFDS folder{advice}")
        try:
            facts = read_json(filesystem, entry)
            splits = facts["splits"]
            is_ours = any("shardLengths" in each for each in splits if isinstance(each, dict))
        except MISSHAPEN as error:
            raise NoMatchError(f"{info} does not list splits ({error!r:.200})") from None
        if not is_ours:
            raise NoMatchError(f"{info} does not state the lengths of shards, as TFDS does")
        try:
            lengths = {
                str(each["name"]): list(map(int, each.get("shardLengths", ()))) for each in splits
            }
            if any(length < 0 for each in lengths.values() for length in each):
                raise ValueError("a length is negative")
        except MISSHAPEN as error:
            raise Error(f"{info} is malformed ({error!r:.200})") from None
        return cls(filesystem, path, facts, lengths)

    @property
    def file_format(self) -> str:
        return str(self.facts.get("fileFormat") or "tfrecord")

    def only_split(self) -> str:
        if len(self.lengths) > 1:
            raise Error(
                f"{self.path} has the splits {', '.join(self.lengths)}: name one, as in "
                f"{self.path.rstrip('/')}#{next(iter(self.lengths))}, or #all"
            )
        return "all"

    def inputs(self, spec: str) -> tuple[list[Input], list[str]]:
        """The shards that a split or slice reaches into, and the names of any that are missing."""
        if self.file_format in FORMATS and format_named(self.file_format).takes_schema:
            raise Error(
                f"{self.path} is in TFDS's {self.file_format} form, whose Examples are bytes in a "
                "column. In Python, name its shards by a glob in "
                'decode(read_table(shards, Example, schema="infer")["data"], Example)'
            )
        try:
            ranges = list(ranges_of(spec, self.lengths))
        except Error as error:
            raise Error(f"{self.path}: {error.wording}") from None
        listing = cache(self.filesystem.list)
        inputs, missing = [], []
        for name, wanted in ranges:
            paths, first = list(self._paths(name)), 0
            entries = [listing(folder).get(file) for folder, file in map(split, paths)]
            stored = sum(entry.size or 0 for entry in entries if entry)
            payloads = stored - (HEADER_SIZE + TRAILER_SIZE) * sum(self.lengths[name])
            size_fits = str(payloads) == str(self._facts_of(name).get("numBytes"))
            for path, entry, count in zip(paths, entries, self.lengths[name], strict=True):
                start, stop = max(wanted.start - first, 0), min(wanted.stop - first, count)
                first += count
                if start < stop or start == stop == count == 0:
                    if entry:
                        stated = Stated(self.path, count, start, stop, size_fits)
                        input = Input.of(self.filesystem, entry)
                        inputs.append(input._replace(is_match=True, stated=stated))
                    else:
                        missing.append(path)
        return inputs, missing

    def _facts_of(self, name: str) -> Any:
        return [each for each in self.facts["splits"] if str(each["name"]) == name][-1]

    def _paths(self, name: str) -> Iterator[str]:
        template = str(self._facts_of(name).get("filepathTemplate") or USUAL_TEMPLATE)
        count = len(self.lengths[name])
        total = f"{count:05}"
        if count > 1 and not re.search(r"\{SHARD_(INDEX|X_OF_Y)\}", template):
            raise Error(f"{join(self.path, INFO)} gives all the shards of {name} one name")
        for shard in range(count):
            index = f"{shard:0{len(total)}}"
            path = template
            for variable, value in {
                "DATASET": self.facts.get("name"),
                "SPLIT": name,
                "FILEFORMAT": self.file_format,
                "SHARD_INDEX": index,
                "NUM_SHARDS": total,
                "SHARD_X_OF_Y": f"{index}-of-{total}",
            }.items():
                path = path.replace(f"{{{variable}}}", str(value))
            if _OUTSIDE.search(path):
                raise Error(f"{join(self.path, INFO)} names {path!r}, which is outside its folder")
            yield join(self.path, path)


def read_json(filesystem: FileSystem, entry: Entry) -> Any:
    import json

    with filesystem.open_entry(entry) as file:
        return json.load(file)


def folder_among(filesystem: FileSystem, paths: list[str]) -> TfdsFolder | None:
    """The TFDS folder that holds all of a folder's files. Reading more than one is refused."""
    for path in (path for path in paths if path.endswith(INFO)):
        folder, name = split(path)
        if name == INFO:
            try:
                found = TfdsFolder.at(filesystem, folder)
            except NoMatchError:
                continue
            others = (each for each in paths if each != path)
            if any(not each.startswith(folder) or split(each)[1] == INFO for each in others):
                raise Error(
                    f"{folder} is a TFDS folder among other files, whose splits would be mixed: "
                    f"name one, as in {folder.rstrip('/')}#{next(iter(found.lengths))}"
                )
            return found
    return None
