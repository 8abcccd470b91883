"""The accumulator: statistics of any number of records, added by block and merged."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import groupby
from typing import Any, Self

import numpy as np
import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.decoder import Decoder, column_names
from pbstream.columns.decode.features import MAX_FEATURES, too_many_features
from pbstream.core.block import Block
from pbstream.core.errors import Error, Report, option, raise_error
from pbstream.messages.parsing import has_features, needed_type
from pbstream.messages.portable import TypeRef
from pbstream.stats.distribution import Distribution
from pbstream.stats.feature import FeatureStatistics
from pbstream.stats.walking import Cells, batches, summarise

MAX_IMAGE_BYTES = 2**24  # the samples of all features together
MAX_WAITING_BYTES = 2**25
ARRAY_OVERHEAD = 2**10


class Statistics:
    """What is in some records. It pickles, and does not grow with their number.

    Args:
        message_type: The records' class. Without it, only their number and sizes are known.
        columns: The features or field paths to look at, if not all.
        values: False leaves out the values, and keeps kinds, lengths and presence. It is faster.

    Attributes:
        records: How many were added.
        payload_bytes: Their sizes, added up.
        dropped: How many a `where` left out; `unknown` is those for which it was not false.
        skipped: How many faults were skipped.
    """

    def __init__(
        self,
        message_type: type[Message] | None = None,
        *,
        columns: Sequence[str] | None = None,
        values: bool = True,
    ) -> None:
        names = column_names(columns)
        if names is not None:
            Decoder(needed_type(message_type, option("columns")), columns=names)  # refuses bad ones
        self._has_features = message_type is not None and has_features(message_type)
        self._type = None if message_type is None else TypeRef.of(message_type)
        self._type_name = None if message_type is None else message_type.DESCRIPTOR.full_name
        self._columns = None if names is None else tuple(names)
        self._values = values
        self._sizes = Distribution()
        self._features: dict[tuple[bool, str], FeatureStatistics] = {}
        self._waiting: dict[str, list[Cells]] = {}
        self._waiting_bytes = 0
        self.records = self.payload_bytes = self.dropped = self.unknown = self.skipped = 0

    def add_block(self, block: Block, report: Report = raise_error) -> Self:
        """Add a block's records, less those that do not decode, which are reported."""
        if self._type is None:
            self._add_sizes(block)
            return self
        message_type = self._type.load()
        for batch, decoded in batches(block, message_type, self._columns, report):
            self._add_sizes(decoded)
            if len(decoded):
                self._take(summarise(batch, message_type, values=self._values), own=True)
        return self

    def add(self, records: Iterable[Message | bytes]) -> Self:
        """Add messages, or their bytes. Each call has a fixed cost, so pass thousands at a time."""
        payloads = []
        if isinstance(records, Message | bytes):
            raise Error("add takes a list of records, and was given one record")
        for record in records:
            if isinstance(record, Message):
                if self._type_name not in (None, name := record.DESCRIPTOR.full_name):
                    raise Error(f"these are statistics of {self._type_name}, not of {name}")
                record = record.SerializePartialToString()
            elif not isinstance(record, bytes):
                raise Error(f"add takes messages or their bytes, not {type(record).__name__}")
            payloads.append(record)
        return self.add_block(Block.of(payloads))

    def merge(self, other: Statistics) -> Self:
        """Add the records of `other`, which stays as it is."""
        if other._options != self._options:
            raise Error("statistics merge only if their message type, columns and values are alike")
        other = deepcopy(other) if other is self else other
        self.records += other.records
        self.payload_bytes += other.payload_bytes
        self.dropped += other.dropped
        self.unknown += other.unknown
        self.skipped += other.skipped
        self._sizes.merge(other._sizes)
        waiting = [cells for each in other._waiting.values() for cells in each]
        self._take([*other._features.values(), *waiting], own=False)
        return self

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return vars(self)

    @property
    def _options(self) -> tuple[Any, ...]:
        return self._type_name, self._columns, self._values

    def _add_sizes(self, block: Block) -> None:
        sizes = np.frombuffer(block.ends, np.int64) - np.frombuffer(block.starts, np.int64)
        self.records += len(block)
        self.payload_bytes += int(sizes.sum())
        self._sizes.merge(Distribution.of(sizes))

    def _take(self, items: Iterable[FeatureStatistics | Cells], *, own: bool) -> None:
        """Add summaries and cells. With `own` they are not shared, so they need no copy."""
        features: list[FeatureStatistics] = []
        for item in items:
            if isinstance(item, Cells):
                self._waiting.setdefault(item.name, []).append(item)
                self._waiting_bytes += item.array.get_total_buffer_size() + ARRAY_OVERHEAD
            else:
                features += [*self._summaries(item.name), item]  # in order, for the examples
        self._add_features(features, own=own)
        if self._waiting_bytes > MAX_WAITING_BYTES:
            self._settle()

    def _summaries(self, name: str) -> list[FeatureStatistics]:
        """Summarise and remove the cells that are waiting under this name."""
        runs = groupby((cells.array for cells in self._waiting.pop(name, ())), lambda a: a.type)
        joined = (Cells(name, pa.concat_arrays(list(arrays))) for _, arrays in runs)
        return [cells.summarised(values=self._values) for cells in joined]

    def _settle(self) -> None:
        summaries = (each for name in list(self._waiting) for each in self._summaries(name))
        self._add_features(summaries, own=True)
        self._waiting_bytes = 0

    def _add_features(self, features: Iterable[FeatureStatistics], *, own: bool) -> None:
        has_samples = False
        for feature in features:
            key = feature.is_feature_list, feature.name
            if key not in self._features:
                self._features[key] = feature if own else FeatureStatistics(key[1], key[0])
            if self._features[key] is not feature:
                self._features[key].merge(feature)
            has_samples |= bool(feature.images.samples)
        if self._has_features and len(self._features) > MAX_FEATURES:
            raise too_many_features()
        if has_samples:
            self._limit_samples()

    def _limit_samples(self) -> None:
        images = [each.images for each in self._features.values() if each.images.samples]
        excess = sum(each.sample_bytes for each in images) - MAX_IMAGE_BYTES
        while excess > 0:
            excess -= len(max(images, key=lambda each: len(each.samples)).samples.pop()[1])

    def to_dict(self, *, images: bool = False) -> dict[str, Any]:
        """Everything, as plain values that are valid JSON.

        The keys are `message_type`, `records`, `bytes`, `dropped`, `unknown`, `skipped`, `sizes`
        (a distribution) and `features`. Each feature, or leaf field of a message, has:

        - `name`, and `feature_list`: whether it is one of a SequenceExample's lists.
        - `present`, `missing`, `empty`: numbers of records. `kindless`: missing, but with the key.
        - `kinds`: records by kind; `lengths`: the distribution of values a record; `values`: their
          total. In a feature list `kinds`, `kindless` and `lengths` count steps, and `steps` is
          the distribution of steps a record.

        Unless `values` is False, it also has those of these that apply:

        - `numbers`: the distribution of its numbers. Times are text (a Timestamp to the
          microsecond), and their `std` is in seconds.
        - `sizes`: the distribution of its byte strings' sizes, and `examples`: a few of them.
        - `most_common`: up to ten, each a `value` and a `count` that may be too low by
          `count_error`; and `distinct`, which is None if there are over a thousand or so.
        - `image_formats`: values by format; and, if `images` is set, `images`: a few samples, each
          a `format`, a `size` and `base64`.

        A distribution has `nans` and `infinities`, and of the other numbers `count`, `zeros`,
        `min`, `max`, `mean`, `std` and `histogram`: up to 32 bins, each a `low`, a `high` and a
        `count`. A bin includes its `high` if it is the last, or if all the numbers are integers.

        A byte string is a `value` and its `size`, with `shortened` set if the value is only its
        start, and `binary` if it is not UTF-8 and so written with backslash escapes.
        """
        self._settle()
        keys = sorted(self._features) if self._has_features else self._features
        return {
            "message_type": self._type_name,
            "records": self.records,
            "bytes": self.payload_bytes,
            "dropped": self.dropped,
            "unknown": self.unknown,
            "skipped": self.skipped,
            "sizes": self._sizes.to_dict(),
            "features": [
                self._features[key].to_dict(self.records, values=self._values, images=images)
                for key in keys
            ],
        }
