"""The table through which `message_plan` tells `message_kernel` what to do."""

from typing import Final

# What a node does with its field. Those up to AS_FIXED64 can be packed.
AS_INT64: Final = 0
AS_INT32: Final = 1
AS_SINT64: Final = 2
AS_SINT32: Final = 3
AS_BOOL: Final = 4
AS_ENUM_NUMBER: Final = 5
AS_ENUM_NAME: Final = 6
AS_FIXED32: Final = 7
AS_FIXED64: Final = 8
AS_BYTES: Final = 9
AS_TEXT: Final = 10
AS_TEXT_BYTES: Final = 11  # a string field in a binary column; the runtime judges bad UTF-8
AS_TIMESTAMP: Final = 12
AS_DURATION: Final = 13
AS_STRUCT: Final = 14
AS_MAP_ENTRY: Final = 15
AS_FLAG: Final = 16  # a message with no fields
AS_SERIALIZED: Final = 17
AS_RIVAL: Final = 18  # a oneof member with no column, which can replace one that has a column

# A node: one field at one place in the schema. The first stands for the record.
N_ACTION: Final = 0
N_ARRAY: Final = 1
N_LIST: Final = 2  # the list around that array, or 0
N_GUARD: Final = 3  # itself, or the first node of its oneof
N_STAMP: Final = 4  # the message in which it was last met
N_BIT: Final = 5  # its bit in the parent's N_NEEDS
N_MAP: Final = 6  # of a map's key: the map's node
N_LOOKUP: Final = 7  # a message's tags, or an enum's numbers
N_MASK: Final = 8
N_NEEDS: Final = 9
N_DEFAULTS: Final = 10  # the first enum that has a name if absent
N_NEXT_DEFAULT: Final = 11
N_CLOSED: Final = 12
N_TICK: Final = 13  # nanoseconds in the unit of a time
N_MAX_SECONDS: Final = 14
N_SHORT_TAGS: Final = 15  # a message's nodes by tags of one byte
N_CUTS: Final = 16  # whether a time loses what is under a tick
N_ROW: Final = 17
