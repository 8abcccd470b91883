"""The table through which `layout` tells `arrays_inline` what to write."""

from typing import Final

# How an array is laid out. A fixed-size list is like a struct: it has only a validity bitmap.
NULLS: Final = 0
STRUCT: Final = 1
BITS: Final = 2
WORDS32: Final = 3
WORDS64: Final = 4
LIST: Final = 5
BINARY: Final = 6

# A row of the table. The first row stands for the batch.
A_LAYOUT: Final = 0
A_PARENT: Final = 1  # how far back; 0 means the batch
A_WIDTH: Final = 2  # items for each of a STRUCT parent's
A_NULLABLE: Final = 3
A_PRESENT: Final = 4  # how many values will be put
A_SIZE: Final = 5  # a LIST's items, or a BINARY's bytes
A_LENGTH: Final = 6
A_VALIDITY: Final = 7  # in bytes; 0 if there is no bitmap
A_VALUES: Final = 8  # or offsets; in units of one item
A_BYTES: Final = 9
A_NEXT: Final = 10  # the first offset not yet written
A_TOTAL: Final = 11  # the offset that comes next
A_ROW: Final = 12
