import io
import sys
import tempfile
from pathlib import Path

import pytest

import pbstream
from pbstream.cli.app import run
from tests.cli.support import Result, examples


class Pipe(io.RawIOBase):
    """Cannot seek, and hands its bytes over a few at a time."""

    name = "<stdin>"

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._data.readinto(memoryview(buffer)[:4096])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def cli(monkeypatch):
    """Runs the command in this process, with its output going to files."""

    def cli(*arguments, stdin=b""):
        with (
            tempfile.TemporaryFile("w+", encoding="utf-8") as out,
            tempfile.TemporaryFile("w+", encoding="utf-8") as err,
            monkeypatch.context() as patch,
        ):
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe(stdin))))
            patch.setattr(sys, "stdout", out)
            patch.setattr(sys, "stderr", err)
            status = run(list(map(str, arguments)))
            out.seek(0), err.seek(0)
            return Result(status, out.buffer.read(), err.read())

    return cli


@pytest.fixture
def data():
    """Twenty Examples. Every fourth lacks `score`."""
    pbstream.write("data.tfrecord", examples(20))
    return Path("data.tfrecord")
