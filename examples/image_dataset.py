"""Build a training set from a CSV of image paths: load, deduplicate, shuffle, split and shard.

The CSV has the columns `path`, from its own folder on, and `label`. With none, a sample is made.

python examples/image_dataset.py [FOLDER [CSV]]
"""

import random
import sys
from functools import partial
from pathlib import Path
from typing import Any

import pbstream
from pbstream.protos import Example


def load(row: dict[str, Any], folder: Path) -> dict[str, Any]:
    return {**row, "image": (folder / row["path"][0].decode()).read_bytes()}


def build(listing: Path, out: Path) -> pbstream.Summary:
    return pbstream.convert(
        listing,
        out / "{split}@*.tfrecord",
        Example,
        map=partial(load, folder=listing.parent.resolve()),  # on all cores
        as_dict=True,
        unique_by="image",
        shuffle=0,
        # An image stays in its set, whatever it is called and whatever else is added.
        partition_by={"split": '"train" if hash(image) % 100 < 90 else "test"'},
        max_bytes="100MB",
        dead_letter=out.with_name("unreadable.jsonl"),
        overwrite="all",
        progress=True,
    )


def make_sample(folder: Path) -> Path:
    """Of 300 listed images, 49 are copies of others and one is missing."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(299):
        pixels = random.Random(number % 250).randbytes(3 * 32 * 32)
        (folder / f"{number}.ppm").write_bytes(b"P6 32 32 255\n" + pixels)
    lines = ["path,label", *(f"{number}.ppm,{number % 10}" for number in range(300))]
    (folder / "images.csv").write_text("\n".join(lines))
    return folder / "images.csv"


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "out")
    listing = Path(sys.argv[2]) if len(sys.argv) > 2 else make_sample(folder / "images")
    summary = build(listing, folder / "dataset")
    print(
        f"{summary.duplicates} duplicates, {summary.failed} unreadable, sets {summary.partitions}"
    )
    print(*summary.paths, sep="\n")
