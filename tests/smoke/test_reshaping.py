import pytest

import pbstream
from pbstream.protos import Example


@pytest.mark.parametrize("memory", [None, 1])
def test_unique_sorted_and_partitioned(examples, memory):
    options = {"unique_by": "name", "sort_by": ["label", "score"], "descending": True}
    target, by = "out/half={half}/x.parquet", {"half": "label // 5"}
    summary = pbstream.convert(
        ["in.tfrecord"] * 2, target, Example, partition_by=by, memory=memory, **options
    )
    assert (summary.duplicates, summary.partitions) == (100, {"0": 50, "1": 50})
    found = pbstream.read("out", Example, as_dict=True, limit=2)
    assert [(row["id"], row["half"]) for row in found] == [([94], [0]), ([84], [0])]


def test_a_seed_gives_the_same_order_everywhere(examples):
    pbstream.convert("in.tfrecord", "out", shuffle=0, sample=0.5, limit=3)
    assert [row["id"][0] for row in pbstream.read("out", Example, as_dict=True)] == [70, 64, 72]
