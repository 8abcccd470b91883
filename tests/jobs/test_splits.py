import pytest

import pbstream
from pbstream import convert
from pbstream.formats.base import Layout, Split
from pbstream.formats.framed.splitting import cut
from pbstream.formats.options import ReadOptions
from pbstream.reading.sources import resolve
from tests.wire import T, framed

NESTED = [b"first", T(b"in", b"ner"), b"", T(T(b"deep"), b"x"), b"last"]


@pytest.fixture(params=[1 << 20, 21, 0], ids=["small", "first ones large", "large"])
def split_size(monkeypatch, request):
    """Sets the size of splits. The planner overlooks nested records, as it would late ones."""
    monkeypatch.setattr("pbstream.formats.framed.splitting.HOPPED_RECORD", request.param)
    monkeypatch.setattr("pbstream.formats.framed.splitting.OPENING_SIZE", 1)
    return lambda size: monkeypatch.setattr(
        "pbstream.local.tuning.split_size", lambda *_, **__: size
    )


@pytest.mark.parametrize("framing", ["tfrecord", "delimited"])
def test_split_at_every_byte(tmp_path, split_size, framing):
    data = framed(NESTED, framing)
    (tmp_path / "in").write_bytes(data)
    for size in range(1, len(data)):
        split_size(size)
        summary = convert(tmp_path / "in", tmp_path / "out", input_framing=framing, overwrite=True)
        assert (tmp_path / "out").read_bytes() == data, size
        assert summary.read == len(NESTED)


@pytest.mark.parametrize("framing", ["tfrecord", "delimited", "fixed32le"])
def test_large_records_are_cut_at_their_true_starts(tmp_path, framing):
    records = [T(b"nested") + bytes(1 << 20)] * 5
    (tmp_path / "in").write_bytes(framed(records, framing))
    [input], size = resolve(tmp_path / "in"), len(framed(records[:1], framing))
    splits = cut(Split(input, Layout(framing, "none")), ReadOptions(), size + 1)
    assert [split[2:6] for split in splits] == [
        (0, 2 * size, 0, False),
        (2 * size, 4 * size, 2, False),
        (4 * size, None, 4, False),
    ]


def test_a_function_failing_on_a_false_record_is_no_failure(tmp_path, split_size):
    (tmp_path / "in").write_bytes(T(*NESTED))
    split_size(10)
    convert(tmp_path / "in", tmp_path / "out", map=lambda r: NESTED[NESTED.index(r)], jobs=1)
    assert (tmp_path / "out").read_bytes() == T(*NESTED)


def faults_of(run):
    errors = []
    records = run(errors.append)
    return records, [(type(error), error.offset, error.index, error.end) for error in errors]


@pytest.mark.parametrize("size", [7, 30, 64])
def test_damage_costs_the_same_however_the_file_is_split(tmp_path, split_size, size):
    whole, path = T(*NESTED), tmp_path / "in"
    split_size(size)

    def converted(on_error):
        convert(path, tmp_path / "out", input_framing="tfrecord", on_error=on_error, overwrite=True)
        return list(pbstream.read(tmp_path / "out"))

    def read(on_error):
        return list(pbstream.read(path, framing="tfrecord", on_error=on_error))

    for at in range(0, len(whole), 3):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert faults_of(converted) == faults_of(read), at
