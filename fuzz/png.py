"""Fuzz the PNG kernel.

    python -m fuzz.png -max_total_time=600

The first three bytes of an input choose a shape. The rest is tried as the file's rows, whose pixels
must be Pillow's, and as what follows the file's header.
"""

import io
import sys

import atheris
import numpy as np
from PIL import Image

from tests.tfds.test_png import decoded, file_of

HEADER_SIZE = 33


def test_one_input(data):
    if len(data) < 4:
        return
    height, width, channels = data[0] % 9 + 1, data[1] % 9 + 1, data[2] % 4 + 1
    rows = np.resize(np.frombuffer(data[3:], np.uint8), (height, 1 + width * channels))
    rows[:, 0] %= 6
    file = file_of(rows, height, width, channels)
    pixels = decoded(file, height, width, channels)
    assert (pixels is None) == (5 in rows[:, 0])
    assert pixels is None or np.array_equal(pixels, np.atleast_3d(Image.open(io.BytesIO(file))))
    decoded(file[:HEADER_SIZE] + data[3:], height, width, channels)


if __name__ == "__main__":
    atheris.Setup(sys.argv, atheris.instrument_func(test_one_input))
    atheris.Fuzz()
