import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pbstream
from pbstream.cli.app import VERBS
from pbstream.cli.failures import as_flag
from pbstream.columns.encode.casting import schema_hint
from pbstream.core.errors import option
from tests.cli.support import examples, process, spawn


@pytest.mark.parametrize("verb", VERBS)
def test_help_has_examples_that_use_real_options(cli, verb):
    options, _, shown = cli(verb, "--help").out.partition("Examples:")
    assert f"  pbstream {verb} " in shown
    assert set(re.findall(r" (--[a-z-]+)", shown)) <= set(re.findall(r"--[a-z-]+", options))
    assert f"\n  {verb} " in cli("--help").out


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("cta", 2, "cta"),
        ("cat data.tfrecord --nope", 2, "--nope"),
        ("cat data.tfrecord --framing avro", 2, "fixed32be"),
        ("cat data.tfrecord -n -1", 2, "0 or more"),
        ("cat data.tfrecord --proto a.proto", 2, "--type"),
        ("cat - -", 2, "once"),
        ("cat -f a b", 2, "one file"),
        ("cat data.tfrecord --on-error raise --max-errors 1", 2, "--on-error"),
        ("convert data.tfrecord", 2, "target"),
        ("convert data.tfrecord o --wher x", 2, "did you mean --where"),
        ("convert data.tfrecord o --project=p", 2, "--runner"),
        ("convert - o --runner=DirectRunner", 2, "standard input"),
        ("convert data.tfrecord o --map double", 2, "module:function"),
        ("convert data.tfrecord o --columns a", 2, "--select"),
        ("convert data.tfrecord o.parquet --schema id=number", 2, "int64"),
        ("convert data.tfrecord o --rename id=a,id=b", 2, "two new names"),
        ("index -", 2, "file"),
        ("cat missing", 1, "missing: no such file"),
        ("cat 'a\nb\x1b[2J'", 1, r"a\nb\x1b[2J: no file"),
        ("cat data.tfrecord --type Exampel", 1, "did you mean tensorflow.Example"),
        ("cat data.tfrecord --type A --proto bad.proto", 1, "bad.proto:1:"),
        ("cat data.tfrecord --type raw --where id", 1, "--where needs the message type"),
        ("count data.tfrecord --max-record-size 5", 1, "--max-record-size 5"),
        ("count bare", 1, "add --framing single"),
        ("convert bare o", 1, "add --input-framing single"),
        ("convert data.tfrecord o --map nowhere:f", 1, "cannot import nowhere"),
        ("convert data.tfrecord o --map json:nothing", 1, "has no 'nothing'"),
        ("convert data.tfrecord data.tfrecord/o", 1, "data.tfrecord"),
    ],
)
def test_an_error_is_one_line(cli, data, line, status, words):
    Path("bad.proto").write_text("message {\nmessage {")
    Path("bare").write_bytes(next(examples(1)).SerializeToString())
    result = cli(*shlex.split(line))
    assert (result.status, result.data, result.err.count("\n")) == (status, b"", 1)
    assert result.err.startswith("pbstream: ") and words in result.err
    assert "PBSTREAM_TRACEBACK" not in result.err


@pytest.mark.parametrize(
    ("wording", "library", "command"),
    [
        (f"use {option('plain', True)}", "use plain=True", "use --plain"),
        (f"over {option('max_errors', 3)}", "over max_errors=3", "over --max-errors 3"),
        (option("framing", "single"), 'framing="single"', "--framing single"),
        (f"needs {option('message_type')}", "needs message_type=", "needs --type"),
        (
            schema_hint("t", "pa.list_(pa.int64())"),
            "schema={'t': pa.list_(pa.int64())}",
            "--schema 't=int64[]'",
        ),
        ("in level=3 a file", "in level=3 a file", "in level=3 a file"),
    ],
)
def test_advice_names_options_as_each_interface_does(wording, library, command):
    error = pbstream.Error(wording)
    assert (str(error), error.describe(as_flag)) == (library, command)


def test_version_says_whether_kernels_are_compiled(cli, request):
    out = cli("--version").out
    assert out.startswith(f"pbstream {pbstream.__version__} (")
    assert ("not compiled" in out) == request.config.getoption("--uncompiled")


def test_count_loads_nothing_heavy(data):
    code = (
        "import sys; from pbstream.cli.app import run; run(['count', 'data.tfrecord']);"
        "print({'rich', 'pyarrow', 'numpy', 'apache_beam', 'pydantic', 'google.protobuf'}"
        " & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"20\nset()\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("pbstream ve", "verify"), ("pbstream cat --type Seq", "SequenceExample")],
)
def test_completion(typed, offered):
    asking = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    result = process(env={**os.environ, "_PBSTREAM_COMPLETE": "complete_bash", **asking})
    assert result.out.split() == [offered]


def test_gzip_on_standard_input():
    pbstream.write("a.gz", examples(3))
    assert process("count", stdin=Path("a.gz").read_bytes()) == (0, b"3\n", "")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["cat", "-t", "Example"], 0), (["cat", "-t", "raw"], 0), (["convert", "-"], 141)],
)
def test_a_closed_pipe_ends_quietly(arguments, status):
    pbstream.write("big", examples(8000))
    with spawn(arguments[0], "big", *arguments[1:]) as child:
        assert child.stdout.readline()
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", status)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_a_failure(data):
    with open("/dev/full", "wb") as full:
        result = process("count", data, stdout=full)
    assert (result.status, result.err) == (1, "pbstream: No space left on device\n")


def test_closed_standard_output_is_a_failure(data):
    result = process("count", data, preexec_fn=lambda: os.close(1))
    assert (result.status, result.err.count("\n")) == (1, 1)


def test_follow_waits_for_the_file_and_ends_quietly_on_ctrl_c():
    with spawn("cat", "--follow", "log", "--plain") as child:
        try:
            assert child.stderr.readline() == b"pbstream: waiting for log\n"
            with pbstream.Writer("log", append=True) as writer:
                for n, example in enumerate(examples(3)):
                    writer.write(example)
                    writer.flush()
                    assert f"row {n}".encode() in child.stdout.readline()
        finally:
            child.send_signal(signal.SIGINT)
        assert child.stderr.read().count(b"\n") == 1  # the guess
        assert child.wait() == 130


def test_a_live_pipe_is_printed_as_it_comes():
    with spawn("cat", "--plain", stdin=subprocess.PIPE) as child:
        for n, example in enumerate(examples(3)):
            pbstream.write_one(child.stdin, example, framing="tfrecord")
            child.stdin.flush()
            assert f"row {n}".encode() in child.stdout.readline()
        child.stdin.close()
        assert child.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("runner", [[], ["--runner=FnApiRunner"]])
@pytest.mark.slow
def test_a_stopped_job_leaves_nothing(data, number, runner):
    Path("slow.py").write_text("import time\ndef f(x): print('in', flush=True); time.sleep(60)")
    with spawn("convert", data, "out/a", "-t", "Example", "--map", "slow:f", *runner) as child:
        assert child.stdout.readline() == b"in\n"
        child.send_signal(number)
        said = [line for line in child.stderr if b"apitools" not in line]  # Beam's, on import
        assert (said, child.wait()) == ([], 128 + number)
    assert not list(Path().glob("out/*")) + list(Path().glob("out/.*"))
