"""TFDS folders written by hand, which is quick. `test_real.py` has the package's own."""

import io
import json
from pathlib import Path

from PIL import Image

import pbstream

PREFIX = "tensorflow_datasets.core.features."


def node(name, key, **body):
    return {"pythonClassName": PREFIX + name, key: body}


def tensor(dtype, *shape, **more):
    return node(
        "Tensor", "tensor", dtype=dtype, shape={"dimensions": list(map(str, shape))}, **more
    )


def image(*shape, dtype="uint8"):
    return node("Image", "image", dtype=dtype, shape={"dimensions": list(map(str, shape))})


def features(**children):
    return node("FeaturesDict", "featuresDict", features=children)


def steps(**children):
    return node("Dataset", "sequence", feature=features(**children), length="-1")


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def make_folder(path, described, splits, form="tfrecord"):
    """`splits` has a list of shards for each name, and a shard is a list of dicts or bytes."""
    path = Path(path)
    for split, shards in splits.items():
        for number, shard in enumerate(shards):
            name = f"toy-{split}.{form}-{number:05}-of-{len(shards):05}"
            pbstream.write(path / name, shard, framing=form)
    listed = [
        {"name": split, "shardLengths": [str(len(shard)) for shard in shards]}
        for split, shards in splits.items()
    ]
    info = {"name": "toy", "version": "1.0.0", "fileFormat": form, "splits": listed}
    (path / "dataset_info.json").write_text(json.dumps(info))
    (path / "features.json").write_text(json.dumps(described))
    return str(path)


def numbered(path="d", form="tfrecord"):
    """Ids from 0 to 99 in `train`, in shards of 30, 0, 50 and 20, and from 100 to 109 in `test`."""

    def shard(start, stop):
        return [{"id": n, "label": n % 2} for n in range(start, stop)]

    train = [shard(0, 30), [], shard(30, 80), shard(80, 100)]
    described = features(id=tensor("int32"), label=node("ClassLabel", "classLabel", numClasses="2"))
    folder = make_folder(path, described, {"train": train, "test": [shard(100, 110)]}, form)
    Path(folder, "label.labels.txt").write_text("cat\ndog\n")
    return folder


def edit_info(change, path="d"):
    file = Path(path, "dataset_info.json")
    info = json.loads(file.read_text())
    change(info)
    file.write_text(json.dumps(info))
