"""RLDS episodes and small pictures, and the files that make them a TensorFlow Datasets folder."""

from __future__ import annotations

import io
import json
import random
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import pbstream
from pbstream.protos import Example

SIDE, SMALL_SIDE = 128, 32
SHARDS = 8
STEP: dict[str, Any] = {
    "observation/state": ("float32", 7),
    "action": ("float32", 7),
    "reward": ("float32",),
    "discount": ("float32",),
    "is_first": ("bool",),
    "is_last": ("bool",),
    "is_terminal": ("bool",),
}


@cache
def frame(seed: int, form: str, side: int = SIDE) -> bytes:
    """Smooth colours with some noise, which compress as a photograph does."""
    from PIL import Image

    rng, file = np.random.default_rng(seed), io.BytesIO()
    smooth = np.asarray(Image.fromarray(rng.integers(0, 240, (8, 8, 3), "u1")).resize((side, side)))
    noisy = np.minimum(smooth, 240) + rng.integers(0, 15, smooth.shape, "u1")
    Image.fromarray(noisy).save(file, form, quality=90)
    return file.getvalue()


def thumbnail(rng: random.Random, row: int) -> Example:
    return pbstream.example({"label": rng.randrange(10), "image": frame(row, "PNG", SMALL_SIDE)})


def episode(rng: random.Random, row: int, form: str = "JPEG") -> Example:
    count = rng.randrange(20, 60)
    values: dict[str, Any] = {
        "label": rng.randrange(10),
        "steps/observation/image": [frame(rng.randrange(200), form) for _ in range(count)],
        "steps/language_instruction": ["put the spoon in the pot"] * count,
    }
    for name, (dtype, *shape) in STEP.items():
        numbers = [rng.randrange(-64, 64) / 64 for _ in range(count * max(shape, default=1))]
        values[f"steps/{name}"] = [each > 0 for each in numbers] if dtype == "bool" else numbers
    return pbstream.example(values)


def make_folder(source: str, folder: Path, *, has_steps: bool) -> None:
    def node(name: str, key: str, **body: Any) -> dict[str, Any]:
        return {"pythonClassName": f"tensorflow_datasets.core.features.{name}", key: body}

    def tensor(dtype: str, *shape: int) -> dict[str, Any]:
        return node("tensor_feature.Tensor", "tensor", dtype=dtype, shape={"dimensions": shape})

    def features(**children: Any) -> dict[str, Any]:
        return node("features_dict.FeaturesDict", "featuresDict", features=children)

    shape = {"dimensions": [SIDE if has_steps else SMALL_SIDE] * 2 + [3]}
    image = node("image_feature.Image", "image", dtype="uint8", shape=shape)
    step = {name: tensor(*described) for name, described in STEP.items()}
    step["observation"] = features(image=image, state=step.pop("observation/state"))
    step["language_instruction"] = node("text_feature.Text", "text")
    steps = node("dataset_feature.Dataset", "sequence", feature=features(**step), length=-1)
    paths = pbstream.convert(source, f"{folder}/arm-train.tfrecord@{SHARDS}", overwrite=True).paths
    split = {"name": "train", "shardLengths": [pbstream.count(path) for path in paths]}
    info = {"name": "arm", "version": "1.0.0", "fileFormat": "tfrecord", "splits": [split]}
    described = features(
        label=tensor("int64"), **{"steps": steps} if has_steps else {"image": image}
    )
    (folder / "features.json").write_text(json.dumps(described))
    (folder / "dataset_info.json").write_text(json.dumps(info))
