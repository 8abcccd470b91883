"""The inputs. Every record has a `label` from 0 to 9, except those of `corpus`."""

from __future__ import annotations

import gzip
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import pbstream
from benchmarks import episodes
from pbstream.protos import Example, SequenceExample

DEPTH = 12
SMALL_FILES = 5000


@cache
def click_type() -> Any:
    return pbstream.message_type("benchmarks.Click", Path(__file__).with_name("click.proto"))


@cache
def deep_type() -> Any:
    """Messages inside messages, `DEPTH` deep."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="deep.proto", syntax="proto3")
    for level in range(DEPTH):
        fields = file.message_type.add(name=f"Level{level}").field
        fields.add(name="label", number=1, type=kinds.TYPE_INT32)
        fields.add(name="note", number=2, type=kinds.TYPE_STRING)
        if level < DEPTH - 1:
            fields.add(name="inner", number=3, type_name=f".Level{level + 1}")
    added: Any = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(added.message_types_by_name["Level0"])


def skewed(rng: random.Random, limit: int) -> int:
    return int(rng.paretovariate(0.25)) % limit


def tiny(rng: random.Random, row: int) -> dict[str, Any]:
    return {"id": row, "score": rng.random(), "name": f"user{rng.randrange(10**6)}"}


def wide(rng: random.Random, row: int) -> dict[str, Any]:
    dense = {f"dense_{number}": rng.random() for number in range(13)}
    return dense | {f"cat_{n}": f"{skewed(rng, 2**20) * 40503 % 2**32:08x}" for n in range(26)}


def tokens(rng: random.Random, row: int) -> dict[str, Any]:
    ids = [skewed(rng, 50_000) for _ in range(rng.randrange(64, 512))]
    return {"input_ids": ids, "mask": [1] * len(ids)}


def sparse(features: int, present: int) -> Callable[[random.Random, int], dict[str, Any]]:
    return lambda rng, row: {
        f"feature_{number}": rng.randrange(1000) if number % 2 else rng.random()
        for number in rng.sample(range(features), present)
    }


def images(smallest: int, largest: int) -> Callable[[random.Random, int], dict[str, Any]]:
    return lambda rng, row: {"image": rng.randbytes(rng.randint(smallest, largest))}


def labelled(features: Callable[[random.Random, int], dict[str, Any]]) -> Any:
    return lambda rng, row: pbstream.example({"label": rng.randrange(10), **features(rng, row)})


def shuffled(rng: random.Random, row: int) -> bytes:
    """`wide`, with its keys in another order in every record."""
    from google.protobuf.wrappers_pb2 import BytesValue

    features = [("label", rng.randrange(10)), *wide(rng, row).items()]
    rng.shuffle(features)
    entries = (pbstream.example(dict([item])).features.SerializeToString() for item in features)
    return BytesValue(value=b"".join(entries)).SerializeToString()  # field 1, as in an Example


def sequences(rng: random.Random, row: int) -> SequenceExample:
    steps = range(rng.randrange(5, 40))
    lists = {
        "item": [[rng.randrange(10**6)] for _ in steps],
        "embedding": [[rng.random() for _ in range(4)] for _ in steps],
    }
    return pbstream.sequence_example({"label": rng.randrange(10), "user": f"user{row}"}, lists)


def clicks(rng: random.Random, row: int) -> Any:
    kind = rng.randint(1, 3)
    return click_type()(
        id=row,
        time={"seconds": 1_700_000_000 + row, "nanos": rng.randrange(10**9)},
        kind=kind,
        url=f"https://example.com/item/{rng.randrange(10**6)}",
        label=rng.randrange(10),
        price=100 * rng.random() if kind == 3 else None,
        device={"os": rng.choice(["android", "ios", "linux"]), "width": rng.randrange(320, 4000)},
        offsets=[rng.randrange(-300, 300) for _ in range(rng.randrange(1, 8))],
        tags={"campaign": f"c{rng.randrange(50)}"},
    )


def deep(rng: random.Random, row: int) -> Any:
    fields: dict[str, Any] = {}
    for _ in range(DEPTH):
        inner = {"inner": fields} if fields else {}
        fields = {"label": rng.randrange(10), "note": f"n{rng.randrange(1000)}", **inner}
    return deep_type()(**fields)


# How a record is made, how many distinct ones there are, and how many in all at scale 1.
RECIPES: dict[str, tuple[Callable[[random.Random, int], Any], int, int]] = {
    "tiny": (labelled(tiny), 200_000, 2_000_000),
    "wide": (labelled(wide), 20_000, 200_000),
    "tokens": (labelled(tokens), 10_000, 200_000),
    "images": (labelled(images(50_000, 150_000)), 200, 2000),
    "clicks": (clicks, 100_000, 1_000_000),
    "shuffled": (shuffled, 5000, 200_000),
    "sparse": (labelled(sparse(500, 20)), 20_000, 200_000),
    "2000 features": (labelled(sparse(2000, 100)), 5000, 40_000),
    "20 MB records": (labelled(images(20_000_000, 20_000_000)), 10, 10),
    "sequences": (sequences, 5000, 100_000),
    "deep": (deep, 20_000, 500_000),
    "episodes": (episodes.episode, 200, 600),
    "PNG episodes": (partial(episodes.episode, form="PNG"), 100, 100),
    "thumbnails": (episodes.thumbnail, 1000, 20_000),
    "10 records": (labelled(wide), 10, 10),
    "5000 files": (labelled(tiny), 100_000, 100_000),
}
TYPES: dict[str, Callable[[], Any]] = {
    "clicks": click_type,
    "deep": deep_type,
    "sequences": lambda: SequenceExample,
}


@dataclass(frozen=True)
class Workload:
    """One input, as files. What is derived from it is made on first use, outside the timing."""

    name: str
    folder: Path

    @property
    def is_tfrecord(self) -> bool:
        return self.name not in ("clicks", "deep")

    @property
    def suffix(self) -> str:
        return ".tfrecord" if self.is_tfrecord else ".pb"

    @property
    def path(self) -> str:
        stem = self.name.replace(" ", "-") + "@*" * (self.name == "5000 files")
        return str(self.folder / (stem + self.suffix))

    @property
    def message_type(self) -> Any:
        return TYPES.get(self.name, lambda: Example)()

    @cached_property
    def files(self) -> list[str]:
        pattern = Path(self.path).name.replace("@*", "-*-of-*")
        return sorted(map(str, self.folder.glob(pattern)))

    @cached_property
    def payloads(self) -> list[bytes]:
        return list(pbstream.read(self.path))

    @cached_property
    def some_dicts(self) -> list[Any]:
        return list(pbstream.read(self.tenth, self.message_type, as_dict=True))

    @cached_property
    def schema(self) -> Any:
        return pbstream.infer_schema(self.path, self.message_type)

    @cached_property
    def batches(self) -> list[Any]:
        table = pbstream.read_table(self.path, self.message_type)
        return list(table.to_batches(8192))

    @cached_property
    def gzip(self) -> str:
        """Made by Python's gzip module, as one member."""
        path = Path(self.path + ".gz")
        if not path.exists():
            with open(self.path, "rb") as plain, gzip.open(path, "wb", 6) as packed:
                shutil.copyfileobj(plain, packed)
        return str(path)

    @cached_property
    def our_gzip(self) -> str:
        return self.converted(".tabled.gz")

    @cached_property
    def zstd(self) -> str:
        return self.converted(".zst")

    @cached_property
    def parquet(self) -> str:
        return self.converted(".parquet")

    @cached_property
    def tenth(self) -> str:
        """For peers that would take minutes over the whole."""
        return self.converted(".tenth" + self.suffix, limit=pbstream.count(self.path) // 10 + 1)

    @cached_property
    def jsonl(self) -> str:
        """The same records as `tenth`."""
        return self.converted(".jsonl", limit=pbstream.count(self.tenth))

    @cached_property
    def shards(self) -> str:
        """A glob for the same records in eight files."""
        if not Path(f"{self.path}.shard-00000-of-00008").exists():
            pbstream.convert(self.path, f"{self.path}.shard@8")
        return f"{self.path}.shard-*"

    @cached_property
    def array_record(self) -> str:
        """Made by the `array-record` package, with its default of a record a chunk and zstd."""
        path = self.path + ".zstd.array_record"
        if not Path(path).exists():
            from array_record.python.array_record_module import ArrayRecordWriter

            writer = ArrayRecordWriter(path, "group_size:1")
            for payload in pbstream.read(self.path):
                writer.write(payload)
            writer.close()
        return path

    @cached_property
    def tfds_folder(self) -> str:
        folder = Path(self.path + ".tfds")
        if not (folder / "dataset_info.json").exists():
            episodes.make_folder(self.path, folder, has_steps="episodes" in self.name)
        return str(folder)

    def converted(self, suffix: str, **options: Any) -> str:
        path = self.path + suffix
        if not Path(path).exists():
            pbstream.convert(self.path, path, self.message_type, **options)
        return path

    def make(self, scale: float, seed: int, corpus: Path | None) -> None:
        """Write the files, unless they are there."""
        if list(self.folder.glob(Path(self.path).name.replace("@*", "-*"))):
            return
        if self.name == "corpus":
            records, total = list(pbstream.read(corpus or [])), 300_000
        else:
            recipe, distinct, total = RECIPES[self.name]
            rng = random.Random(seed)
            records = [recipe(rng, row) for row in range(min(distinct, _scaled(total, scale)))]
        target = self.path.replace("@*", f"@{_scaled(SMALL_FILES, scale)}")
        pbstream.write(target, islice(cycle(records), _scaled(total, scale)))


def _scaled(count: int, scale: float) -> int:
    return max(round(count * scale), min(count, 10))
