from itertools import permutations
from pathlib import Path

import pytest

import pbstream
from pbstream.protos import Event, Example
from tests.cli.support import examples, flip, ids, process
from tests.wire import T


def texts(result):
    return [row["text"] for row in result.rows]


def test_a_flipped_byte():
    path = Path("abc")
    path.write_bytes(T(b"aaa", b"bbb", b"ccc"))
    flip(path, 32)
    stopped = process("cat", path, "--type", "raw")
    assert (stopped.status, texts(stopped), stopped.err.count("\n")) == (1, ["aaa"], 1)
    assert "abc, record 1, offset 19: " in stopped.err and "pbstream repair" in stopped.err
    skipped = process("cat", path, "--on-error", "skip")
    assert (skipped.status, texts(skipped)) == (3, ["aaa", "ccc"])


def test_a_zeroed_header_checksum(cli):
    data = bytearray(T(b"one", b"two", b"ten", b"six", b"end"))
    data[27:31] = bytes(4)
    result = cli("cat", "--on-error", "skip", stdin=data)
    assert (result.status, texts(result)) == (3, ["one", "ten", "six", "end"])
    assert "lost: bytes 19 to 38" in result.err
    [error] = cli("verify", "--json", stdin=data).json["errors"]
    assert (error["error"], error["offset"], error["end"]) == ("CorruptError", 19, 38)


@pytest.mark.parametrize("into_header", range(1, 12))
def test_a_cut_header(cli, into_header):
    data = T(b"aaa", b"bbb")[: 19 + into_header]
    assert cli("count", stdin=data)[:2] == (1, b"")
    assert cli("count", "--on-error", "skip", stdin=data)[:2] == (3, b"1\n")
    assert cli("verify", "--json", stdin=data).json["errors"][0]["error"] == "TruncatedError"


@pytest.mark.parametrize("verb", ["cat", "count", "stats", "verify"])
def test_a_folder_with_a_stranger(cli, verb):
    pbstream.write("folder/a.tfrecord", examples(2))
    pbstream.write_index("folder/a.tfrecord", index="folder/a.idx")
    Path("folder/_SUCCESS").touch()
    Path("folder/b.npy").write_bytes(b"\x93NUMPY\x01\x00v\x00{'descr': '<i8'}")
    result = cli(verb, "folder")
    said = result.err + result.out.removeprefix("passed over folder/_SUCCESS")
    assert result.status == (3 if verb == "verify" else 1)
    assert "b.npy" in said and "NumPy" in said
    assert not any(name in said for name in ("a.tfrecord", "_SUCCESS", "a.idx"))


@pytest.mark.parametrize("verb", ["cat", "count", "schema", "verify", "convert", "repair"])
def test_a_file_of_another_type(cli, verb):
    pbstream.write("events", [Event(wall_time=1.5, file_version="brain.Event:2")])
    result = cli(verb, "events", *["out"] * (verb in ("convert", "repair")), "--type", "Example")
    assert "most fields are unknown" in result.err + result.out


def test_a_missing_shard(cli):
    pbstream.write("set@3", examples(9))
    Path("set-00001-of-00003").unlink()
    for name in ("set@3", "set-*"):
        result = cli("verify", name)
        assert result.status == 3 and "set-00001-of-00003: this shard is missing" in result.out
    assert cli("count", "set@3").status == 1
    assert (cli("repair", "set@3", "rest").status, len(ids("rest"))) == (3, 6)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_missing_shard_of_documents(cli, data, suffix):
    Path(pbstream.convert(data, f"set@3.{suffix}", Example).paths[1]).unlink()
    result = cli("verify", f"set@3.{suffix}")
    assert result.status == 3 and f"00001-of-00003.{suffix}: this shard is missing" in result.out


def test_a_cut_parquet_file_is_a_fault_in_any_place(cli, data):
    pbstream.convert(data, "good.parquet", Example)
    Path("cut.parquet").write_bytes(Path("good.parquet").read_bytes()[:-20])
    assert cli("verify", "cut.parquet").status == 3
    for names in permutations(["cut.parquet", "good.parquet"]):
        result = cli("verify", *names, "--json")
        assert (result.status, result.json["records"], len(result.json["errors"])) == (3, 20, 1)
        assert cli("repair", *names, "saved", "--overwrite").status == 3
        assert ids("saved") == list(range(20))


def test_repair(cli, data):
    assert cli("repair", data, "copy").status == 0
    flip(data, 20)
    before = data.read_bytes()
    assert cli("repair", data, data, "--overwrite").status == 1
    result = cli("repair", data, "saved", "--json")
    assert (result.status, result.json["failed"], ids("saved")) == (3, 1, list(range(1, 20)))
    assert data.read_bytes() == before
    assert cli("repair", "-", "-", stdin=before)[:2] == (3, Path("saved").read_bytes())


def test_repair_makes_nothing_of_a_foreign_file(cli):
    Path("notes").write_text("not records at all\n" * 9)
    result = cli("repair", "notes", "out")
    assert (result.status, Path("out").exists()) == (1, False)
    assert "--input-framing" in result.err


def test_repair_keeps_partial_messages_if_asked(cli, tmp_path):
    schema = 'syntax = "proto2"; message Row { required int32 id = 1; optional int32 n = 2; }'
    (tmp_path / "row.proto").write_text(schema)
    pbstream.write("in.tfrecord", [b"\x08\x01", b"\x10\x02"])
    typed = "--proto", tmp_path / "row.proto", "--type", "Row"
    assert cli("repair", "in.tfrecord", "strict.tfrecord", *typed).status == 3
    assert cli("repair", "in.tfrecord", "all.tfrecord", *typed, "--allow-partial").status == 0
    assert [pbstream.count(f"{name}.tfrecord") for name in ("strict", "all")] == [1, 2]
