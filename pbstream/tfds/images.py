"""Decode images with Pillow, to the channels and the type that their feature states."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from pbstream.core.errors import Error, option
from pbstream.tfds.features import Feature

FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")  # some others would start outside programs
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
DEEP_COLOUR = ("RGB;16B", "RGBA;16B")


def pillow() -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise Error(
            "decoding images needs Pillow: install pbstream[images], or pass "
            f"{option('decode_images', False)} for their files' bytes"
        ) from None
    return Image


class Opener:
    """Pillow parses a JPEG's header in Python, so that is done once for frames that share one."""

    def __init__(self) -> None:
        self.library = pillow()
        self._last: tuple[bytes, Any] | None = None

    def open(self, data: bytes) -> Any:
        if self._last and data.startswith(self._last[0]):
            mode, size, arguments = self._last[1]
            return self.library.frombytes(mode, size, data, "jpeg", arguments)
        file = io.BytesIO(data)
        image = self.library.open(file, formats=FORMATS)
        if image.format == "JPEG":  # it has been read up to its pixels
            self._last = data[: file.tell()], (image.mode, image.size, image.tile[0].args)
        return image


def decode_image(data: bytes, feature: Feature, opener: Opener) -> np.ndarray:
    """An array of height, width and channels, or a `ValueError`."""
    height, width, channels = feature.item_shape
    library = opener.library
    try:
        image = opener.open(data)
        if (height or image.height, width or image.width) != (image.height, image.width):
            raise ValueError(f"it has an image of {image.height} by {image.width}")
        if feature.dtype == "float32":  # each value's four bytes are a pixel
            return np.asarray(_in_mode(image, 4)).view("<f4")
        if image.mode.startswith("I"):
            pixels = np.asarray(image).astype(np.uint16)[..., None].repeat(channels or 1, 2)
        elif (
            feature.dtype == "uint16"
            and image.format == "PNG"
            and image.tile[0].args in DEEP_COLOUR
        ):
            pixels = _deep_colour(image, opener.open(data))
        else:
            pixels = np.atleast_3d(np.asarray(_in_mode(image, channels)))
    except (OSError, SyntaxError, library.DecompressionBombError) as error:
        reason = (
            "in no known format" if isinstance(error, library.UnidentifiedImageError) else error
        )
        raise ValueError(f"its image does not decode ({reason})") from None
    if channels and pixels.shape[2] != channels:
        raise ValueError(f"it has an image of {pixels.shape[2]} channels")
    if pixels.dtype == feature.dtype:
        return pixels
    return (pixels >> 8).astype(np.uint8) if pixels.itemsize == 2 else pixels * np.uint16(257)


def _in_mode(image: Any, channels: int | None) -> Any:
    usual = image.mode if image.mode in MODES.values() else "RGB"
    mode = MODES.get(channels or 0, usual)
    return image if image.mode == mode else image.convert(mode)


def _deep_colour(high: Any, low: Any) -> np.ndarray:
    """Pillow keeps one byte of each 16-bit colour. With the byte order swapped, the other."""
    low.tile = [tile._replace(args=tile.args.replace(";16B", ";16L")) for tile in low.tile]
    return np.asarray(np.asarray(high, np.uint16) << 8 | np.asarray(low))
