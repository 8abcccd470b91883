import json

import pytest

import pbstream
from pbstream import Position, TruncatedError
from tests.formats.support import COMPRESS, COMPRESSIONS, FRAMINGS, flipped, numbered, read_all
from tests.wire import T, framed

RECORDS = numbered(6)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_position_is_a_source(tmp_path, framing, compression):
    path = str(tmp_path / "file")
    pbstream.write(path, RECORDS, framing=framing, compression=compression)
    pairs = read_all(path, with_position=True)
    assert [position for position, _ in pairs] == [
        Position(path, index, len(framed(RECORDS[:index], framing))) for index in range(6)
    ]
    for index, (position, _) in enumerate(pairs):
        assert read_all(position, with_position=True) == pairs[index:]


@pytest.mark.parametrize("name", ["set@3.tfrecord", "set@3.pb.gz"])
def test_stop_anywhere_and_go_on(tmp_path, name):
    pbstream.write(tmp_path / name, RECORDS)
    for count in range(7):
        with pbstream.read(tmp_path / name) as reader:
            first = [next(reader) for _ in range(count)]
            saved = json.dumps(reader.position)
        assert first + read_all(tmp_path / name, start=json.loads(saved)) == RECORDS


def test_going_on_when_the_file_has_grown(tmp_path):
    pbstream.write(tmp_path / "log", RECORDS[:2])
    reader = pbstream.read(tmp_path / "log")
    assert list(reader) == RECORDS[:2]
    pbstream.write(tmp_path / "log", RECORDS[2:], append=True)
    assert read_all(reader.position) == RECORDS[2:]


def test_a_position_past_a_broken_member(tmp_path):
    first, second = COMPRESS["gzip"](T(*RECORDS[:3])), COMPRESS["gzip"](T(*RECORDS[3:]))
    (tmp_path / "file").write_bytes(flipped(first, -6) + second)
    pairs = read_all(tmp_path / "file", with_position=True, on_error="skip")
    assert read_all(pairs[4][0]) == RECORDS[4:]


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_positions_that_do_not_fit(tmp_path, compression):
    path = str(tmp_path / "file")
    pbstream.write(path, RECORDS, compression=compression)
    with pytest.raises(TruncatedError, match="ends before this position"):
        read_all(Position(path, 9, 1000))
    with pytest.raises(pbstream.CorruptError):
        read_all(Position(path, 1, 5))
    with pytest.raises(pbstream.Error, match="not among the source's files"):
        read_all(path, start=Position("other", 0, 0))
