"""The main job, on a sample made here: filter, transform and re-encode a dataset on all cores.

python examples/clean_reviews.py [FOLDER]
"""

import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pbstream
from pbstream.protos import Example

WORDS = ["Great", "POOR", "fast", "Late", "delivery", "quality", "price", "would", "buy", "AGAIN"]


def reviews(count: int) -> Iterator[Example]:
    rng = random.Random(0)
    for number in range(count):
        text = " ".join(rng.choices(WORDS, k=rng.randint(3, 12)))
        features = {"id": number, "stars": rng.randint(1, 5), "text": text}
        yield pbstream.example({**features, "email": f"user{number}@example.com"})


def normalise(review: Example) -> Example:
    words = pbstream.to_dict(review)["text"][0].lower().split()
    return pbstream.update(review, {"text": b" ".join(words), "length": len(words)})


def main(folder: Path) -> None:
    source, target = folder / "reviews.tfrecord", folder / "clean@4.tfrecord.gz"
    pbstream.write(source, reviews(200_000))

    start = time.perf_counter()
    summary = pbstream.convert(
        source, target, Example, where="stars != 3", map=normalise, drop=["email"], overwrite=True
    )
    seconds = time.perf_counter() - start

    print(f"read {summary.read}, dropped {summary.dropped}, wrote {summary.written}", end=" ")
    print(f"in {seconds:.1f} s:", *summary.paths, sep="\n  ")
    with pbstream.read(target, Example) as cleaned:
        print("the first record:", pbstream.to_dict(next(cleaned)))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out"))
