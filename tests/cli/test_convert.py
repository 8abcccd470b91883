import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pbstream
from pbstream.cli.convert import _set_apart
from pbstream.protos import Example, SequenceExample
from tests.cli.support import examples, flip, ids, process
from tests.wire import framed

FUNCTIONS = """
import pbstream

def double(example):
    print("chatter")
    return pbstream.example({"id": 2 * pbstream.to_dict(example)["id"][0]})

def picky(example):
    return example if pbstream.to_dict(example)["id"] != [3] else 1 / 0

class Offset:
    def setup(self):
        self.by = 100

    def __call__(self, example):
        return pbstream.example({"id": self.by + pbstream.to_dict(example)["id"][0]})

def squares(batch):
    return {"square": batch["id"].to_numpy() ** 2}
"""


@pytest.fixture(autouse=True)
def functions():
    Path("steps.py").write_text(FUNCTIONS)


def test_filters_into_shards_and_reports(cli, data):
    result = cli("convert", data, "out@2.tfrecord.gz", "--where", "score > 7", "--drop", "name")
    assert (result.status, result.data) == (0, b"")
    assert "wrote 4 records to 2 shards" in result.err and "(read 20, dropped 16)" in result.err
    assert "5 records dropped as unknown" in result.err
    assert ids("out@2.tfrecord.gz") == [15, 17, 18, 19]
    assert cli("convert", data, "few.pb", "--limit", 3, "--json").json == {
        "read": 3,
        "written": 3,
        "dropped": 0,
        "failed": 0,
        "unknown": 0,
        "reused": 0,
        "duplicates": 0,
        "unknown_keys": 0,
        "partitions": {},
        "paths": ["few.pb"],
    }


def test_existing_output_is_kept_unless_overwritten(cli, data):
    Path("out").write_text("precious")
    result = cli("convert", data, "out")
    assert (result.status, Path("out").read_text()) == (1, "precious")
    assert "--overwrite" in result.err
    assert cli("convert", data, "out", "--overwrite", "--resume").status == 0
    assert Path("out").read_bytes() == data.read_bytes()


def test_standard_input_to_standard_output(cli, data):
    result = cli("convert", "-", "-", "--framing", "delimited", "--json", stdin=data.read_bytes())
    assert result.data == framed(list(pbstream.read(data)), "delimited")
    assert json.loads(result.err)["written"] == 20
    assert cli("convert", "-", "some", "-w", "id < 2", stdin=data.read_bytes()).status == 0
    assert ids("some") == [0, 1]


def test_plain_lines_come_back(cli, data):
    lines = cli("cat", data, "--plain").data
    assert cli("convert", "-", "back.tfrecord", stdin=lines).status == 0
    assert list(pbstream.read("back.tfrecord", Example)) == list(examples(20))


@pytest.mark.parametrize("name", ["steps:Offset", "steps.py:Offset", "my dir/json.py:Offset"])
def test_map_is_found_by_module_or_file(cli, data, name):
    Path("my dir").mkdir()
    Path("my dir/json.py").write_text(FUNCTIONS)
    assert cli("convert", data, "out", "--map", name).status == 0
    assert ids("out") == list(range(100, 120))


def test_workers_find_the_function_and_its_prints_stay_out_of_the_records():
    pbstream.write("big", examples(6000))
    result = process("convert", "big", "-", "--map", "steps:double", "--jobs", 2)
    Path("out").write_bytes(result.data)
    assert (result.status, ids("out")) == (0, list(range(0, 12_000, 2)))
    assert "chatter" in result.err


def test_a_function_that_fails(cli, data):
    arguments = ["convert", data, "out", "--type", "Example", "--map", "steps:picky"]
    result = cli(*arguments)
    assert (result.status, result.err.count("\n"), Path("out").exists()) == (1, 1, False)
    assert "record 3" in result.err and "ZeroDivisionError" in result.err
    assert cli(*arguments, "--dead-letter", "lost.jsonl").status == 3
    assert len(ids("out")) == 19
    assert json.loads(Path("lost.jsonl").read_text())["index"] == [3]


def test_map_batches_merges_columns(cli, data):
    more = ["--columns", "id", "--schema", "id=int64", "--batch-size", 7]
    assert cli("convert", data, "out", "--map-batches", "steps:squares", *more).status == 0
    last = cli("cat", "out", "--plain").rows[-1]
    assert last == {"id": [19], "name": ["row 19"], "score": [9.5], "square": [361]}


def test_foreign_parquet_needs_a_type(cli):
    pq.write_table(pa.table({"id": [4, 5]}), "table.parquet")
    assert "--type Example" in cli("convert", "table.parquet", "out.tfrecord").err
    assert cli("convert", "table.parquet", "out.tfrecord", "--type", "Example").status == 0
    assert ids("out.tfrecord") == [4, 5]


@pytest.mark.parametrize(
    "more", [["o.parquet"], ["o.jsonl"], ["o", "--select", "id"], ["o", "--map", "steps:Offset"]]
)
def test_a_wrong_guess_writes_nothing(cli, more):
    late = SequenceExample.FromString(next(examples(1)).SerializeToString())
    late.feature_lists.feature_list["id"].feature.add().int64_list.value.append(1)
    pbstream.write("mixed", [*examples(300), late])
    for source in ("mixed", "-"):
        result = cli("convert", source, *more, stdin=Path("mixed").read_bytes())
        assert result.status in (1, 2) and "--type" in result.err.splitlines()[-1]
        assert not Path(more[0]).exists()


def test_max_errors(cli, data):
    flip(data, 20), flip(data, -6)
    result = cli("convert", data, "out", "--max-errors", 1)
    assert (result.status, Path("out").exists()) == (1, False)
    assert "--max-errors 1" in result.err
    assert cli("convert", data, "out", "--max-errors", 2).status == 3
    assert ids("out") == list(range(1, 19))


def test_beams_options_are_told_from_paths():
    words = ["--early=1", "a", "-", "--project", "p", "--flag", "--x=y", "b"]
    assert _set_apart(words) == (
        ["a", "-", "b"],
        ["--early=1", "--project", "p", "--flag", "--x=y"],
    )


def test_runner_hands_the_job_to_beam(cli, data):
    pytest.importorskip("apache_beam")
    more = ["--runner=FnApiRunner", "--direct_num_workers", "1", "--map", "steps:Offset", "--json"]
    result = cli("convert", data, "out@2.tfrecord", "--where", "id < 3", *more)
    assert result.status == 0, result.err
    assert (result.json["written"], ids("out@2.tfrecord")) == (3, [100, 101, 102])


def test_runner_refuses_a_bad_target_in_one_line(cli, data):
    result = cli("convert", data, f"{data}/out", "-t", "Example", "--runner=FnApiRunner")
    assert (result.status, result.err.count("\n")) == (1, 1)


@pytest.mark.parametrize("code", ["def f(x): exit()", "exit()"])
def test_code_that_exits_is_a_failure(data, code):
    Path("leaving.py").write_text(f"from sys import exit\n{code}")
    result = process("convert", data, "out", "--map", "leaving:f")
    assert (result.status, Path("out").exists()) == (1, False)
    assert "sys.exit" in result.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--columns", "id"], "--columns goes with --map or --map-batches; --select keeps"),
        (["--batch-size", "2"], "--batch-size goes with --map-batches"),
        (["--as-dict"], "--as-dict goes with --map"),
        (["--map", "copy:copy", "--map-batches", "copy:copy"], "--map or --map-batches, not both"),
    ],
)
def test_options_that_the_library_refuses_together_are_usage_errors(cli, data, words, message):
    done = cli("convert", data, "out", *words)
    assert (done.status, message in done.err) == (2, True)
