"""Decode images, to the channels and the type that their feature states.

Ordinary JPEG and PNG files are decoded in place, without the GIL. Pillow takes the rest.
"""

from __future__ import annotations

import io
from contextlib import suppress
from typing import Any

import numpy as np

from pbstream.core.errors import Error, option
from pbstream.tfds import png_kernel
from pbstream.tfds.features import Feature

try:
    import simplejpeg
except ImportError:  # it has no wheel for some Pythons
    simplejpeg = None

FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")  # some others would start outside programs
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
JPEG_MODES = {1: "GRAY", 3: "RGB"}
MOST_USUAL_PIXELS = 1 << 26  # Pillow judges whether a larger image is a decompression bomb
DEEP_COLOUR = ("RGB;16B", "RGBA;16B")
ASSUMED_RATIO = 32  # of an image's pixels to its file, where its size is not stated


def pillow() -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise Error(
            "decoding images needs Pillow: install pbstream[images], or pass "
            f"{option('decode_images', False)} for their files' bytes"
        ) from None
    return Image


class Frames:
    """The images of one feature of one example. Threads may each decode a stretch of them.

    Attributes:
        size: About how many bytes each one decodes to.
    """

    def __init__(self, files: list[bytes], feature: Feature, fast_dct: bool) -> None:
        self._files, self._feature, self._fast_dct = files, feature, fast_dct
        shape = self._usual_shape(files[0]) if files else None
        self._stack = np.empty((len(files), *shape), np.uint8) if shape else None
        self._apart: dict[int, np.ndarray | ValueError] = {}
        height, width, channels = shape or feature.item_shape
        guessed = ASSUMED_RATIO * max(map(len, files), default=0) + 1
        self.size = height * width * (channels or 3) if height and width else guessed

    def __len__(self) -> int:
        return len(self._files)

    def decode(self, stretch: range) -> None:
        files, stack = self._files[stretch.start : stretch.stop], self._stack
        # Where the channels are not stated, each file has its own.
        has_channels = self._feature.item_shape[2] is not None
        if (
            stack is not None
            and (has_channels or set(map(self._usual_shape, files)) == {stack.shape[1:]})
            and self._fill(stack[stretch.start : stretch.stop], files)
        ):
            return
        for at, file in enumerate(files, stretch.start):
            shape = self._usual_shape(file)
            if shape and self._fill(image := np.empty((1, *shape), np.uint8), [file]):
                self._apart[at] = image[0]
                continue
            try:
                self._apart[at] = _by_pillow(file, self._feature)
            except ValueError as failure:  # it is raised where its record is known
                self._apart[at] = failure

    def images(self) -> Any:
        """Once all are decoded: an array with a leading axis, a list, or a `ValueError`."""
        for _, image in sorted(self._apart.items()):
            if isinstance(image, ValueError):
                raise image
        if self._stack is None:
            return [self._apart[at] for at in range(len(self))]
        if not self._apart:
            return self._stack
        return [self._apart.get(at, image) for at, image in enumerate(self._stack)]

    def _usual_shape(self, file: bytes) -> tuple[int, int, int] | None:
        """None unless it suits the feature, and needs no Pillow."""
        height, width, channels = self._feature.item_shape
        shape = png_kernel.shape_of(file) or _jpeg_shape(file, channels)
        if not shape or self._feature.dtype != "uint8":
            return None
        is_stated = shape == (height or shape[0], width or shape[1], channels or shape[2])
        return shape if is_stated and 0 < shape[0] * shape[1] <= MOST_USUAL_PIXELS else None

    def _fill(self, stack: np.ndarray, files: list[bytes]) -> bool:
        """False if a file has another shape than the stack's, or is flawed, however slightly."""
        if files[0].startswith(png_kernel.SIGNATURE):
            return all(map(png_kernel.decode_into, files, stack))
        shape, is_fast = stack.shape[1:], self._fast_dct
        if not (mode := simplejpeg and JPEG_MODES.get(shape[2])):
            return False
        try:
            for file, out in zip(files, list(stack), strict=True):
                if simplejpeg.decode_jpeg(file, mode, is_fast, buffer=out).shape != shape:
                    return False
        except ValueError:
            return False
        return True


def _jpeg_shape(file: bytes, channels: int | None) -> tuple[int, int, int] | None:
    if simplejpeg and channels in (None, *JPEG_MODES):
        with suppress(ValueError, KeyError):
            height, width, colours, _ = simplejpeg.decode_jpeg_header(file)
            return height, width, channels or (1 if colours == "Gray" else 3)
    return None


def _by_pillow(data: bytes, feature: Feature) -> np.ndarray:
    """An array of height, width and channels, or a `ValueError`."""
    height, width, channels = feature.item_shape
    library = pillow()
    try:
        image = library.open(io.BytesIO(data), formats=FORMATS)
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
            pixels = _deep_colour(image, library.open(io.BytesIO(data), formats=FORMATS))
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
