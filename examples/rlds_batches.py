"""Make batches of windows of consecutive steps from RLDS episodes, as robot policies train on.

python rlds_batches.py data/bridge/1.0.0 'train[:90%]'
"""

import random
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

import pbstream.tfds

Arrays = dict[str, np.ndarray]

WINDOW = 4  # steps
BATCH_SIZE = 32
MIXED_WINDOWS = 2000


def windows(episodes: Iterable[dict[str, Any]]) -> Iterator[Arrays]:
    """The image at each step, with the actions of that step and the next few."""
    for episode in episodes:
        steps = episode["steps"]
        for at in range(len(steps["action"]) - WINDOW + 1):
            # A copy, since a view would keep its whole episode in memory.
            image = steps["observation"]["image"][at].copy()
            yield {"image": image, "actions": steps["action"][at : at + WINDOW]}


def mixed(items: Iterator[Arrays], seed: int) -> Iterator[Arrays]:
    """`shuffle` orders whole episodes. This mixes the windows of neighbouring ones."""
    rng, held = random.Random(seed), list(islice(items, MIXED_WINDOWS))
    for item in items:
        at = rng.randrange(len(held))
        yield held[at]
        held[at] = item
    yield from rng.sample(held, len(held))


def batches(items: Iterator[Arrays]) -> Iterator[Arrays]:
    while batch := list(islice(items, BATCH_SIZE)):
        yield {name: np.stack([item[name] for item in batch]) for name in batch[0]}


def main(folder: str, split: str) -> None:
    wanted = ["steps/observation/image", "steps/action"]
    episodes = pbstream.tfds.load(folder, split, select=wanted)
    for epoch in range(2):
        shapes = [
            {name: array.shape for name, array in batch.items()}
            for batch in batches(mixed(windows(episodes.iterate(shuffle=epoch)), epoch))
        ]
        print(f"epoch {epoch}: {len(episodes)} episodes, {len(shapes)} batches such as {shapes[0]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
