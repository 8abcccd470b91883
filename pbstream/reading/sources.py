"""Whatever a caller gives as a source, as a list of inputs."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from pbstream.core.block import Position
from pbstream.core.errors import Error, NoMatchError, option
from pbstream.formats.memory import is_table
from pbstream.formats.registry import annotate
from pbstream.reading.tfds_folder import TfdsFolder, folder_among
from pbstream.storage.filesystem import WILDCARD, Entry, FileSystem, split
from pbstream.storage.hive import folder_values
from pbstream.storage.inputs import Input, Readable, binary, stream_name
from pbstream.storage.locating import Locator, is_path, locate, locate_given, locator_for, path_text
from pbstream.storage.matching import Matches, listed_together, match

if TYPE_CHECKING:
    from pbstream.storage.locating import UniversalPath

OneSource: TypeAlias = "str | os.PathLike[str] | UniversalPath | Readable | Position | Input"
Source: TypeAlias = "OneSource | Iterable[OneSource] | Mapping[Any, float]"

FEWEST_LISTED_TOGETHER = 3
TFDS_SPLIT = re.compile(r"(.+)#([^/#]+)", re.DOTALL)


class Survey(NamedTuple):
    """What a source stands for.

    Attributes:
        inputs: In reading order.
        missing: Shards that are promised, and absent.
        passed_over: Metadata, and other programs' leftovers.
        unmatched: An error for each name that stands for nothing.
    """

    inputs: list[Input]
    missing: list[str]
    passed_over: list[str]
    unmatched: list[NoMatchError]

    def check(self) -> None:
        if self.unmatched:
            raise self.unmatched[0]
        if self.missing:
            advice = f"set {option('allow_missing', True)} to read those that are there"
            raise NoMatchError(f"{lacking(self.missing)}: {advice}")


def resolve(
    source: Source, locator: Locator = locate, *, allow_missing: bool = False
) -> list[Input]:
    """The inputs that `source` stands for, in reading order. Only `allow_missing` allows none."""
    found = survey(source, locator)
    if not allow_missing:
        found.check()
    return found.inputs


def resolve_with(
    source: Source, options: Mapping[str, Any], default: Locator = locate
) -> list[Input]:
    """`resolve`, by the `storage_options` and `allow_missing` among a function's options."""
    locator = locator_for(options.get("storage_options"), default)
    return resolve(source, locator, allow_missing=bool(options.get("allow_missing")))


def resolve_weighted(
    sources: Mapping[Any, Any], options: Mapping[str, Any], default: Locator = locate
) -> tuple[list[Input], tuple[tuple[int, float], ...]]:
    """The inputs of `{source: weight}`, and each source's count of them with its weight."""
    inputs, weights = [], []
    for source, weight in sources.items():
        if isinstance(weight, bool) or not isinstance(weight, Real) or not 0 <= float(weight) < inf:
            raise Error(f"the weight of a source is a number from 0 up, not {weight!r:.80}")
        if weight and (found := resolve_with(source, options, default)):
            inputs += found
            weights.append((len(found), float(weight)))
    if not any(sources.values()):
        raise Error("no source has a weight above 0")
    return inputs, tuple(weights)


def survey(source: Source, locator: Locator = locate, *, all_splits: bool = False) -> Survey:
    """With `all_splits`, a TFDS folder stands for them all, in place of being refused."""
    sources = list(each_source(source))
    names = [_name_of(one) for one in sources]
    surveys = iter(_survey_names([name for name in names if name is not None], locator, all_splits))
    whole = Survey([], [], [], [] if sources else [NoMatchError("the list of sources is empty")])
    for one, name in zip(sources, names, strict=True):
        if name is None:
            whole.inputs.append(_given(one))
            continue
        found = next(surveys)
        if isinstance(one, Position):
            found.inputs[:] = [input._replace(start=one) for input in found.inputs]
        for total, more in zip(whole, found, strict=True):
            total.extend(more)  # type: ignore[attr-defined]
    if whole.missing:
        present = {input.name for input in whole.inputs}
        whole.missing[:] = [path for path in dict.fromkeys(whole.missing) if path not in present]
    if any("=" in input.name and input.folders is None for input in whole.inputs):
        values = folder_values([input.name for input in whole.inputs])
        whole.inputs[:] = [
            input._replace(folders=input.folders or folders)
            for input, folders in zip(whole.inputs, values, strict=True)
        ]
    annotate(whole.inputs)
    return whole


def missing_from_expansion(inputs: Sequence[Input]) -> list[str]:
    """The absent shards of each set of which all that there is, two files or more, was named.

    That is what a shell makes of a glob.
    """
    from pbstream.reading.folders import refuse_rival_sets
    from pbstream.storage.shards import absent_shards, sets_among

    named = {input.name: input for input in inputs if input.is_local and not input.is_match}
    whole_sets, missing = {}, []
    for shard_set, present in sets_among(named).items():
        filesystem = named[next(iter(present))].filesystem
        absent = absent_shards(shard_set, present)
        if len(present) > 1 and filesystem and not any(map(filesystem.exists, absent)):
            whole_sets[shard_set] = present
            missing += absent
    refuse_rival_sets(whole_sets)
    return missing


def lacking(missing: Sequence[str]) -> str:
    more = f", and {len(missing) - 1} more" if len(missing) > 1 else ""
    return f"the shard {missing[0]} is missing{more}"


def each_source(source: Source) -> Iterator[OneSource]:
    if isinstance(source, Input | Position) or is_path(source) or hasattr(source, "read"):
        yield cast(OneSource, source)
    elif isinstance(source, Mapping):
        raise Error(
            "weights are for the whole source of read, read_batches or BatchDataset: give a list"
        )
    elif is_table(source):
        raise Error("a table in memory is a source only for convert: write it with write_batches")
    elif isinstance(source, Iterable) and not isinstance(source, bytes | bytearray | memoryview):
        for one in source:
            yield from each_source(cast(OneSource, one))
    else:
        raise Error(
            "a source is a path, glob, URL, binary file or a list of them, "
            f"not {type(source).__name__}; for bytes in memory use io.BytesIO"
        )


def _name_of(source: OneSource) -> object:
    name = source.path if isinstance(source, Position) else source if is_path(source) else None
    if name is not None and not path_text(name):
        raise NoMatchError("the source is an empty name")
    return name


def _given(source: OneSource) -> Input:
    if isinstance(source, Input):
        return source
    stream = binary(source)
    start = stream.tell() if hasattr(stream, "seekable") and stream.seekable() else None
    return Input(stream_name(stream), stream=stream, stream_start=start)


def _survey_names(names: list[object], locator: Locator, all_splits: bool) -> Sequence[Survey]:
    """Many names on a store are looked up by a listing for each folder, or else side by side."""
    located = [locate_given(name, locator) for name in names]
    folders: dict[tuple[str, str], list[int]] = defaultdict(list)
    for at, (filesystem, path) in enumerate(located):
        if filesystem.lists_flat and not WILDCARD.search(path):
            folders[split(path)[0], repr(getattr(names[at], "storage_options", ""))].append(at)
    known: dict[int, Entry] = {}
    for places in (each for each in folders.values() if len(each) >= FEWEST_LISTED_TOGETHER):
        filesystem = located[places[0]][0]
        entries = listed_together(filesystem, [located[at][1] for at in places])
        for at in (at for at in places if located[at][1] in entries):
            located[at], known[at] = (filesystem, located[at][1]), entries[located[at][1]]

    def survey_one(at: int) -> Survey:
        if at in known:
            return Survey([Input.of(located[at][0], known[at])], [], [], [])
        return _survey_name(*located[at], all_splits)

    if len(located) - len(known) < 2:
        return [survey_one(at) for at in range(len(located))]
    return located[0][0].each(survey_one, range(len(located)))


def _survey_name(filesystem: FileSystem, path: str, all_splits: bool) -> Survey:
    lack = None
    if marked := TFDS_SPLIT.fullmatch(path):
        try:
            return Survey(*TfdsFolder.at(filesystem, marked[1]).inputs(marked[2]), [], [])
        except NoMatchError as error:  # a file may have such a name
            lack = f"no such file, and {error.wording}"
    pattern, container = _unchained(path, filesystem)
    matches: Matches = match(filesystem, pattern)
    inputs = [Input.of(filesystem, entry) for entry in matches.files]
    missing, passed_over = matches.missing, matches.leftovers
    is_everything = not WILDCARD.search(path) or split(path)[1] in ("*", "**")
    if is_everything and (tfds := folder_among(filesystem, list(matches.patterns))):
        inputs, missing = tfds.inputs("all" if all_splits else tfds.only_split())
        others = matches.patterns.keys() - {input.name for input in inputs}
        return Survey(inputs, missing, sorted({*passed_over, *others}), [])
    if matches.patterns:
        from pbstream.reading import folders

        named = [input for input in inputs if input.name not in matches.patterns]
        found = [each._replace(is_match=True) for each in inputs if each.name in matches.patterns]
        distinct = folders.once_each(found)
        records = folders.records_among(distinct)
        passed_over += {input.name for input in distinct} - {input.name for input in records}
        judged = {input.name for input in found} - set(passed_over)
        missing = folders.missing_shards({name: matches.patterns[name] for name in sorted(judged)})
        inputs = named + records
    if container:
        inputs = [input._replace(name=input.name + container) for input in inputs]
    unmatched = [] if inputs else [NoMatchError(f"{path}: {lack or matches.lack}")]
    return Survey(inputs, missing, sorted(set(passed_over)), unmatched)


def _unchained(path: str, filesystem: FileSystem) -> tuple[str, str]:
    """`zip://*.pb::set.zip` as the name inside the archive, and the rest."""
    inner, mark, container = path.partition("::")
    is_inside = "://" in inner and not inner.startswith("http") and not filesystem.is_local
    return (inner, mark + container) if is_inside and not filesystem.lists_flat else (path, "")
