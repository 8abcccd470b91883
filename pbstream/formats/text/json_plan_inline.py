# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""The JSON kernel's plan: a `Shape` for each message type, a `Slot` for each field."""

import json
from typing import Any

import cython

from pbstream.messages import descriptors

# How a message looks in JSON.
OBJECT = cython.declare(cython.const[cython.int], 0)  # its fields, by name
SOLE = cython.declare(cython.const[cython.int], 1)  # its only field's value
VALUE = cython.declare(cython.const[cython.int], 2)  # google.protobuf.Value: any JSON at all
FEATURE = cython.declare(cython.const[cython.int], 3)  # a plain list, if that loses nothing
SPECIAL = cython.declare(cython.const[cython.int], 4)  # whatever its `special` says

# How a value is converted.
SIGNED = cython.declare(cython.const[cython.int], 0)
UNSIGNED = cython.declare(cython.const[cython.int], 1)
ZIGZAG = cython.declare(cython.const[cython.int], 2)
REAL = cython.declare(cython.const[cython.int], 3)
BOOL = cython.declare(cython.const[cython.int], 4)
ENUM = cython.declare(cython.const[cython.int], 5)
STRING = cython.declare(cython.const[cython.int], 6)
BYTES = cython.declare(cython.const[cython.int], 7)
MESSAGE = cython.declare(cython.const[cython.int], 8)

FORMS = {"object": OBJECT, "sole": SOLE, "value": VALUE, "feature": FEATURE, "special": SPECIAL}
NULLABLE = ("google.protobuf.Value", "google.protobuf.NullValue")
KINDS = {
    **dict.fromkeys(["int32", "int64", "sfixed32", "sfixed64"], SIGNED),
    **dict.fromkeys(["uint32", "uint64", "fixed32", "fixed64"], UNSIGNED),
    **dict.fromkeys(["sint32", "sint64"], ZIGZAG),
    **dict.fromkeys(["float", "double"], REAL),
    **dict.fromkeys(["message", "group"], MESSAGE),
    "bool": BOOL,
    "enum": ENUM,
    "string": STRING,
    "bytes": BYTES,
}


@cython.final
@cython.cclass
class Shape:
    """A message type. `empty` is the JSON for a message with no fields set."""

    name: str
    form: cython.int
    empty: bytes
    special: object
    by_number: dict[int, object]
    by_name: dict[str, object]

    def __init__(self, name: str, form: str, empty: bytes = b"{}", special: Any = None) -> None:
        self.name = name
        self.form = FORMS[form]
        self.empty = empty
        self.special = special
        self.by_number = {}
        self.by_name = {}

    def add(self, field: Any, child: Any, *, snake_case: bool) -> None:
        """Add a field. The name that it is written with wins over another field's other name."""
        names = [field.name, field.json_name] if snake_case else [field.json_name, field.name]
        if field.is_extension:
            names = [f"[{field.full_name}]"]
        self.by_number[field.number] = self.by_name[names[0]] = slot = Slot(field, names[0], child)
        for name in names:
            self.by_name.setdefault(name, slot)


@cython.final
@cython.cclass
class Slot:
    """A field. `label` is its quoted JSON name and a colon; `child` is a map's entry."""

    number: cython.ulonglong
    wire_type: cython.int
    kind: cython.int
    wide: cython.bint
    repeated: cython.bint
    is_map: cython.bint
    takes_null: cython.bint
    closed: cython.bint
    name: str
    type_name: str
    label: bytes
    lowest: object
    highest: object
    oneof: object
    child: Shape
    enum_labels: dict[int, bytes]
    enum_numbers: dict[str, int]

    def __init__(self, field: Any, written_as: str, child: Any) -> None:
        enum, held = field.enum_type, field.message_type or field.enum_type
        self.number, self.name, self.child = field.number, field.name, child
        self.wire_type = descriptors.wire_type(field)
        self.repeated = descriptors.is_repeated(field)
        self.is_map = descriptors.is_map(field)
        self.takes_null = held is not None and held.full_name in NULLABLE
        self.closed = enum is not None and enum.is_closed
        self.type_name = descriptors.type_name(field)
        self.label = json.dumps(written_as).encode() + b":"
        self.oneof = field.containing_oneof and field.containing_oneof.name
        self.enum_numbers, self.enum_labels = {}, {}
        for value in enum.values if enum else ():  # of aliases, the first names the number
            self.enum_numbers[value.name] = value.number
            label = b"null" if self.takes_null else json.dumps(value.name).encode()
            self.enum_labels.setdefault(value.number % 2**32, label)
        self.kind = KINDS[self.type_name]
        self.wide = self.type_name.endswith("64")
        count = 2**64 if self.wide else 2**32
        self.lowest = 0 if self.kind == UNSIGNED else -count // 2
        self.highest = self.lowest + count - 1
