"""Byte strings that are images, known by their first bytes."""

import struct

# By format: the bytes that it has at each offset.
SIGNATURES = {
    "png": {0: b"\x89PNG\r\n\x1a\n"},
    "jpeg": {0: b"\xff\xd8\xff"},
    "gif": {0: b"GIF8", 5: b"a"},
    "webp": {0: b"RIFF", 8: b"WEBP"},
}


def image_format(data: bytes) -> str | None:
    for name, signature in SIGNATURES.items():
        if all(data.startswith(expected, at) for at, expected in signature.items()):
            return name
    return None


def describe_image(data: bytes) -> str | None:
    """An image's format and, where its header says so, its width and height."""
    if (name := image_format(data)) is None:
        return None
    size = None
    if name == "png" and data[12:16] == b"IHDR" and len(data) >= 24:
        size = struct.unpack_from(">II", data, 16)
    elif name == "gif" and len(data) >= 10:
        size = struct.unpack_from("<HH", data, 6)
    elif name == "jpeg":
        size = _jpeg_size(data)
    shown = "WebP" if name == "webp" else name.upper()
    return f"{shown} {size[0]}x{size[1]}" if size else shown


def _jpeg_size(data: bytes) -> tuple[int, int] | None:
    at = 2
    while at + 9 <= len(data) and data[at] == 0xFF:
        marker, length, _, height, width = struct.unpack_from(">BHBHH", data, at + 1)
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):  # a start of frame
            return width, height
        at += 2 + length
    return None
