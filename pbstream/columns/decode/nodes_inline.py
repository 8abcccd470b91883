"""The table through which `message_plan` tells `message_kernel` what to do."""

import cython

# What a node does with its field. Those up to AS_FIXED64 can be packed.
AS_INT64 = cython.declare(cython.const[cython.int], 0)
AS_INT32 = cython.declare(cython.const[cython.int], 1)
AS_SINT64 = cython.declare(cython.const[cython.int], 2)
AS_SINT32 = cython.declare(cython.const[cython.int], 3)
AS_BOOL = cython.declare(cython.const[cython.int], 4)
AS_ENUM_NUMBER = cython.declare(cython.const[cython.int], 5)
AS_ENUM_NAME = cython.declare(cython.const[cython.int], 6)
AS_FIXED32 = cython.declare(cython.const[cython.int], 7)
AS_FIXED64 = cython.declare(cython.const[cython.int], 8)
AS_BYTES = cython.declare(cython.const[cython.int], 9)
AS_TEXT = cython.declare(cython.const[cython.int], 10)
AS_TEXT_BYTES = cython.declare(cython.const[cython.int], 11)  # the runtime judges bad UTF-8
AS_TIMESTAMP = cython.declare(cython.const[cython.int], 12)
AS_DURATION = cython.declare(cython.const[cython.int], 13)
AS_STRUCT = cython.declare(cython.const[cython.int], 14)
AS_MAP_ENTRY = cython.declare(cython.const[cython.int], 15)
AS_FLAG = cython.declare(cython.const[cython.int], 16)  # a message with no fields
AS_SERIALIZED = cython.declare(cython.const[cython.int], 17)
AS_RIVAL = cython.declare(cython.const[cython.int], 18)  # not asked for, but it can cancel a oneof

# A node: one field at one place in the schema. The first stands for the record.
N_ACTION = cython.declare(cython.const[cython.int], 0)
N_ARRAY = cython.declare(cython.const[cython.int], 1)
N_LIST = cython.declare(cython.const[cython.int], 2)  # the list around that array, or 0
N_GUARD = cython.declare(cython.const[cython.int], 3)  # itself, or the first node of its oneof
N_STAMP = cython.declare(cython.const[cython.int], 4)  # the message in which it was last met
N_BIT = cython.declare(cython.const[cython.int], 5)  # its bit in the parent's N_NEEDS
N_MAP = cython.declare(cython.const[cython.int], 6)  # of a map's key: the map's node
N_LOOKUP = cython.declare(cython.const[cython.int], 7)  # a message's tags, or an enum's numbers
N_MASK = cython.declare(cython.const[cython.int], 8)
N_NEEDS = cython.declare(cython.const[cython.int], 9)
N_DEFAULTS = cython.declare(
    cython.const[cython.int], 10
)  # the first enum that has a name if absent
N_NEXT_DEFAULT = cython.declare(cython.const[cython.int], 11)
N_CLOSED = cython.declare(cython.const[cython.int], 12)
N_TICK = cython.declare(cython.const[cython.int], 13)  # nanoseconds in the unit of a time
N_MAX_SECONDS = cython.declare(cython.const[cython.int], 14)
N_SHORT_TAGS = cython.declare(cython.const[cython.int], 15)  # a message's nodes by tags of one byte
N_ROW = cython.declare(cython.const[cython.int], 16)
