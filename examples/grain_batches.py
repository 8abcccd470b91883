"""Make shuffled NumPy batches with Grain, of Examples that have `x` (floats) and `label`.

python grain_batches.py 'train-*'
"""

import sys
from collections import Counter

import grain
import numpy as np

import pbstream
from pbstream.protos import Example


def to_arrays(example: Example) -> dict[str, np.ndarray]:
    features = example.features.feature
    return {
        "x": np.array(features["x"].float_list.value, np.float32),
        "label": np.array(features["label"].int64_list.value[0]),
    }


def main(source: str) -> None:
    records = pbstream.Dataset(source, Example)
    batches = grain.MapDataset.source(records).shuffle(seed=0).map(to_arrays).batch(32)
    labels: Counter[int] = Counter()
    for batch in batches.to_iter_dataset():
        labels.update(batch["label"].tolist())
    print(f"{len(batches)} batches; records by label: {dict(sorted(labels.items()))}")


if __name__ == "__main__":
    main(sys.argv[1])
