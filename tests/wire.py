"""Frames written the slow, obvious way, to check pbstream against."""

import struct

from crc32c import crc32c


def varint(value):
    value &= 2**64 - 1
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def masked_crc(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tfrecord_header(length):
    packed = struct.pack("<Q", length)
    return packed + masked_crc(packed)


FRAMERS = {
    "tfrecord": lambda payload: tfrecord_header(len(payload)) + payload + masked_crc(payload),
    "delimited": lambda payload: varint(len(payload)) + payload,
    "fixed32le": lambda payload: struct.pack("<I", len(payload)) + payload,
    "fixed32be": lambda payload: struct.pack(">I", len(payload)) + payload,
    "fixed64le": lambda payload: struct.pack("<Q", len(payload)) + payload,
}


def framed(payloads, framing="tfrecord"):
    return b"".join(map(FRAMERS[framing], payloads))


def T(*payloads):
    """A TFRecord file with these payloads."""
    return framed(payloads)
