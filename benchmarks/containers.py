"""ArrayRecord, and RLDS episodes in a TensorFlow Datasets folder."""

from __future__ import annotations

import subprocess
import sys
from functools import cache
from typing import Any

import pbstream
from benchmarks.harness import Task, consume, floors
from benchmarks.training import in_batches, one_by_one
from benchmarks.workloads import Workload

FIRST_EPISODE = "import sys, pbstream.tfds; next(iter(pbstream.tfds.load(sys.argv[1], 'train')))"
THEIR_FIRST_EPISODE = """
import sys, tensorflow_datasets as tfds
list(next(iter(tfds.builder_from_directory(sys.argv[1]).as_dataset('train')))['steps'])
"""


def read_all(w: Workload, out: str) -> tuple[int, Any]:
    from array_record.python.array_record_module import ArrayRecordReader

    return consume(ArrayRecordReader(w.array_record).read_all())


@cache
def our_dataset(w: Workload) -> Any:
    return pbstream.Dataset(w.array_record)


@cache
def their_dataset(w: Workload) -> Any:
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    return ArrayRecordDataSource(w.array_record)


def tally(episodes: Any) -> tuple[int, float, int]:
    """The steps, the sum of their actions, and the images."""
    sums = [
        (len(steps["action"]), float(steps["action"].sum()), len(steps["observation"]["image"]))
        for steps in episodes
    ]
    steps, actions, images = map(sum, zip(*sums, strict=True))
    return steps, round(actions, 1), images


def our_episodes(w: Workload, decodes: bool) -> Any:
    episodes = pbstream.tfds.load(w.tfds_folder, "train", decode_images=decodes)
    return tally(episode["steps"] for episode in episodes)


@cache
def their_builder(w: Workload) -> Any:
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds.builder_from_directory(w.tfds_folder)


def their_episodes(w: Workload, decodes: bool) -> Any:
    """Steps stay whole arrays, as a nested dataset is far slower, and images decode in parallel."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    def decoded(episode: Any) -> Any:
        observation = episode["steps"]["observation"]
        decode = tf.io.decode_png if "PNG" in w.name else tf.io.decode_jpeg
        observation["image"] = tf.map_fn(decode, observation["image"], fn_output_signature=tf.uint8)
        return episode

    episodes = their_builder(w).as_dataset(
        "train",
        decoders={"steps": tfds.decode.SkipDecoding()},
        read_config=tfds.ReadConfig(try_autocache=False),
    )
    if decodes:
        episodes = episodes.map(decoded, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)
    episodes = episodes.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()
    return tally(episode["steps"] for episode in episodes)


def our_pictures(w: Workload, out: str) -> int:
    return sum(int(each["image"][-1, -1, 0]) for each in pbstream.tfds.load(w.tfds_folder, "train"))


def their_pictures(w: Workload, out: str) -> int:
    """In batches, which is faster than one by one."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    pictures = their_builder(w).as_dataset(
        "train", read_config=tfds.ReadConfig(try_autocache=False)
    )
    batches = pictures.batch(256).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()
    return sum(int(batch["image"][:, -1, -1, 0].sum()) for batch in batches)


def in_new_process(script: str) -> Any:
    def run(w: Workload, out: str) -> None:
        command = [sys.executable, "-c", script, w.tfds_folder]
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL)

    return run


TASKS = [
    Task(
        "ArrayRecord, in order",
        lambda w, out: consume(pbstream.read(w.array_record)),
        floors(2, 1.3, 1.3),
        {"read_all": read_all},
        goal=4,
        needs=["array_record"],
    ),
    *(
        Task(
            f"ArrayRecord, {name}",
            lambda w, out, fetch=fetch: fetch(our_dataset(w)),  # type: ignore[misc]
            floors(also=["tiny", "wide", "tokens"]),
            {"array-record": lambda w, out, fetch=fetch: fetch(their_dataset(w))},
            needs=["array_record"],
            opens=True,
        )
        for name, fetch in (("Dataset[i]", one_by_one), ("Dataset.__getitems__", in_batches))
    ),
    Task(
        "RLDS episodes",
        lambda w, out: our_episodes(w, False),
        {"episodes": 8},
        {"tf.data": lambda w, out: their_episodes(w, False)},
        goal=20,
        needs=["tfds_folder"],
    ),
    Task(
        "RLDS episodes, images decoded",
        lambda w, out: our_episodes(w, True),
        {"episodes": 2, "PNG episodes": 2},
        {"tf.data": lambda w, out: their_episodes(w, True)},
        goal=4,
        needs=["tfds_folder"],
    ),
    Task(
        "tfds.load, images decoded",
        our_pictures,
        {"thumbnails": None},
        {"tf.data": their_pictures},
        needs=["tfds_folder"],
    ),
    Task(
        "RLDS, first episode in a new process",
        in_new_process(FIRST_EPISODE),
        {"episodes": None},
        {"TFDS": in_new_process(THEIR_FIRST_EPISODE)},
        bound=0.5,
        needs=["tfds_folder"],
    ),
]
