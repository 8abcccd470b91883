import json
import random
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pbstream
from pbstream.cli.table import Table
from pbstream.cli.terminal import width_of
from pbstream.cli.values import shown
from pbstream.core.block import Block
from pbstream.protos import Example
from pbstream.reading.scan import Scan
from tests.cli.support import terminal

CONTROLS = "\x1b]0;title\x07 and \x9b2J and \u202e, in a line of text that is long enough"
JPEG = b"\xff\xd8\xff\xe0\x00\x04JF\xff\xc0" + struct.pack(">HBHH", 17, 8, 480, 640)


def test_head_on_a_suffixless_gzip_file_of_large_images():
    images = (JPEG + random.Random(n).randbytes(10**6) for n in range(3))
    records = (pbstream.example({"image": image, "label": 7}) for image in images)
    pbstream.write("photos", records, compression="gzip", level=1)
    status, screen = terminal("head", "photos")
    assert status == 0
    assert screen.splitlines()[1:] == [
        "#  image                   label",
        *(f"{n}  <JPEG 640x480, 1.0 MB>      7" for n in range(3)),
    ]
    for form in ("json", "text"):
        screen = terminal("head", "photos", "--format", form)[1]
        assert len(screen) < 1000 and screen.count(" characters") == 3


@pytest.mark.parametrize(
    "arguments",
    [
        ["cat"],
        ["cat", "--plain", "--full"],
        ["cat", "--format", "text"],
        ["stats"],
        ["convert", "-", "--framing", "jsonl", "--plain"],
    ],
)
def test_control_characters_are_spelt_out(arguments):
    for name in ("in/\x1b[2Ja", "in/b"):
        pbstream.write(name, [pbstream.example({CONTROLS: CONTROLS})])
    status, screen = terminal(arguments[0], "in", *arguments[1:], columns=200)
    assert (status, "title" in screen) == (0, True)
    assert screen.replace("\n", "").isprintable()
    if "--plain" in arguments:
        assert json.loads(screen.splitlines()[1]) == {CONTROLS: [CONTROLS]}


def test_a_damaged_files_name_is_spelt_out():
    Path("\x1b[2J").write_text("just some words\n" * 9)
    status, screen = terminal("verify", "\x1b[2J")
    assert (status, screen[:7]) == (3, r"\x1b[2J")


@pytest.mark.parametrize("target", ["-", "/dev/stdout"])
def test_binary_is_not_written_to_a_terminal(data, target):
    status, screen = terminal("convert", data, target)
    assert (status, screen.count("\n"), "terminal" in screen) == (2, 1, True)


def test_a_terminal_is_not_waited_on_for_records():
    status, screen = terminal("cat")
    assert (status, "name a file" in screen) == (2, True)


def test_long_work_shows_progress(data):
    Path("slow.py").write_text("import time\ndef f(x): time.sleep(0.05); return x")
    status, screen = terminal("convert", data, "out", "--map", "slow:f")
    assert (status, "100%" in screen, "wrote 20 records" in screen) == (0, True, True)


scalars = st.one_of(st.integers(), st.floats(), st.text(max_size=90), st.binary(max_size=90))


@given(st.one_of(scalars, st.lists(scalars), st.lists(st.lists(scalars))), st.integers(1, 100))
def test_a_value_fits_its_width(value, width):
    text = shown(value, width)
    assert width_of(text) <= width and text.isprintable()


@pytest.mark.parametrize("width", [20, 40, 80, 140])
@pytest.mark.parametrize("features", [0, 2, 30])
def test_a_table_fits_the_screen_and_has_every_feature(capsys, width, features):
    values = ["日本語" * 30, list(range(99)), 0.1, b"\x00\xff" * 99]
    record = {f"f{n}": values[n % 4] for n in range(features)}
    pbstream.write("a", [pbstream.example(record)] * 3)
    blocks = list(Scan("a").blocks())
    Table(Example, width, names_files=False).show(Block.joined(blocks))
    out = capsys.readouterr().out
    assert max(map(width_of, out.splitlines())) <= width
    assert set(record) <= set(out.split())
