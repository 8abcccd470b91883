"""Seeded random messages, and blocks with a known origin."""

import struct
from array import array

from google.protobuf.descriptor import FieldDescriptor as F

from pbstream.core.block import Block, Origin
from pbstream.messages import descriptors

RANGES = {
    F.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    F.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    F.CPPTYPE_UINT32: (0, 2**32 - 1),
    F.CPPTYPE_UINT64: (0, 2**64 - 1),
}
TEXTS = ["", "a", "NaN", 'q"\\/', "\n\r\t\0\x7f", "é€😀\u2028", "x" * 300, "# no comment"]
FLOATS = [0.0, -0.0, 1.0, 0.1, 1e-4, 1e6, float("inf"), float("-inf"), float("nan")]


def scalar(rng, field):
    if field.cpp_type in RANGES:
        low, high = RANGES[field.cpp_type]
        return rng.choice([0, 1, low, high, rng.randint(low, high), max(low, -5)])
    if field.cpp_type in (F.CPPTYPE_FLOAT, F.CPPTYPE_DOUBLE):
        [anything] = struct.unpack("<f", struct.pack("<I", rng.randrange(0x7F000000)))
        return rng.choice([*FLOATS, anything, rng.uniform(-9, 9), rng.uniform(-9, 9)])
    if field.cpp_type == F.CPPTYPE_ENUM:
        numbers = [value.number for value in field.enum_type.values]
        return rng.choice(numbers if field.enum_type.is_closed else [*numbers, 77, -77])
    if field.type == F.TYPE_BYTES:
        return rng.choice([rng.randbytes(rng.randrange(6)), rng.choice(TEXTS).encode()])
    return rng.random() < 0.5 if field.type == F.TYPE_BOOL else rng.choice(TEXTS)


def fill(rng, message, depth=0):
    message.SetInParent()
    fields = descriptors.all_fields(message.DESCRIPTOR)
    for field in fields:
        wanted = depth < 5 and rng.random() < min(0.8, 8 / len(fields) / (1 + depth))
        if not (wanted or descriptors.is_required(field)):
            continue
        held = message.Extensions[field] if field.is_extension else getattr(message, field.name)
        if descriptors.is_map(field):
            key, value = field.message_type.fields
            for _ in range(rng.randrange(4)):
                if value.message_type:
                    fill(rng, held[scalar(rng, key)], depth + 1)
                else:
                    held[scalar(rng, key)] = scalar(rng, value)
        elif descriptors.is_repeated(field):
            for _ in range(rng.randrange(4)):
                if field.message_type:
                    fill(rng, held.add(), depth + 1)
                else:
                    held.append(scalar(rng, field))
        elif field.message_type:
            fill(rng, held, depth + 1)
        elif field.is_extension:
            message.Extensions[field] = scalar(rng, field)
        else:
            setattr(message, field.name, scalar(rng, field))
    return message


def wire(message):
    return message.SerializePartialToString(deterministic=True)


def block_of(payloads, first=0):
    indices = array("q", range(first, first + len(payloads)))
    return Block.of(list(payloads), Origin("in", indices, indices, indices))


class Faults(list):
    """A `Report` that skips."""

    def __call__(self, error, payload):
        self.append(error)
