"""`load`, and the sequence that it returns."""

from __future__ import annotations

import warnings
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from itertools import accumulate
from operator import index as as_index
from typing import TYPE_CHECKING, Any, SupportsIndex, TypedDict, Unpack, overload

from crc32c import crc32c

from pbstream.api.dataset import Dataset
from pbstream.core.block import Block
from pbstream.core.checks import names_in
from pbstream.core.errors import DecodeError, Error, NoMatchError, option
from pbstream.core.keywords import Names, public
from pbstream.core.threads import ahead
from pbstream.reading.scan import Scan
from pbstream.reading.sources import TFDS_SPLIT, lacking
from pbstream.reading.tfds_folder import TfdsFolder
from pbstream.storage.inputs import Input
from pbstream.storage.locating import locate_given, locator_for
from pbstream.tfds.features import UNKNOWN, Feature
from pbstream.tfds.info import Info

if TYPE_CHECKING:
    from pbstream.tfds.decoding import ExampleDecoder, Nested

MOST_OPEN_SHARDS = 64
BLOCK_SIZE = 4 << 20  # a thread reads the next one meanwhile, and needs the GIL for each


class IterationKeywords(TypedDict, total=False):
    shard: tuple[int, int] | None
    shuffle: int | None
    shuffle_buffer: int
    shuffle_bytes: int


@public
def load(
    folder: Any,
    split: str | None = None,
    *,
    decode_images: bool = True,
    select: Names = None,
    threads: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Unpack[IterationKeywords],
) -> Examples:
    """The examples of a TensorFlow Datasets folder, as nested dicts of NumPy arrays.

    Args:
        folder: The path or URL of the folder with `dataset_info.json`.
        split: Such as `"train"`, `"train[:90%]"` or `"train+test"`. It may be left out
            if there is only one, or if `folder` ends in `#SPLIT`.
        decode_images: Without it, an image is the bytes of its file.
        select: The features to decode, such as `"steps/action"`. A dict's name means all in it.
        threads: How many decode images; by default one a core.
        shard, shuffle, shuffle_buffer, shuffle_bytes: As for `read`. They apply to iterating, and
            not to `len` or indexing.
    """
    if not isinstance(split, str | None):
        raise Error(f'split is text, such as "train" or "train+test", not {split!r:.80}')
    files, path = locate_given(folder, locator_for(storage_options))
    if split is None and (marked := TFDS_SPLIT.fullmatch(path)) and not files.exists(path):
        path, split = marked.groups()
    found = TfdsFolder.at(files, path)
    split = found.only_split() if split is None else split
    inputs, missing = found.inputs(split)
    if missing:
        raise NoMatchError(f"{lacking(missing)}: choose a split or slice that is all there")
    info = Info.of(found)
    features = _selected(info.features, None if select is None else names_in("select", select))
    for feature in features:
        if feature.kind == UNKNOWN:
            warnings.warn(
                f"pbstream does not decode the feature {feature.name!r} ({feature.dtype}), so it "
                "comes as its stored values",
                stacklevel=3,
            )
    label = f"{found.path}#{split}"
    return Examples(label, info, inputs, features, decode_images, {**options, "threads": threads})


def _selected(features: dict[str, Feature], names: Sequence[str] | None) -> list[Feature]:
    def means(name: str, feature: str) -> bool:
        return f"{feature}/".startswith(f"{name.removesuffix('/*')}/")

    for name in names or ():
        if not any(means(name, feature) for feature in features):
            known = ", ".join(features)
            raise Error(f"{option('select')} names {name!r}, but the features are {known:.2000}")
    kept = (name for name in features if names is None or any(means(n, name) for n in names))
    return [features[name] for name in kept]


class Examples:
    """A sequence of examples, which is faster to iterate over than to index. It pickles.

    It is a data source for Grain and a map-style dataset for PyTorch.

    Attributes:
        info: The dataset's splits, features and class names.
    """

    def __init__(
        self,
        label: str,
        info: Info,
        inputs: list[Input],
        features: list[Feature],
        decodes_images: bool,
        options: dict[str, Any],
    ) -> None:
        self.info, self._label, self._inputs = info, label, inputs
        self._features, self._decodes_images, self._options = features, decodes_images, options
        counts = (input.stated.stop - input.stated.first for input in inputs if input.stated)
        self._firsts = list(accumulate(counts, initial=0))
        self._shards: dict[int, Dataset[bytes]] = {}
        self._opened: deque[int] = deque()
        _ = self._scan({}), self._decoder  # a bad option, or a lack of Pillow, fails here

    def __len__(self) -> int:
        return self._firsts[-1]

    def __iter__(self) -> Iterator[Nested]:
        return self.iterate()

    @public
    def iterate(self, **options: Unpack[IterationKeywords]) -> Iterator[Nested]:
        """One pass, with these options in place of those given to `load`."""
        return self._examples(self._scan(options))

    @overload
    def __getitem__(self, key: SupportsIndex) -> Nested: ...
    @overload
    def __getitem__(self, key: slice) -> list[Nested]: ...
    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        if isinstance(key, slice):
            return self.__getitems__(range(len(self))[key])
        return self.__getitems__([key])[0]

    def __getitems__(self, keys: Iterable[SupportsIndex]) -> list[Nested]:
        """The examples with these numbers, in this order."""
        places = [self._place(as_index(key)) for key in keys]
        block = Block.of([self._shard(shard)[row] for shard, row in places])
        try:
            return list(self._decoder.examples([block]))
        except DecodeError as error:
            shard, row = places[error.index or 0]
            error.path, error.index, error.offset = self._shard(shard).position(row)
            raise

    def __repr__(self) -> str:
        """The same in every run on the same files, as Grain's checkpoints require."""
        chosen = [feature.name for feature in self._features], self._decodes_images
        layout = ascii([chosen, [(input.name, input.size, input.stated) for input in self._inputs]])
        return (
            f"Examples({self._label!r}, records={len(self)}, layout={crc32c(layout.encode()):08x})"
        )

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key != "_decoder"}
        return {**state, "_opened": deque()}

    @cached_property
    def _decoder(self) -> ExampleDecoder:
        from pbstream.tfds.decoding import ExampleDecoder

        return ExampleDecoder(
            self._features,
            decodes_images=self._decodes_images,
            fast_dct=self.info.file_format == "tfrecord",  # TFDS gives the other form to Pillow
            skips=len(self._features) < len(self.info.features),
            threads=self._options["threads"],
        )

    def _scan(self, options: Mapping[str, Any]) -> Scan:
        given = {**self._options, **options, "block_size": BLOCK_SIZE}
        return Scan.of(None, None, given).over(self._inputs)

    def _examples(self, scan: Scan) -> Iterator[Nested]:
        blocks = iter(scan.blocks())
        fetched = blocks if scan.threads == 1 else ahead(blocks, depth=1, after=1)
        with closing(blocks), closing(fetched):
            yield from self._decoder.examples(fetched)

    def _place(self, number: int) -> tuple[int, int]:
        if not -len(self) <= number < len(self):
            raise IndexError(f"no example {number} in a dataset of {len(self)}")
        shard = bisect_right(self._firsts, number % len(self)) - 1
        return shard, number % len(self) - self._firsts[shard]

    def _shard(self, number: int) -> Dataset[bytes]:
        """The shard with this number. It is indexed when it is first used."""
        if number not in self._shards:
            self._shards[number] = Dataset(self._inputs[number])
        if number not in self._opened:
            self._opened.append(number)
            if len(self._opened) > MOST_OPEN_SHARDS:
                self._shards[self._opened.popleft()].close()
        return self._shards[number]
