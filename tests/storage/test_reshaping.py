import pytest

import pbstream
from pbstream.protos import Example
from tests.storage.places import on
from tests.wire import T


@on("gcs s3")
def test_partitions_that_spill_on_a_store(place):
    records = [pbstream.example({"id": n, "x": bytes(99)}).SerializeToString() for n in range(900)]
    place.put("in.tfrecord", T(*records))
    arguments = place / "in.tfrecord", place / "out/k={k}/x@*.tfrecord", Example
    options = {"sort_by": "id", "descending": True, "memory": "500kB"}
    place.convert(*arguments, partition_by={"k": "id % 3"}, **options)
    options["partition_by"] = {"k": '"a/b" if id % 2 == 0 else "1"'}
    with pytest.raises(pbstream.OutputExistsError, match="2 of the 3 old partitions"):
        place.convert(*arguments, overwrite=True, **options)
    place.convert(*arguments, overwrite="all", **options)
    names = [f"out/k={value}/x-00000-of-00001.tfrecord" for value in ("1", "a%2Fb")]
    expected = dict(zip(names, (T(*records[::-2]), T(*records[-2::-2])), strict=True))
    assert place.contents() == {"in.tfrecord": T(*records), **expected}
    assert len(place.read(place / "out")) == 900
