"""Which of a folder's or a glob's matches are its dataset, and whether that is whole."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import islice

from pbstream.core.errors import Error
from pbstream.formats.foreign_formats import is_text
from pbstream.formats.opening import probe
from pbstream.formats.options import ReadOptions
from pbstream.formats.registry import FOREIGN_SUFFIXES, format_named, framing_by_name, suffixes_of
from pbstream.storage.filesystem import split
from pbstream.storage.inputs import Input
from pbstream.storage.shards import Shard, ShardSet, absent_shards, sets_among

METADATA_SUFFIXES = frozenset(
    "bib cfg cff conf config crc crc32c gin htm html ini ipynb json log markdown md md5 "  # noqa: SIM905
    "pbtxt pdf properties proto prototxt py rst sh sha1 sha256 sha512 spec textproto toml txt xml "
    "yaml yml".split()
)
METADATA_NAME = re.compile(
    r"_.*|(readme|licen[cs]e|notice|copying|citation|changelog|manifest|version|checkpoint|"
    r"checksums?|(md5|sha\d+)sums?|thumbs\.db)(\W.*)?",
    re.IGNORECASE | re.DOTALL,
)
OTHER_SUFFIXES = FOREIGN_SUFFIXES | frozenset(
    "bin ckpt db desc gif jpeg jpg keras meta model onnx png pt pth safetensors svg vocab".split()  # noqa: SIM905
)
ALWAYS_DATA = re.compile(r"\.(tfrec|parquet|array_record|riegeli)", re.IGNORECASE)
DIGITS = re.compile(r"\d+")
SAMPLED_FILES = 3


def records_among(matches: list[Input]) -> list[Input]:
    """`matches` without the metadata. Only files whose names put them in doubt are opened."""
    events = [input for input in matches if "tfevents" in _name(input)]
    if events and not any(map(_outranks_events, matches)):
        return [input for input in events if not _is_marked(input)] or events
    doubted = {input.name for input in matches if _is_marked(input)}
    doubted.update(_beside_whole_sets([input for input in matches if input.name not in doubted]))
    if doubted:
        metadata = _Judge(matches, doubted).metadata()
        matches = [input for input in matches if input.name not in metadata] or matches
    _refuse_mixture(matches)
    return matches


def once_each(matches: list[Input]) -> list[Input]:
    """Without the further names that links give a file. Two shards of a set may be equal."""
    alike = defaultdict(list)
    repeats: set[str] = set()
    for input in matches:
        if input.is_local and input.size is not None:
            alike[input.version].append(input)
    for group in (group for group in alike.values() if len(group) > 1):
        kept, *others = sorted(group, key=_is_linked)
        for other in others:
            one, two = Shard.at(kept.name), Shard.at(other.name)
            is_sibling = one and two and one.set == two.set
            if kept.filesystem and kept.filesystem.is_same(kept.entry, other.entry):
                repeats.update(() if is_sibling else [other.name])
    return [input for input in matches if input.name not in repeats]


def missing_shards(patterns: dict[str, str]) -> list[str]:
    """The absent shards that would have matched, given each file and the pattern that found it.

    Raises if two sets in a folder share a stem.
    """
    sets = sets_among(patterns)
    refuse_rival_sets(sets)
    return [
        absent
        for shard_set, present in sets.items()
        for absent in absent_shards(shard_set, present)
        if fnmatchcase(split(absent)[1], patterns[next(iter(present))])
    ]


def refuse_rival_sets(sets: dict[ShardSet, dict[str, str]]) -> None:
    stems: dict[tuple[str, str | None], str] = {}
    for shard_set, present in sets.items():
        suffix = suffixes_of(f"name{shard_set.suffix}")[0]
        own_part = suffix if not framing_by_name(f"name{shard_set.suffix}") else None
        words = shard_set.suffix.partition(f".{suffix}")[0] if suffix else ""
        first, by_number = next(iter(present)), {number: path for path, number in present.items()}
        rival = stems.setdefault((shard_set.stem + words, own_part), first)
        if len(by_number) < len(present):
            first = next(path for path, number in present.items() if by_number[number] != path)
            rival = by_number[present[first]]
        if rival != first:
            raise Error(
                f"{rival} and {first} are shards of two sets with one stem, so one set is "
                "likely stale: delete it, or name the other by a narrower glob"
            )


class _Judge:
    """Tells metadata from records among the doubted matches, by their content."""

    def __init__(self, matches: list[Input], doubted: set[str]) -> None:
        self._sure = [input for input in matches if input.name not in doubted]
        self._families: dict[str, list[Input]] = defaultdict(list)
        for input in matches:
            if input.name in doubted:
                self._families[_family(input)].append(input)

    def metadata(self) -> set[str]:
        """A file is never metadata if one whose name differs only in its numbers is records."""
        families = {_family(input) for input in self._sure}
        return {
            input.name
            for family, inputs in self._families.items()
            if family not in families and not any(map(self._may_be_records, inputs))
            for input in inputs
        }

    @cached_property
    def _framings(self) -> set[str]:
        """Those of the records. If every name is in doubt, text is the last choice."""
        if self._sure:
            return _framings_of(self._sure)
        found = {each for inputs in self._families.values() for each in _framings_of(inputs)}
        return {each for each in found if not format_named(each).needs_type} or found

    @cached_property
    def _suffixes(self) -> set[str | None]:
        return {_suffix(input) for input in self._sure}

    def _may_be_records(self, input: Input) -> bool:
        if _suffix(input) == "spec" or (input.size is None and input.is_local):
            return input.size is None
        if framing := _framing(input):
            return _is_checked_records(framing) or framing in self._framings
        if _suffix(input) not in self._suffixes:
            return False
        with input.open() as file:  # named like the records, so damaged unless it is text
            head = file.read(4096)
        return not head or not (is_text(head) or b"\0" not in head)


def _beside_whole_sets(inputs: list[Input]) -> list[str]:
    """The files whose names are of another format than a complete set in their folder."""
    others = [
        input
        for input in inputs
        if "-of-" not in (name := _name(input)) and (suffix := _suffix(input))
        if not ALWAYS_DATA.search(name)
        and (suffix in OTHER_SUFFIXES or framing_by_name(f".{suffix}"))
    ]
    suffixes: dict[str, set[str | None]] = defaultdict(set)
    for shard_set, present in sets_among(input.name for input in inputs if others).items():
        if not absent_shards(shard_set, present):
            suffixes[split(shard_set.stem)[0]].add(suffixes_of(next(iter(present)))[0])
    return [
        input.name
        for input in others
        if (folder := split(input.name)[0]) in suffixes and _suffix(input) not in suffixes[folder]
        if not Shard.at(input.name)
    ]


def _refuse_mixture(inputs: list[Input]) -> None:
    by_kind: dict[bool, Input] = {}
    for input, named in _sampled_formats(inputs).items():
        by_kind.setdefault(bool(named and format_named(named).needs_type), input)
    if len(by_kind) == 2:
        records, document = _framing(by_kind[False]), _framing(by_kind[True])
        kinds = [format_named(each).needs_type for each in (records, document) if each]
        if kinds == [False, True]:
            raise Error(
                f"{by_kind[True].name} is {document}, but {by_kind[False].name} is {records}: "
                f"choose between them with a glob, such as {_glob_like(by_kind[False])}"
            )


def _sampled_formats(inputs: list[Input]) -> dict[Input, str | None]:
    """One file of each suffix, by its name; and by their content, a few like `info` beside them."""
    by_suffix: dict[str | None, Input] = {}
    words = []
    for input in (each for each in inputs if each.size):
        if (suffix := _suffix(input)) or DIGITS.search(_name(input)):
            by_suffix[suffix] = input
        else:
            words.append(input)
    formats = {input: framing_by_name(_name(input)) for input in by_suffix.values()}
    folders = {split(input.name)[0] for input in formats}
    for input in words[:SAMPLED_FILES]:
        formats[input] = _framing(input) if split(input.name)[0] in folders else None
    return formats


def _glob_like(input: Input) -> str:
    folder, name = split(input.name)
    stem, dot, suffixes = DIGITS.sub("*", name).partition(".")
    return f"{folder}{'*' if dot else stem}{dot}{suffixes}"


def _outranks_events(input: Input) -> bool:
    """Whether this match shows that its folder is more than a training run's log."""
    name = _name(input)
    if "tfevents" in name or _suffix(input) in METADATA_SUFFIXES:
        return False
    is_bare_shard = Shard.at(input.name) and not _suffix(input)
    return bool(
        ALWAYS_DATA.search(name) or (is_bare_shard and _is_checked_records(_framing(input)))
    )


def _is_checked_records(framing: str | None) -> bool:
    """Whether this format has checksums, so that no other file passes for it."""
    return bool(framing and (format := format_named(framing)).is_checked and not format.needs_type)


def _is_marked(input: Input) -> bool:
    name = _name(input)
    if _suffix(input) in METADATA_SUFFIXES:
        return True
    return bool(METADATA_NAME.fullmatch(name) and not (ALWAYS_DATA.search(name) or Shard.at(name)))


def _is_linked(input: Input) -> tuple[bool, bool]:
    """Sorts first the name that is best kept: a shard's, and then one that takes no link."""
    path = os.path.abspath(input.absolute_name)
    return not Shard.at(input.name), os.path.realpath(path) != path


def _framings_of(inputs: Sequence[Input]) -> set[str]:
    """The formats of a few files with each suffix."""
    samples: dict[str | None, list[Input]] = defaultdict(list)
    for input in inputs:
        if input.size:
            samples[_suffix(input)].append(input)
    found = (filter(None, map(_framing, alike[:SAMPLED_FILES])) for alike in samples.values())
    return {framing for each in found for framing in islice(each, 1)}


def _framing(input: Input) -> str | None:
    layout = probe(input, ReadOptions())
    return layout.framing if layout else None


def _name(input: Input) -> str:
    return input.name.rpartition("/")[2]


def _suffix(input: Input) -> str | None:
    return _suffix_in(input.name.rpartition("/")[2].partition(".")[2])


@lru_cache(maxsize=1024)
def _suffix_in(suffixes: str) -> str | None:
    """Many files share what follows their first dot."""
    return suffixes_of(f"name.{suffixes}".replace("@", "_"))[0] if suffixes else None


def _family(input: Input) -> str:
    return DIGITS.sub("0", _name(input))
