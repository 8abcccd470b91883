# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""The JSON kernel's plan: a `Shape` for each message type, a `Slot` for each field."""

from typing import Any

import cython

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

    def add(self, slot: Any, number: int, names: list[str]) -> None:
        """Add a field. Its first name wins over another field's second."""
        self.by_number[number] = slot
        self.by_name[names[0]] = slot
        for name in names[1:]:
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

    def __init__(self, **facts: Any) -> None:
        self.number = facts["number"]
        self.wire_type = facts["wire_type"]
        self.repeated = facts["repeated"]
        self.is_map = facts["is_map"]
        self.takes_null = facts["takes_null"]
        self.closed = facts["closed"]
        self.name = facts["name"]
        self.type_name = facts["type_name"]
        self.label = facts["label"]
        self.oneof = facts["oneof"]
        self.child = facts["child"]
        self.enum_labels = facts["enum_labels"]
        self.enum_numbers = facts["enum_numbers"]
        self.kind = KINDS[self.type_name]
        self.wide = self.type_name.endswith("64")
        count = 2**64 if self.wide else 2**32
        self.lowest = 0 if self.kind == UNSIGNED else -count // 2
        self.highest = self.lowest + count - 1
