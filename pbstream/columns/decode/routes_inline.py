"""The codes that `features` and `example_kernel` share."""

import cython

# A name is in one of two spaces.
CONTEXT = cython.declare(cython.const[cython.int], 0)
SEQUENCE = cython.declare(cython.const[cython.int], 1)

# What `fill` does with a cell.
UNPLANNED = cython.declare(cython.const[cython.int], 0)
PASS_OVER = cython.declare(cython.const[cython.int], 1)
REFUSE = cython.declare(cython.const[cython.int], 2)
OPEN_STEPS = cython.declare(cython.const[cython.int], 3)
COPY_INTS = cython.declare(cython.const[cython.int], 4)
COPY_FLOATS = cython.declare(cython.const[cython.int], 5)
COPY_BYTES = cython.declare(cython.const[cython.int], 6)
COPY_TEXT = cython.declare(cython.const[cython.int], 7)
INTS_TO_FLOATS = cython.declare(cython.const[cython.int], 8)
INTS_TO_DOUBLES = cython.declare(cython.const[cython.int], 9)
FLOATS_TO_DOUBLES = cython.declare(cython.const[cython.int], 10)
FLOATS_TO_INTS = cython.declare(cython.const[cython.int], 11)

FLOAT_DIGITS = cython.declare(cython.const[cython.int], 24)
DOUBLE_DIGITS = cython.declare(cython.const[cython.int], 53)
