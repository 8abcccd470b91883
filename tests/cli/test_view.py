import gzip
import json
from pathlib import Path

import pytest
from google.protobuf import json_format, text_format
from google.protobuf.wrappers_pb2 import StringValue

import pbstream
from pbstream.local import scanning
from pbstream.protos import Event, Example, SequenceExample
from tests.cli.support import examples, flip
from tests.wire import T, framed


def sequence():
    message = SequenceExample()
    message.context.feature["id"].int64_list.value.append(7)
    message.feature_lists.feature_list["steps"].feature.add().int64_list.value.append(1)
    return message


def test_cat_prints_protobufs_mapping_and_names_its_guess(cli, data):
    result = cli("cat", data)
    assert result.rows == [json_format.MessageToDict(each) for each in examples(20)]
    assert result.err == "pbstream: guessed the type tensorflow.Example (--type sets it)\n"
    assert result.status == 0
    assert cli("cat", data, "--type", "Example")[1:] == (result.data, "")


def test_text_format_parses_back(cli, data):
    lines = cli("cat", data, "--format", "text").out.splitlines()
    assert [text_format.Parse(line, Example()) for line in lines] == list(examples(20))


@pytest.mark.parametrize(
    "message", [sequence(), Event(wall_time=1.5, file_version="brain.Event:2")]
)
def test_other_types_are_recognised(cli, message):
    result = cli("cat", stdin=T(message.SerializeToString()))
    assert result.rows == [json_format.MessageToDict(message)]
    assert f"guessed the type {message.DESCRIPTOR.full_name} " in result.err


def test_an_unknown_type_is_dumped_by_field_number(cli, data):
    result = cli("cat", stdin=framed([StringValue(value="hi").SerializeToString()], "delimited"))
    assert result.rows == [{"1": "hi"}]
    assert "--type" in result.err
    raw = cli("head", "-n1", data, "--type", "raw")
    assert (list(raw.rows[0]), raw.err) == (["1"], "")


@pytest.mark.parametrize("framing", ["tfrecord", "delimited", "fixed32be"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_guess_on_a_pipe_loses_no_bytes(cli, framing, pack):
    stream = pack(framed([each.SerializeToString() for each in examples(1500)], framing))
    result = cli("cat", "--plain", "-", stdin=stream)
    assert [row["id"][0] for row in result.rows] == list(range(1500))
    assert "guessed" in result.err


@pytest.mark.parametrize("more", [[], ["--select", "id"]])
def test_a_guess_that_turns_out_wrong_is_an_error(cli, more):
    pbstream.write("mixed", [*examples(300), sequence()])
    result = cli("cat", "mixed", *more)
    assert (result.status, len(result.rows)) == (1, 300)
    assert "record 300" in result.err and "the type was a guess" in result.err
    assert cli("cat", "mixed", "--drop-unknown").status == 2
    assert len(cli("cat", "mixed", "--drop-unknown", "--type", "Example").rows) == 301


def test_a_table_shows_unknown_fields(cli):
    pbstream.write("one", [sequence()])
    assert "(unknown).2.1.1" in cli("cat", "one", "--type", "Example", "--format", "table").out


def test_head_goes_across_files_and_stops_before_damage(cli, data):
    assert len(cli("head", data).rows) == 10
    assert len(cli("head", "-n", 25, data, data).rows) == 25
    assert cli("head", "-n", 0, data).data == b""
    flip(data, -6)
    assert cli("head", "-n", 19, data).status == 0
    assert cli("head", "-n", 20, data).status == 1


def test_where_says_how_many_were_unknown(cli, data):
    result = cli("cat", data, "--plain", "--where", "score > 8", "--select", "id")
    assert result.rows == [{"id": [17]}, {"id": [18]}, {"id": [19]}]
    assert "5 records dropped as unknown" in result.err
    assert "2 records dropped as" in cli("head", data, "-n", 4, "--where", "score > 0").err
    counts = cli("count", data, "--where", "score > 8", "--json").json
    assert counts == {"records": 3, "dropped": 17, "unknown": 5, "skipped": 0}


def test_a_misspelt_feature_is_pointed_out(cli, data):
    result = cli("count", data, "--type", "Example", "--where", "scor > 1")
    assert (result.status, result.data) == (1, b"")
    assert result.err.splitlines()[1:] == ["  scor > 1", "  ^^^^"]
    assert "--select names the feature 'nam'" in cli("head", data, "--select", "nam").err
    assert cli("cat", data, "--drop", "nam").status == 1


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.txtpb", "a.parquet"])
def test_documents_can_be_looked_at(cli, data, name):
    assert cli("convert", data, name).status == 0
    assert cli("cat", name).rows == cli("cat", data).rows
    assert cli("count", name).out == "20\n"
    assert cli("count", data, name).out == "40\n"
    assert cli("head", "-n2", "--plain", "--where", "id > 4", name).rows[1]["id"] == [6]
    assert cli("schema", name, "--json").json["records"] == 20
    assert cli("verify", name).out == "ok: 20 records in 1 file\n"
    if name != "a.txtpb":  # which only its name gives away
        assert cli("cat", stdin=Path(name).read_bytes()).rows == cli("cat", data).rows


def test_a_bad_line_is_found(cli):
    Path("a.jsonl").write_text('{"x": [1]}\n\n{"x": oops}\n{"x": [3]}\n')
    result = cli("cat", "a.jsonl", "--plain")
    assert (result.status, result.rows) == (1, [{"x": [1]}])
    assert "line 3" in result.err
    assert cli("verify", "a.jsonl").status == 3


def test_worker_processes_print_the_same_lines_in_order(cli, monkeypatch):
    path = Path("big")
    pbstream.write(path, examples(12_000))
    flip(path, -6)
    alone = cli("cat", path, "--jobs", 1)
    monkeypatch.setattr(scanning, "SECONDS_ALONE", 0)
    assert cli("cat", path, "--jobs", 2) == alone
    assert (alone.status, alone.data.count(b"\n")) == (1, 11_999)


def test_a_table_in_a_pipe_is_complete(cli):
    pbstream.write("long", [pbstream.example({"x": list(range(500)), "text": "a" * 900})])
    out = cli("cat", "long", "--format", "table").out
    assert json.dumps(list(range(500))) in out and "a" * 900 in out


@pytest.mark.parametrize("verb", ["cat", "head", "count", "schema", "stats", "verify"])
def test_empty_input_is_no_error(cli, verb):
    result = cli(verb)
    assert (result.status, result.err) == (0, "")


def test_a_type_from_a_proto_file_or_a_module(cli):
    Path("lib").mkdir()
    Path("lib/tag.proto").write_text('syntax = "proto2"; message Tag { required string name = 1; }')
    Path("a.proto").write_text(
        'syntax = "proto2"; import "tag.proto"; message Post { optional Tag tag = 1; }'
    )
    Path("posts").write_bytes(T(b"\n\x03\n\x01a", b"\n\x00"))
    typed = ["cat", "posts", "--proto", "a.proto", "-I", "lib", "--type", "Post"]
    strict = cli(*typed)
    assert (strict.status, strict.rows) == (1, [{"tag": {"name": "a"}}])
    assert "--allow-partial" in strict.err and "=True" not in strict.err
    assert cli(*typed, "--allow-partial").rows[1] == {"tag": {}}
    Path("my_types.py").write_text("from google.protobuf.wrappers_pb2 import StringValue as Word")
    assert cli("cat", "--type", "my_types:Word", stdin=T(b"\n\x01a")).rows == ["a"]
