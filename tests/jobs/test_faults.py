import json
import os

import pytest

import pbstream
from pbstream import convert
from pbstream.protos import Example
from tests.jobs.rows import ROWS, id_of, ids
from tests.wire import T


def fail_on_5000(example):
    return example if id_of(example) != 5000 else int("five thousand")


@pytest.fixture
def damaged(source, rows):
    data = bytearray(source.read_bytes())
    data[len(T(*rows[:3000])) + 20] ^= 1
    source.write_bytes(data)
    return source


def test_damage_ends_the_job(damaged, tmp_path):
    with pytest.raises(pbstream.CorruptError, match="record 3000"):
        convert(damaged, tmp_path / "out")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("jobs", [1, 2])
def test_dead_letters(damaged, rows, tmp_path, jobs):
    errors = []
    options = {"on_error": errors.append, "dead_letter": tmp_path / "dead", "jobs": jobs}
    summary = convert(damaged, tmp_path / "out", Example, map=fail_on_5000, **options)
    assert (summary.read, summary.written, summary.failed) == (ROWS, ROWS - 2, 2)
    assert ids(tmp_path / "out") == [n for n in range(ROWS) if n not in (3000, 5000)]
    assert [(type(e).__name__, e.index) for e in errors] == [
        ("CorruptError", 3000),
        ("FunctionError", 5000),
    ]
    first, second = map(pbstream.to_dict, pbstream.read(tmp_path / "dead", Example))
    assert (first["offset"], first["end"]) == ([len(T(*rows[:3000]))], [len(T(*rows[:3001]))])
    assert first["path"] == [os.fsencode(damaged)]
    assert (second["index"], second["payload"]) == ([5000], [rows[5000]])
    assert b"five thousand" in second["cause"][0]


def test_dead_letter_implies_skip_and_can_be_json(damaged, tmp_path):
    convert(damaged, tmp_path / "out", dead_letter=tmp_path / "dead.jsonl")
    assert json.loads((tmp_path / "dead.jsonl").read_text())["index"] == [3000]


@pytest.mark.parametrize("name", ["source", "out", "old"])
def test_dead_letters_replace_nothing_else(source, rows, tmp_path, name):
    (tmp_path / "old").write_text("kept")
    letters = source if name == "source" else tmp_path / name
    with pytest.raises(pbstream.Error):
        convert(source, tmp_path / "out", dead_letter=letters, overwrite=name != "old")
    assert os.listdir(tmp_path) == ["old"]
    assert ((tmp_path / "old").read_text(), source.read_bytes()) == ("kept", T(*rows))


def test_max_errors_counts_over_all_workers(damaged, tmp_path):
    with pytest.raises(pbstream.FunctionError, match="max_errors=1"):
        convert(damaged, tmp_path / "out", Example, map=fail_on_5000, max_errors=1, jobs=2)
    assert os.listdir(tmp_path) == []
    assert convert(damaged, tmp_path / "out", Example, map=fail_on_5000, max_errors=2).failed == 2


def test_a_generator_that_fails_midway_leaves_none_of_its_results(tmp_path):
    def twice(record):
        yield record
        yield record * (2 // len(record))

    pbstream.write(tmp_path / "in", [b"a", b"", b"b"])
    summary = convert(tmp_path / "in", tmp_path / "out", map=twice, on_error="skip")
    assert list(pbstream.read(tmp_path / "out")) == [b"a", b"aa", b"b", b"bb"]
    assert (summary.read, summary.written, summary.dropped, summary.failed) == (3, 4, 0, 1)


def test_a_bad_line_gives_its_number_in_any_split(source, tmp_path):
    convert(source, tmp_path / "rows.jsonl", Example)
    lines = (tmp_path / "rows.jsonl").read_bytes().splitlines()
    lines[5500] = b"{oops"
    (tmp_path / "rows.jsonl").write_bytes(b"\r\n".join(lines))
    with pytest.raises(pbstream.DecodeError, match="line 5501"):
        convert(tmp_path / "rows.jsonl", tmp_path / "out", Example)


def test_a_fault_among_many_small_files_names_its_own(rows, tmp_path):
    for number in range(20):
        (tmp_path / f"in-{number:02}").write_bytes(
            T(rows[0], b"\x0a\x7f" if number == 7 else rows[1])
        )
    errors = []
    options = {"where": "id == 1", "on_error": errors.append}
    summary = convert(tmp_path / "in-*", tmp_path / "out", Example, **options)
    assert (summary.read, summary.written, summary.dropped, summary.failed) == (40, 19, 20, 1)
    assert [(error.path, error.index) for error in errors] == [(str(tmp_path / "in-07"), 1)]
