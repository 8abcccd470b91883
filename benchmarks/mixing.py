"""How well a shuffle mixes sorted data, beside tf.data with a buffer of as many bytes.

python -m benchmarks.mixing
"""

from __future__ import annotations

import random
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import mean
from typing import NamedTuple

import pbstream

BATCH_SIZE = 128
SEEDS = range(3)
CYCLE_LENGTH = 32  # as many files as pbstream has open


class Case(NamedTuple):
    """Records in order of their class, spread evenly over some files."""

    name: str
    classes: int
    files: int
    records: int
    size: int
    buffer_bytes: int
    suffix: str = ".tfrecord"


CASES = [
    Case("10 one-class shards of 96 kB records", 10, 10, 5120, 96_000, 64 << 20),
    Case("The same, gzip", 10, 10, 5120, 96_000, 64 << 20, ".tfrecord.gz"),
    Case("One file of 96 kB records, sorted by 10 classes", 10, 1, 5120, 96_000, 64 << 20),
    Case("4 files of 4 kB records, sorted by 100 classes", 100, 4, 102_400, 4_000, 32 << 20),
    Case("100 one-class shards of 4 kB records", 100, 100, 102_400, 4_000, 32 << 20),
]


def write(case: Case, folder: str) -> list[str]:
    """A record's first byte is its class. The rest compresses by the same ratio in every file."""
    paths = [f"{folder}/{number}{case.suffix}" for number in range(case.files)]
    filler = random.Random(0).randbytes(case.size // 50).ljust(case.size - 1, b"\0")
    records = (bytes([n * case.classes // case.records]) + filler for n in range(case.records))
    for path in paths:
        pbstream.write(path, islice(records, case.records // case.files))
    return paths


def ours(case: Case, paths: list[str], seed: int) -> Iterable[bytes]:
    return pbstream.read(paths, shuffle=seed, shuffle_bytes=case.buffer_bytes)


def tf_data(case: Case, paths: list[str], seed: int) -> Iterator[bytes]:
    import tensorflow as tf

    compression = "GZIP" if case.suffix.endswith(".gz") else ""
    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths), seed)
    records = files.interleave(
        lambda path: tf.data.TFRecordDataset(path, compression), CYCLE_LENGTH
    )
    # Only the order matters, so each record is cut to its class before it is held.
    classes = records.batch(256).map(lambda batch: tf.strings.substr(batch, 0, 1)).unbatch()
    for batch in classes.shuffle(case.buffer_bytes // case.size, seed).batch(4096):
        yield from batch.numpy()


def perfect(case: Case, paths: list[str], seed: int) -> Iterable[bytes]:
    records = [bytes([n * case.classes // case.records]) for n in range(case.records)]
    random.Random(seed).shuffle(records)
    return records


def classes_per_batch(records: Iterable[bytes]) -> list[int]:
    classes = [record[0] for record in records]
    return [len(set(classes[at : at + BATCH_SIZE])) for at in range(0, len(classes), BATCH_SIZE)]


def main() -> None:
    print("| Data | Buffer | pbstream | tf.data | A perfect shuffle |\n|---|---|---|---|---|")
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            paths, cells = write(case, folder), []
            for shuffled in (ours, tf_data, perfect):
                counts = [
                    n for seed in SEEDS for n in classes_per_batch(shuffled(case, paths, seed))
                ]
                assert len(counts) * BATCH_SIZE == len(SEEDS) * case.records
                cells.append(f"{mean(counts):.1f} ({min(counts)})")
        print(f"| {case.name} | {case.buffer_bytes >> 20} MiB | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
