"""Random jobs that reshape records, and what plain Python makes of them."""

import random
from collections import Counter

import pbstream
from pbstream.protos import Example

UNKNOWN = "__HIVE_DEFAULT_PARTITION__"


def make_rows(seed, count):
    """Keys of every kind, some absent, and one that is nearly always the same."""
    chance = random.Random(seed)
    rows = []
    for number in range(count):
        row = {
            "id": number,
            "small": chance.randrange(-3, 4),
            "many": chance.randrange(70),
            "large": chance.randrange(count) * (2**62 // count) + chance.randrange(2),
            "real": chance.choice([0.0, -0.0, 1.5, -2.25, float(chance.randrange(99)), 7]),
            "text": b"k" * chance.randrange(3) + b"%d" % chance.randrange(count // 3),
            "skewed": 0 if chance.random() < 0.99 else chance.randrange(9),
            "filler": chance.randbytes(chance.choice([0, 10, 10, 300])),
        }
        rows.append({key: v for key, v in row.items() if key == "id" or chance.random() < 0.95})
    return rows


def write_rows(path, rows):
    pbstream.write(path, map(pbstream.example, rows))
    return path


def ids(source):
    return [row["id"][0] for row in pbstream.read(source, Example, as_dict=True, select="id")]


def random_options(seed):
    chance = random.Random(seed)
    keys = ["small", "large", "real", "text", "skewed", "many"]
    options = {}
    if seed % 3 == 0:
        options["unique_by"] = chance.sample(keys, chance.choice([1, 2]))
    if seed % 2 == 0:
        options["sort_by"] = chance.sample(keys, chance.choice([1, 1, 2]))
        options["descending"] = chance.random() < 0.5
    if not options or chance.random() < 0.4:
        options["partition_by"] = {"p": chance.choice(["small", "many", "skewed"])}
    if chance.random() < 0.4:
        options["limit"] = chance.choice([1, 7, 900])
    if chance.random() < 0.3:
        options["where"] = "id % 3 != 0"
    return options


def expected(rows, options):
    """The ids in each partition, and counts of the summary."""
    kept = [row for row in rows if "where" not in options or row["id"] % 3]
    counts = Counter(duplicates=0, unknown_keys=0)
    if names := options.get("unique_by"):
        seen, given, kept = set(), kept, []
        for row in given:
            key = tuple(map(row.get, names))
            counts["unknown_keys"] += None in key
            counts["duplicates"] += None not in key and key in seen
            kept += [row] * (None in key or key not in seen)
            seen.add(key)
    for name in reversed(options.get("sort_by", [])):
        known = [row for row in kept if name in row]
        known.sort(key=lambda row: row[name], reverse=options["descending"])
        kept = known + [row for row in kept if name not in row]
    partitions = {}
    for row in kept[: options.get("limit")]:
        by = options.get("partition_by")
        partitions.setdefault(str(row.get(by["p"], UNKNOWN)) if by else "", []).append(row["id"])
    return partitions, counts


def target_for(folder, options, name="x@*.tfrecord"):
    return folder / ("p={p}" if "partition_by" in options else "p=") / name


def check(folder, summary, rows, options):
    partitions, counts = expected(rows, options)
    assert {each.name[2:]: ids(each) for each in folder.iterdir()} == partitions
    assert {name: getattr(summary, name) for name in counts} == counts
    assert summary.written == sum(map(len, partitions.values()))
    assert summary.read == summary.written + summary.dropped + summary.duplicates
    if "partition_by" in options:
        assert summary.partitions == {label: len(each) for label, each in partitions.items()}
    assert not list(folder.rglob(".*"))
