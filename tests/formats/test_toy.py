from pathlib import Path

import pytest

import pbstream
from pbstream.formats.registry import FORMATS, Entry
from tests.cli.conftest import cli  # noqa: F401
from tests.formats import test_fronts as fronts


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(FORMATS, "toy", Entry("tests.formats.toy:Toy", ("toy",)))
    pbstream.write("a.toy", fronts.EXAMPLES)
    return "a.toy"


def test_one_module_and_one_registration_reach_every_front(path, cli):  # noqa: F811
    assert Path(path).read_bytes().startswith(b"TOY\n0a")
    fronts.test_every_reader_gives_the_records(path)
    fronts.test_shares_and_positions(path)
    fronts.test_random_access(path)
    fronts.test_every_writer_gives_the_records(path)
    fronts.test_an_engine_reads_every_split_once(path)
    fronts.test_the_command(path, cli)
