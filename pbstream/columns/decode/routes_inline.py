"""The codes that `routing` and `example_kernel` share."""

from typing import Final

# A name is in one of two spaces.
CONTEXT: Final = 0
SEQUENCE: Final = 1

# What `fill` does with a cell.
UNPLANNED: Final = 0
PASS_OVER: Final = 1
REFUSE: Final = 2
OPEN_STEPS: Final = 3
COPY_INTS: Final = 4
COPY_FLOATS: Final = 5
COPY_BYTES: Final = 6
COPY_TEXT: Final = 7
INTS_TO_FLOATS: Final = 8
INTS_TO_DOUBLES: Final = 9
FLOATS_TO_DOUBLES: Final = 10
FLOATS_TO_INTS: Final = 11

FLOAT_DIGITS: Final = 24
DOUBLE_DIGITS: Final = 53
