from pathlib import Path

import pytest

import pbstream

PROTO = Path(__file__).parent.parent / "messages" / "protos" / "modern.proto"


@pytest.fixture
def source(tmp_path):
    """A file of 1,000 Examples. Only the last has `late`."""
    rows = [{"id": n, "label": n % 10, "name": f"item {n}"} for n in range(1000)]
    rows[-1]["late"] = 0.5
    pbstream.write(tmp_path / "in.tfrecord", map(pbstream.example, rows))
    return str(tmp_path / "in.tfrecord")


@pytest.fixture
def damage(source):
    """Spoil the payload of the source's record 700, and give its offset."""
    offset = sum(len(record) + 16 for record in pbstream.read(source, limit=700))
    with open(source, "r+b") as file:
        file.seek(offset + 20)
        file.write(b"\xff\xff")
    return offset


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture(scope="session")
def proto():
    return str(PROTO)


@pytest.fixture(scope="session")
def moderns(proto):
    """Messages with unsigned numbers at their limits, at every depth."""
    Modern, most = pbstream.message_type("Modern", proto), 2**64 - 1
    return [
        Modern(
            one_uint64=most,
            one_fixed32=2**32 - 1,
            many_fixed64=[0, most],
            by_fixed64={most: "RED"},
            by_int32={-1: "x"},
            one_color="INFRARED",
            one_bytes=b"\xff",
            nested=Modern(one_uint64=most),
        ),
        Modern(),
    ]
