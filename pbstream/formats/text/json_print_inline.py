# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Wire bytes to JSON text, by protobuf's mapping.

The bytes must be the runtime's own, with no unknown fields. So they are well formed, a singular
field comes once, a repeated field's values are together, and a map entry is a key, then a value.
"""

from binascii import b2a_base64
from struct import unpack_from

import cython
from google.protobuf.internal.type_checkers import ToShortestFloat

from pbstream.formats.text.json_plan_inline import (
    BOOL,
    BYTES,
    ENUM,
    FEATURE,
    MESSAGE,
    REAL,
    SOLE,
    SPECIAL,
    STRING,
    UNSIGNED,
    VALUE,
    ZIGZAG,
    Shape,
    Slot,
)
from pbstream.messages.feature_inline import BYTES_LIST, FLOAT_LIST
from pbstream.messages.misfit import MisfitError
from pbstream.messages.output_inline import Output
from pbstream.wire.bytes_inline import load32, load64, varint_size
from pbstream.wire.wire_inline import (
    DELIMITED,
    FIXED32,
    FIXED64,
    LOW_BITS,
    START_GROUP,
    VARINT,
    read_span,
    read_tag,
    read_varint,
    skip_field,
    wrap64,
)

QUOTE = cython.declare(cython.const[cython.uchar], 0x22)
COMMA = cython.declare(cython.const[cython.uchar], 0x2C)
BACKSLASH = cython.declare(cython.const[cython.uchar], 0x5C)
ZERO = cython.declare(cython.const[cython.uchar], 0x30)
EXPONENT_BITS = cython.declare(cython.const[cython.uint], 0x7F800000)
# The bits of the float32s from which, and below which, `print_float32` needs only integers.
SMALL_FLOAT = cython.declare(cython.const[cython.uint], 0x38D1B718)  # just over 1e-4
LARGE_FLOAT = cython.declare(cython.const[cython.uint], 0x49742400)  # 1e6

ESCAPES = {code: b"\\u%04x" % code for code in range(0x20)}
ESCAPES.update({9: b"\\t", 10: b"\\n", 13: b"\\r", 0x22: b'\\"', 0x5C: b"\\\\"})
NOT_FINITE = {"nan": b'"NaN"', "inf": b'"Infinity"', "-inf": b'"-Infinity"'}


@cython.cfunc
def print_digits(output: Output, value: cython.ulonglong, least: cython.int) -> cython.void:
    """A number in decimal, padded with zeros to at least `least` digits."""
    size: cython.int = 1
    rest: cython.ulonglong = value // 10
    while rest or size < least:
        rest //= 10
        size += 1
    output.reserve(size)
    at: cython.Py_ssize_t
    for at in range(output.at + size - 1, output.at - 1, -1):
        output.out[at] = ZERO + value % 10
        value //= 10
    output.at += size


@cython.cfunc
def print_signed(output: Output, bits: cython.ulonglong) -> cython.void:
    if bits >> 63:
        output.byte(ord("-"))
        bits = wrap64(~bits + 1)
    print_digits(output, bits, 1)


@cython.cfunc
def print_float32(output: Output, bits: cython.uint) -> cython.bint:
    """Print the fewest decimals that read back as these bits. False if it is out of range.

    The value is `mantissa / 2**shift`. Each round tries one more decimal, and stops when the
    nearest such number is within half the gap to the neighbouring float32.
    """
    magnitude: cython.uint = bits & 0x7FFFFFFF
    if magnitude and not SMALL_FLOAT <= magnitude < LARGE_FLOAT:
        return False
    mantissa: cython.ulonglong = (bits & 0x7FFFFF | 0x800000) if magnitude else 0
    shift: cython.int = 150 - (magnitude >> 23) if magnitude else 1
    half: cython.ulonglong = cython.cast(cython.ulonglong, 1) << (shift - 1)
    scale: cython.ulonglong = 1
    decimals: cython.int = 0
    digits: cython.ulonglong
    below: cython.ulonglong
    while True:
        digits = mantissa * scale >> shift
        below = mantissa * scale - (digits << shift)
        if below > half or (below == half and digits & 1):
            if 2 * (2 * half - below) < scale:
                digits += 1
                break
        elif below * (4 if mantissa == 0x800000 else 2) < scale:  # gaps halve below a power of 2
            break
        scale *= 10
        decimals += 1
    if bits >> 31:
        output.byte(ord("-"))
    print_digits(output, digits // scale, 1)
    output.byte(ord("."))
    print_digits(output, digits % scale, decimals)
    return True


@cython.final
@cython.cclass
class Printer:
    source: bytes
    data: cython.p_const_uchar
    output: Output

    def __init__(self, source: bytes) -> None:
        self.source = source
        self.data = source
        self.output = Output()

    @cython.cfunc
    def message(self, shape: Shape, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.void:
        if shape.form == SPECIAL:
            self.output.raw(shape.special.to_json(self.source[at:end]))  # type: ignore[attr-defined]
        elif at == end:
            self.output.raw(shape.empty)
        elif shape.form == SOLE:
            self.fields(shape, at, end, False)
        elif shape.form == VALUE:
            if self.data[at] & 7 == FIXED64 and load64(self.data, at + 1) >> 52 & 0x7FF == 0x7FF:
                raise MisfitError("JSON has no way to say NaN or infinity in a Value")
            if self.data[at] & 7 == VARINT and self.data[at] >> 3 == 1 and self.data[at + 1]:
                raise MisfitError("this Value's null_value is not 0, and would read as a number")
            self.fields(shape, at, end, False)
        elif shape.form != FEATURE or not self.plain_list(at, end):
            self.output.byte(ord("{"))
            self.fields(shape, at, end, True)
            self.output.byte(ord("}"))

    @cython.cfunc
    def fields(
        self, shape: Shape, at: cython.Py_ssize_t, end: cython.Py_ssize_t, labelled: cython.bint
    ) -> cython.void:
        tag: cython.uint
        while at < end:
            tag = read_tag(self.data, at, end)[1]
            slot: Slot = shape.by_number.get(tag >> 3)  # type: ignore[assignment]
            if slot is None:
                raise MisfitError(f"extension {tag >> 3} was imported after the job began")
            if labelled:
                self.output.raw(slot.label)
            try:
                at = self.field(slot, tag, at, end)
            except MisfitError as misfit:
                raise misfit.within(slot.name) from None
            if at < end:
                self.output.byte(COMMA)

    @cython.cfunc
    def field(
        self, slot: Slot, tag: cython.uint, at: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Print all values of the field whose first tag is at `at`. Return where they stop."""
        tag_size: cython.Py_ssize_t = varint_size(tag)
        stop: cython.Py_ssize_t
        if not slot.repeated:
            return self.value(slot, at + tag_size, end)
        self.output.byte(ord("{") if slot.is_map else ord("["))
        while at < end and read_tag(self.data, at, end)[1] == tag:
            if slot.is_map:
                at = self.entry(slot.child, at + tag_size, end)
            elif tag & 7 == slot.wire_type:
                at = self.value(slot, at + tag_size, end)
            else:
                at, stop = read_span(self.data, at + tag_size, end)
                at = self.value(slot, at, stop)
                while at < stop:
                    self.output.byte(COMMA)
                    at = self.value(slot, at, stop)
            self.output.byte(COMMA)
        self.output.out[self.output.at - 1] = ord("}") if slot.is_map else ord("]")
        return at

    @cython.cfunc
    def entry(
        self, shape: Shape, at: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        key: Slot = shape.by_number[1]  # type: ignore[assignment]
        unquoted: cython.bint = key.kind != STRING and not key.wide
        at, end = read_span(self.data, at, end)
        if unquoted:
            self.output.byte(QUOTE)
        at = self.value(key, at + 1, end)
        if unquoted:
            self.output.byte(QUOTE)
        self.output.byte(ord(":"))
        return self.value(shape.by_number[2], at + 1, end)

    @cython.cfunc
    def value(self, slot: Slot, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
        bits: cython.ulonglong
        tag: cython.uint
        if slot.wire_type == START_GROUP:
            tag = slot.number << 3 | START_GROUP
            end = skip_field(self.data, at, end, tag, 0)
            self.message(slot.child, at, end - varint_size(tag))
        elif slot.wire_type == DELIMITED:
            at, end = read_span(self.data, at, end)
            if slot.kind == MESSAGE:
                self.message(slot.child, at, end)
            elif slot.kind == BYTES:
                self.output.byte(QUOTE)
                self.output.raw(b2a_base64(self.source[at:end], newline=False))
                self.output.byte(QUOTE)
            elif not self.text(at, end):
                raise MisfitError("this string is not UTF-8, as JSON demands; declare it as bytes")
        elif slot.kind == REAL:
            end = self.real(at, slot.wire_type == FIXED32)
        elif slot.wire_type == FIXED32:
            end = at + 4
            self.integer(slot, load32(self.data, at))
        elif slot.wire_type == FIXED64:
            end = at + 8
            self.integer(slot, load64(self.data, at))
        else:
            end, bits = read_varint(self.data, at, end)
            self.integer(slot, bits)
        return end

    @cython.cfunc
    def integer(self, slot: Slot, bits: cython.ulonglong) -> cython.void:
        if slot.kind == BOOL:
            self.output.raw(b"true" if bits else b"false")
            return
        if slot.kind == ENUM and (label := slot.enum_labels.get(bits & LOW_BITS)) is not None:
            self.output.raw(label)
            return
        if slot.wide:
            self.output.byte(QUOTE)
        if slot.kind == UNSIGNED:
            print_digits(self.output, bits, 1)
        elif slot.kind == ZIGZAG:
            print_signed(self.output, wrap64(~(bits >> 1)) if bits & 1 else bits >> 1)
        elif slot.wire_type == FIXED32 and bits >> 31:
            print_signed(self.output, bits | LOW_BITS << 32)
        else:
            print_signed(self.output, bits)
        if slot.wide:
            self.output.byte(QUOTE)

    @cython.cfunc
    def real(self, at: cython.Py_ssize_t, single: cython.bint) -> cython.Py_ssize_t:
        if not single or not print_float32(self.output, load32(self.data, at)):
            number = unpack_from("<f" if single else "<d", self.source, at)[0]
            text = repr(ToShortestFloat(number) if single and number - number == 0 else number)
            self.output.raw(NOT_FINITE.get(text) or text.encode())
        return at + (4 if single else 8)

    @cython.cfunc
    def text(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
        """Print bytes as a JSON string. False if they are not UTF-8."""
        output: Output = self.output
        checked: cython.bint = False
        at: cython.Py_ssize_t
        byte: cython.uchar
        output.byte(QUOTE)
        output.reserve(end - start)
        for at in range(start, end):
            byte = self.data[at]
            if byte >= 0x80 and not checked:
                try:
                    self.source[at:end].decode("utf-8")
                except UnicodeDecodeError:
                    return False
                checked = True
            if byte < 0x20 or byte == QUOTE or byte == BACKSLASH:  # noqa: SIM109
                output.raw(ESCAPES[byte])
                output.reserve(end - at)
            else:
                output.out[output.at] = byte
                output.at += 1
        output.byte(QUOTE)
        return True

    @cython.cfunc
    def plain_list(self, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
        """Print a Feature as a list, unless the list would not tell its kind or its values."""
        kind: cython.int = self.data[at] >> 3
        mark: cython.Py_ssize_t = self.output.at
        start: cython.Py_ssize_t
        bits: cython.ulonglong
        at, end = read_span(self.data, at + 1, end)
        fits: cython.bint = at < end
        packed: cython.bint = fits and kind != BYTES_LIST and self.data[at] & 7 == DELIMITED
        if packed:
            at = read_span(self.data, at + 1, end)[0]
        self.output.byte(ord("["))
        while fits and at < end:
            at += not packed
            if kind == BYTES_LIST:
                start, at = read_span(self.data, at, end)
                fits = self.text(start, at)
            elif kind == FLOAT_LIST:
                fits = load32(self.data, at) & EXPONENT_BITS != EXPONENT_BITS
                at = self.real(at, True)
            else:
                at, bits = read_varint(self.data, at, end)
                print_signed(self.output, bits)
            self.output.byte(COMMA if at < end else ord("]"))
        if not fits:
            self.output.at = mark
        return fits
