import pytest

import pbstream
from tests.wire import T


@pytest.mark.parametrize("room", [0, 200_000, 10**9])
@pytest.mark.parametrize("name", ["out.tfrecord", "out.tfrecord.gz"])
def test_parts_spill_to_disk_when_memory_is_full(tmp_path, monkeypatch, room, name):
    monkeypatch.setattr("pbstream.storage.held.MOST_HELD", room)
    monkeypatch.setattr("pbstream.writing.encoding.SEGMENT_SIZE", 30_000)
    records = [b"%d" % number * 40 for number in range(8000)]
    (tmp_path / "in").write_bytes(T(*records))
    pbstream.convert(tmp_path / "in", tmp_path / name, jobs=2)
    assert list(pbstream.read(tmp_path / name)) == records
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", name]
