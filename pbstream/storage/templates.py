"""A target with `{name}`s in it: which files a partition has, and which partitions there are."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pbstream.core.errors import Error
from pbstream.storage.filesystem import FileSystem, split
from pbstream.storage.hive import NULL_FOLDER
from pbstream.storage.names import INDEX_SUFFIXES, LEFTOVER, SHARD_MARK, Name

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
EMPTY = "__EMPTY__"
LONGEST_NAME = 255

_KEYED_FOLDER = re.compile(rf"([^={{}}]+)={PLACEHOLDER.pattern}")
# What would leave the folder, hide the file, or read as a shard set, a pattern or an escape.
# Surrogates stand for bytes that are not UTF-8. Other text stays: Spark would unescape it bytewise.
_UNSAFE = r"^\.|[%/\\@*?\[{}\x00-\x1f\x7f\udc80-\udcff]"
_UNSAFE += "|" + "|".join(rf"\.(?={suffix[1:]}$)" for suffix in INDEX_SUFFIXES)
_UNSAFE_ALONE = re.compile(_UNSAFE + "|^_")
# Hive escapes these too. DuckDB takes the word for a null.
_UNSAFE_AFTER_KEY = re.compile(
    _UNSAFE + rf"""|["#':=^\]<>|+ ]|^_(?={NULL_FOLDER[1:]}$)|^(?i:n(?=ull$))"""
)


@dataclass(frozen=True)
class Template:
    """A partition is known by its *label*: its escaped values, joined by slashes.

    Attributes:
        folder: The folder that holds every partition.
        pattern: The rest of the target.
    """

    folder: str
    pattern: str

    @classmethod
    def of(cls, path: str) -> Template | None:
        if not (first := PLACEHOLDER.search(path)):
            return None
        folder = split(path[: first.start()])[0]
        template = cls(folder, path[len(folder) :])
        if folder.endswith("://") or {"", ".", ".."} & set(template.pattern.split("/")):
            raise Error(
                f"{path}: a {{name}} must be inside a folder or bucket and lead to a file, "
                "as in out/day={day}/part@*.parquet"
            )
        return template

    def __reduce__(self) -> tuple[object, ...]:
        """Without what is cached, which would change a job's fingerprint."""
        return Template, (self.folder, self.pattern)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(PLACEHOLDER.findall(self.pattern)))

    @cached_property
    def keyed_folders(self) -> dict[str, str]:
        """The key and the name of each folder of the form `key={name}`."""
        found = map(_KEYED_FOLDER.fullmatch, self.pattern.split("/")[:-1])
        return {each[1]: each[2] for each in found if each}

    @cached_property
    def whole(self) -> Name:
        """Stands for all the partitions, to name their one work folder and journal."""
        flat = re.sub(r"[/={}]", "_", self._name.folder + self._name.prefix)
        return Name(self.folder, flat, self._name.suffix, True, None)

    def label(self, values: Mapping[str, object]) -> str:
        if missing := [name for name in self.names if name not in values]:
            raise Error(f"{self.folder}{self.pattern}: nothing fills {{{missing[0]}}}")
        label = "/".join(self._escaped(name, values[name]) for name in self.names)
        for part in self.file_names(label, 1)[0].split("/"):
            if len(part.encode(errors="surrogateescape")) > LONGEST_NAME:
                raise Error(f"the partition's name is over {LONGEST_NAME} bytes: {part[:60]}...")
        return label

    def filled(self, values: Mapping[str, object]) -> str:
        """The target with these values in it. Other names stay."""
        texts = {name: self._escaped(name, value) for name, value in values.items()}
        return self.folder + _filled(self.pattern, texts)

    def name_of(self, label: str) -> Name:
        """A partition's file or shard set, from `folder` on."""
        texts = dict(zip(self.names, label.split("/"), strict=True))
        folder, prefix, suffix = (_filled(part, texts) for part in self._name[:3])
        return self._name._replace(folder=folder, prefix=prefix, suffix=suffix)

    def file_names(self, label: str, count: int) -> list[str]:
        name = self.name_of(label)
        return [name.folder + file for file in name.file_names(count)]

    def final_names(self, labels: Sequence[str]) -> list[str]:
        """The names of files with these labels. Those of a partition follow one another."""
        counts = Counter(labels)
        names = [name for label, count in counts.items() for name in self.file_names(label, count)]
        if len(set(map(self.name_of, counts))) < len(counts):
            raise Error(
                f"{self.folder}{self.pattern}: different values give the same name here: put a "
                "slash between the {name}s"
            )
        return names

    def owner(self, file: str) -> Name | None:
        """The partition, as `name_of` has it, of a file that is named from `folder` on."""
        parts = file.split("/")
        if (
            not file
            or len(parts) != len(self._levels)
            or not all(map(re.fullmatch, self._levels, parts))
        ):
            return None
        name = Name.of_shard(file) if self._name.sharded else Name(*split(file))
        return name and name._replace(count=self._name.count)

    def existing(self, filesystem: FileSystem) -> dict[Name, list[str]]:
        """The files of each partition that is there, named from `folder` on."""
        found = [""]
        for depth, level in enumerate(self._levels, 1):
            is_last = depth == len(self._levels)
            listings = filesystem.each(lambda at: filesystem.list(self.folder + at), found)
            found = [
                at + name + "/" * (not is_last)
                for at, listing in zip(found, listings, strict=True)
                for name, entry in listing.items()
                if entry.is_folder != is_last and level.fullmatch(name)
            ]
        partitions: dict[Name, list[str]] = {}
        for file in sorted(found):
            if owner := self.owner(file):
                partitions.setdefault(owner, []).append(file)
        return partitions

    @cached_property
    def _name(self) -> Name:
        return Name.parse(self.pattern)

    @cached_property
    def _levels(self) -> list[re.Pattern[str]]:
        name = self._name
        file = _matching(name.prefix) + SHARD_MARK.pattern * name.sharded + _matching(name.suffix)
        levels = [*map(_matching, name.folder.split("/")[:-1]), file]
        hidden = r"(?![._](?!_EMPTY__|_HIVE_))"
        return [re.compile(hidden * level.startswith(".*") + level) for level in levels]

    def _escaped(self, name: str, value: object) -> str:
        if value is None:
            return NULL_FOLDER
        has_key = self.pattern.count(f"={{{name}}}") == self.pattern.count(f"{{{name}}}")
        unsafe = _UNSAFE_AFTER_KEY if has_key else _UNSAFE_ALONE
        text = unsafe.sub(_percent, _text(value))
        if LEFTOVER.fullmatch(text) and not has_key:
            text = re.sub(r"[._-]", _percent, text)
        return text if text or has_key else EMPTY


def _percent(found: re.Match[str]) -> str:
    return f"%{ord(found[0]) & 0xFF:02X}"


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():  # as the integer that it equals
        return str(int(value)) if abs(value) < 2**63 else str(value)
    if isinstance(value, str | float) or hasattr(value, "__index__"):
        return str(value)
    raise Error(f"a partition's value is text, a number or None, not {value!r:.80}")


def _filled(text: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda name: values.get(name[1], name[0]), text)


def _matching(text: str) -> str:
    return ".*".join(map(re.escape, PLACEHOLDER.split(text)[::2]))
