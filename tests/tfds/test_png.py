"""The PNG kernel, against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from pbstream.tfds import images, load, png_kernel
from tests.tfds.support import features, image, make_folder, png

pytestmark = pytest.mark.kernel
KINDS = {1: 0, 2: 4, 3: 2, 4: 6}


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def file_of(rows, height, width, channels):
    """Any bytes are valid rows, if each row starts with a filter's number."""
    header = chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, 8, KINDS[channels]))
    data = zlib.compress(rows.tobytes())
    body = chunk(b"tEXt", b"a\0IDAT") + chunk(b"IDAT", data[:7]) + chunk(b"IDAT", data[7:])
    return png_kernel.SIGNATURE + header + body + chunk(b"IEND", b"")


def random_rows(seed, height, width, channels):
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, rng.choice([3, 256]), (height, 1 + width * channels), np.uint8)
    rows[:, 0] = (np.arange(height) + seed) % 5
    return rows


def decoded(file, *shape):
    out = np.empty(shape, np.uint8)
    return out if png_kernel.decode_into(file, out) else None


@pytest.mark.parametrize("channels", KINDS)
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (11, 13)])
def test_every_filter_gives_pillows_pixels(channels, size):
    for seed in range(10):
        file = file_of(random_rows(seed, *size, channels), *size, channels)
        expected = np.atleast_3d(Image.open(io.BytesIO(file)))
        assert np.array_equal(decoded(file, *size, channels), expected)


def test_a_cut_or_a_flip_gives_the_same_pixels_or_none():
    file = file_of(random_rows(0, 5, 4, 3), 5, 4, 3)
    expected, refused = decoded(file, 5, 4, 3), 0
    for at in range(len(file)):
        for damaged in file[:at], file[:at] + bytes([file[at] ^ 16]) + file[at + 1 :]:
            found = decoded(damaged, 5, 4, 3)
            refused += found is None
            assert found is None or np.array_equal(found, expected)
    assert refused > len(file)


def test_rows_that_do_not_fit_the_header_are_left_to_pillow():
    rows = random_rows(0, 5, 4, 3)
    assert decoded(file_of(rows, 5, 4, 3), 4, 5, 3) is None
    assert decoded(file_of(rows[:4], 5, 4, 3), 5, 4, 3) is None
    assert decoded(file_of(rows, 4, 4, 3), 4, 4, 3) is None
    rows[4, 0] = 5
    assert decoded(file_of(rows, 5, 4, 3), 5, 4, 3) is None


def test_only_unusual_files_go_to_pillow(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 2, (4, 5, 3), np.uint8) * 255
    Image.fromarray(pixels).convert("P").save(palette := io.BytesIO(), "PNG")
    files, given, by_pillow = [png(pixels), palette.getvalue()], [], images._by_pillow
    monkeypatch.setattr(images, "_by_pillow", lambda *a: given.append(a[0]) or by_pillow(*a))
    make_folder("d", features(x=image(4, 5, 3)), {"train": [[{"x": file} for file in files]]})
    assert [each["x"].tolist() for each in load("d")] == [pixels.tolist()] * 2
    assert given == files[1:]
