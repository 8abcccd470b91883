"""Blocks of stored Examples to nested dicts of arrays."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from pbstream.core.block import Block
from pbstream.core.errors import DecodeError, raise_error
from pbstream.core.threads import core_count, ordered_map
from pbstream.messages.dicts_kernel import example_buffers
from pbstream.tfds.features import UNKNOWN, Feature
from pbstream.tfds.images import Frames, pillow
from pbstream.tfds.values import Shaper, Stored, flat_array

Nested: TypeAlias = dict[str, Any]

# The bytes of pixels that a thread decodes at a time.
TASK_SIZE = 2 << 20


class _Record(NamedTuple):
    """`stored` is None if the record is no Example."""

    block: Block
    row: int
    stored: Stored | None
    frames: dict[Shaper, Frames]


class _Task(NamedTuple):
    """Stretches of frames to decode, and the records that are complete once they are."""

    stretches: list[tuple[Frames, range]]
    records: list[_Record]


class ExampleDecoder:
    """It may be called from several threads at once.

    Args:
        fast_dct: Whether JPEG is rounded as TensorFlow does, and not as Pillow does.
        skips: Whether the records have features that are not wanted.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        *,
        decodes_images: bool,
        fast_dct: bool,
        skips: bool,
        threads: int | None,
    ) -> None:
        self._threads, self._fast_dct = threads, fast_dct
        self._unknown = [feature for feature in features if feature.kind == UNKNOWN]
        self._shapers = [Shaper(feature) for feature in features if feature.kind != UNKNOWN]
        self._images = [s for s in self._shapers if decodes_images and s.feature.kind == "image"]
        if self._images:
            pillow()
        self._projection = None
        if skips:
            from pbstream.columns.edit.projection import Projection
            from pbstream.protos import Example

            names = [feature.name + ending for feature in features for ending in ("", "/*")]
            self._projection = Projection(Example, select=names)

    def examples(self, blocks: Iterable[Block]) -> Generator[Nested]:
        if not self._images:
            for block in blocks:
                yield from map(self._example, self._records(block))
            return
        tasks = (task for block in blocks for task in _tasks(self._records(block)))
        for records in ordered_map(_decoded, tasks, self._threads or core_count()):
            yield from map(self._example, records)

    def _records(self, block: Block) -> Iterator[_Record]:
        if self._projection:
            block = self._projection.apply(block, raise_error).block
        for row, span in enumerate(zip(block.starts, block.ends, strict=True)):
            if (stored := example_buffers(block.data, *span)) is None:
                stored = _parsed(block.payload(row))
            frames = {}
            for shaper in () if stored is None else self._images:
                frames[shaper] = Frames(shaper.files(stored), shaper.feature, self._fast_dct)
            yield _Record(block, row, stored, frames)

    def _example(self, record: _Record) -> Nested:
        block, row, stored, frames = record
        if stored is None:
            raise block.error(DecodeError, row, "the record is no Example")
        example: Nested = {}
        steps: dict[tuple[str, ...], int] = {}
        for shaper in self._shapers:
            feature = shaper.feature
            try:
                images = frames[shaper].images() if shaper in frames else None
                value = shaper.value(stored, images)
                held_by = feature.sequence
                if held_by is not None and steps.setdefault(held_by, len(value)) != len(value):
                    raise ValueError(f"it has {len(value)} steps, and others have {steps[held_by]}")
            except ValueError as failure:
                stated = f"{feature.dtype} of shape {list(feature.shape)}"
                reason = f"features.json makes {feature.name!r} {stated}, but {failure}"
                raise block.error(DecodeError, row, reason) from None
            _put(example, feature.path, value)
        for feature in self._unknown:
            _put(example, feature.path, _as_stored(stored, feature.name))
        return example


def _tasks(records: Iterable[_Record]) -> Iterator[_Task]:
    task, size = _Task([], []), 0
    for record in records:
        for frames in record.frames.values():
            step = TASK_SIZE // frames.size + 1
            for start in range(0, len(frames), step):
                if size >= TASK_SIZE:
                    yield task
                    task, size = _Task([], []), 0
                stretch = range(start, min(start + step, len(frames)))
                task.stretches.append((frames, stretch))
                size += frames.size * len(stretch)
        task.records.append(record)
    yield task


def _decoded(task: _Task) -> list[_Record]:
    for frames, stretch in task.stretches:
        frames.decode(stretch)
    return task.records


def _parsed(record: bytes) -> Any:
    """For an unusual encoding, which the runtime turns into the usual one."""
    from pbstream.messages.classes import PARSE_ERRORS
    from pbstream.protos import Example

    try:
        example = Example.FromString(record)
    except PARSE_ERRORS:
        return None
    example.DiscardUnknownFields()
    record = example.SerializeToString()
    return example_buffers(record, 0, len(record))


def _put(example: Nested, path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        example = example.setdefault(key, {})
    example[path[-1]] = value


def _as_stored(stored: Stored, name: str) -> Any:
    """A flat array, or a dict of them if the feature is stored under several keys."""
    if name in stored:
        return flat_array(stored[name])
    inner = (key for key in stored if key.startswith(f"{name}/"))
    return {key.removeprefix(f"{name}/"): flat_array(stored[key]) for key in inner} or None
