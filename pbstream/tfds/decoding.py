"""Blocks of stored Examples to nested dicts of arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from pbstream.columns.decode.decoder import Decoder
from pbstream.core.block import Block
from pbstream.core.errors import DecodeError, raise_error
from pbstream.core.threads import Threads, core_count
from pbstream.protos import Example
from pbstream.tfds.features import UNKNOWN, Feature
from pbstream.tfds.images import Opener, decode_image, pillow
from pbstream.tfds.values import Shaper, Stored

T = TypeVar("T")
R = TypeVar("R")
Nested: TypeAlias = dict[str, Any]
Frame: TypeAlias = tuple[bytes, Feature]

# The bytes of images that are decoded together, unless one example has more.
GROUP_PIXELS = 32 << 20
ASSUMED_RATIO = 32  # of an image's pixels to its file, where its size is not stated
TASKS_PER_THREAD = 4
WORTH_THREADS = 1 << 18
_STORED_TYPES = {"int64_list": np.int64, "float_list": np.float32, "bytes_list": object}


class ExampleDecoder:
    """It may be called from several threads at once."""

    def __init__(
        self, features: Sequence[Feature], decodes_images: bool, threads: int | None
    ) -> None:
        self._threads = threads or core_count()
        self._unknown = [feature for feature in features if feature.kind == UNKNOWN]
        self._shapers = [Shaper(feature) for feature in features if feature.kind != UNKNOWN]
        self._images = [s for s in self._shapers if decodes_images and s.feature.kind == "image"]
        if self._images:
            pillow()
        columns = (column for shaper in self._shapers for column in shaper.columns.items())
        schema = {key: pa.list_(kind) for key, kind in columns}
        self._decoder = Decoder(Example, schema=schema) if schema else None

    def groups(self, block: Block) -> Iterator[list[Nested]]:
        """The examples, as many at a time as have a bounded size once their images are decoded."""
        batch = (
            self._decoder.decode(block, raise_error)[0] if self._decoder else pa.record_batch([])
        )
        columns = {name: _Column(batch[name]) for name in batch.schema.names}
        rows: list[Stored] = [partial(_cell, columns, row) for row in range(len(block))]
        first, size = 0, 0
        for row, stored in enumerate(rows):
            size += sum(map(_pixels, self._frames(stored)))
            if size >= GROUP_PIXELS or row == len(rows) - 1:
                yield self._group(block, rows, range(first, row + 1), size)
                first, size = row + 1, 0

    def _frames(self, stored: Stored) -> list[Frame]:
        return [(data, each.feature) for each in self._images for data in each.frames(stored)]

    def _group(self, block: Block, rows: list[Stored], wanted: range, size: int) -> list[Nested]:
        """Threads take whole examples, whose pixels then stay in one cache, if there are enough."""
        threads = self._threads if size >= WORTH_THREADS else 1
        outer, inner = (threads, 1) if len(wanted) >= 2 * threads else (1, threads)

        def examples(some: Sequence[int]) -> list[Nested]:
            frames = [frame for row in some for frame in self._frames(rows[row])]
            images = iter(_in_tasks(_decode_all, frames, inner) if frames else ())
            return [self._example(block, row, rows[row], images) for row in some]

        return _in_tasks(examples, wanted, outer)

    def _example(self, block: Block, row: int, stored: Stored, images: Iterator[Any]) -> Nested:
        example: Nested = {}
        steps: dict[tuple[str, ...], int] = {}
        for shaper in self._shapers:
            feature, own = shaper.feature, None
            try:
                if shaper in self._images:
                    own = list(islice(images, len(shaper.frames(stored))))
                    for failure in (each for each in own if isinstance(each, ValueError)):
                        raise failure
                value = shaper.value(stored, own)
                held_by = feature.sequence
                if held_by is not None and steps.setdefault(held_by, len(value)) != len(value):
                    raise ValueError(f"it has {len(value)} steps, and others have {steps[held_by]}")
            except ValueError as failure:
                stated = f"{feature.dtype} of shape {list(feature.shape)}"
                reason = f"features.json makes {feature.name!r} {stated}, but {failure}"
                raise block.error(DecodeError, row, reason) from None
            _put(example, feature.path, value)
        if self._unknown:
            found = _stored_features(block, row)
            for feature in self._unknown:
                _put(example, feature.path, _as_stored(found, feature.name))
        return example


class _Column:
    """A column of lists, as NumPy. Arrow's own `to_numpy` would import pandas, which is slow."""

    def __init__(self, lists: pa.Array) -> None:
        items, rows = lists.values, slice(lists.offset, lists.offset + len(lists))
        self.offsets = _numbers(lists.offsets, np.int32).tolist()
        self.absent = None
        if lists.null_count:
            is_valid = np.unpackbits(np.frombuffer(lists.buffers()[0], np.uint8), bitorder="little")
            self.absent = (is_valid[rows] == 0).tolist()
        if items.type == pa.binary():
            self.values = np.array(items.to_pylist(), object)
        else:
            self.values = _numbers(items, np.int64 if items.type == pa.int64() else np.float32)


def _numbers(array: pa.Array, dtype: type[np.generic]) -> np.ndarray:
    stop = array.offset + len(array)
    return np.frombuffer(array.buffers()[1] or b"", dtype, stop)[array.offset :]


def _cell(columns: dict[str, _Column], row: int, key: str) -> Any:
    column = columns[key]
    if column.absent and column.absent[row]:
        return None
    return column.values[column.offsets[row] : column.offsets[row + 1]]


def _pixels(frame: Frame) -> int:
    data, feature = frame
    height, width, channels = feature.item_shape
    return height * width * (channels or 3) if height and width else ASSUMED_RATIO * len(data)


def _in_tasks(work: Callable[[Sequence[T]], list[R]], items: Sequence[T], threads: int) -> list[R]:
    if threads == 1:
        return work(items)
    step = -(-len(items) // (threads * TASKS_PER_THREAD)) or 1
    with closing(Threads(threads)) as pool:
        tasks = [pool.submit(work, items[at : at + step]) for at in range(0, len(items), step)]
        return [result for task in tasks for result in task.result()]


def _decode_all(frames: Sequence[Frame]) -> list[np.ndarray | ValueError]:
    images: list[np.ndarray | ValueError] = []
    opener = Opener()
    for frame in frames:
        try:
            images.append(decode_image(*frame, opener))
        except ValueError as failure:  # it is raised where its record is known
            images.append(failure)
    return images


def _put(example: Nested, path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        example = example.setdefault(key, {})
    example[path[-1]] = value


def _stored_features(block: Block, row: int) -> Any:
    from pbstream.messages.classes import PARSE_ERRORS

    try:
        return Example.FromString(block.payload(row)).features.feature
    except PARSE_ERRORS as error:
        raise block.error(DecodeError, row, f"the record is no Example ({error})") from None


def _as_stored(features: Any, name: str) -> Any:
    """A flat array, or a dict of them if the feature is stored under several keys."""

    def array(key: str) -> np.ndarray:
        kind = features[key].WhichOneof("kind") or "bytes_list"
        return np.array(list(getattr(features[key], kind).value), _STORED_TYPES[kind])

    if name in features:
        return array(name)
    inner = sorted(key for key in features if key.startswith(f"{name}/"))
    return {key.removeprefix(f"{name}/"): array(key) for key in inner} or None
