"""Counts the byte strings that are images, and keeps a few as samples."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from pbstream.messages.images import SIGNATURES
from pbstream.where import buffers
from pbstream.where.values import Part

MAX_SAMPLES = 8
MAX_SAMPLE_BYTES = 2**22  # of one feature

_LEAST_SIZE = 20
_CAN_OPEN = np.isin(np.arange(256), [signature[0][0] for signature in SIGNATURES.values()])


@dataclass
class Images:
    """How many values there are of each format, and the first few, each with its format."""

    formats: Counter[str] = field(default_factory=Counter)
    samples: list[tuple[str, bytes]] = field(default_factory=list)

    @classmethod
    def of(cls, texts: Part) -> Images:
        result = cls()
        data = np.frombuffer(buffers.text_bytes(texts.values), np.uint8)
        starts, ends = texts.spans()
        rows = np.flatnonzero(ends - starts >= _LEAST_SIZE)
        rows = rows[_CAN_OPEN[data[starts[rows]]]]
        if not len(rows):
            return result
        candidates = []
        for name, signature in SIGNATURES.items():
            found = rows
            for offset, expected in signature.items():
                for at, byte in enumerate(expected, offset):
                    found = found[data[starts[found] + at] == byte]
            result.formats += Counter({name: len(found)})
            small = found[ends[found] - starts[found] <= MAX_SAMPLE_BYTES]
            candidates += [(row, name) for row in small[:MAX_SAMPLES].tolist()]
        for row, name in sorted(candidates):
            result._offer(name, data[starts[row] : ends[row]].tobytes())
        return result

    @property
    def sample_bytes(self) -> int:
        return sum(len(image) for _, image in self.samples)

    def merge(self, other: Images) -> None:
        self.formats += other.formats
        for sample in other.samples:
            self._offer(*sample)

    def _offer(self, name: str, image: bytes) -> None:
        fits = (
            len(self.samples) < MAX_SAMPLES and self.sample_bytes + len(image) <= MAX_SAMPLE_BYTES
        )
        if fits and (name, image) not in self.samples:
            self.samples.append((name, image))
