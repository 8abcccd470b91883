# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Dictionaries of Python values to the bytes of Examples and SequenceExamples.

Numbers, text, bytes and lists of them are written directly. Anything else goes to `flatten`,
which returns a list of such values, and the kind that it has even if it is empty.
"""

from collections.abc import Callable, Mapping
from struct import pack, unpack
from typing import Any

import cython

from pbstream.messages.feature_inline import (
    BYTES_LIST,
    FLOAT_LIST,
    FOREIGN,
    INT64_LIST,
    KINDLESS,
    kind_of,
    put_values,
    utf8,
)
from pbstream.messages.misfit import MisfitError, shown
from pbstream.messages.output_inline import Output

Flatten = Callable[[Any], tuple[list[Any], int]]
FLOAT32_END = cython.declare(cython.double, 2.0**128 - 2.0**103)  # from here it would be infinite


@cython.cfunc
def classify(value: Any, flatten: Any) -> tuple:  # type: ignore[type-arg]
    values = value if type(value) is list else [] if value is None else [value]
    kind: cython.int = kind_of(values)
    if kind == FOREIGN:
        values, kind = flatten(value)
        kind = kind or kind_of(values)
    if kind == FLOAT_LIST:
        refuse_rounding(values)
    return values, kind


@cython.cfunc
def refuse_rounding(values: list) -> cython.void:  # type: ignore[type-arg]
    """From 2**24 up, float32 cannot even hold every whole number."""
    number: cython.double
    for value in values:
        if isinstance(value, float):
            number = value
            if 2.0**24 < abs(number) < FLOAT32_END and unpack("f", pack("f", number))[0] != number:
                raise MisfitError(
                    f"float32 would change {shown(number)}; pass an int, or numpy.float32(value) "
                    "to round it"
                )


@cython.cfunc
def put_steps(output: Output, steps: Any, flatten: Any) -> cython.void:
    """All steps get one kind, as TensorFlow demands."""
    if steps is None:
        return
    if isinstance(steps, (str, bytes, Mapping)) or not hasattr(steps, "__iter__"):
        raise MisfitError(f"takes a list with an entry for each step, not {shown(steps)}")
    classified = [None if step is None else classify(step, flatten) for step in steps]
    kinds = {step[1] for step in classified if step is not None} - {KINDLESS}
    if BYTES_LIST in kinds and len(kinds) > 1:
        raise MisfitError("mixes steps of numbers with steps of text or bytes")
    kind = FLOAT_LIST if kinds == {FLOAT_LIST, INT64_LIST} else max(kinds, default=KINDLESS)
    for step in classified:
        start: cython.Py_ssize_t = output.begin(1)
        if step is not None:
            put_values(output, step[0], kind)
        output.finish(start)


def encode(values: Any, flatten: Flatten, stepwise: cython.bint = False) -> bytes:
    """A record that has these features, or, if `stepwise`, these feature lists."""
    output: Output = Output()
    start: cython.Py_ssize_t = output.begin(2 if stepwise else 1)
    for name, value in values.items():
        try:
            if not isinstance(name, str):
                raise MisfitError(f"the name {shown(name)} is not a str")
            entry: cython.Py_ssize_t = output.begin(1)
            output.delimited(1, utf8(name))
            feature: cython.Py_ssize_t = output.begin(2)
            if stepwise:
                put_steps(output, value, flatten)
            else:
                items, kind = classify(value, flatten)
                put_values(output, items, kind)
        except MisfitError as misfit:
            raise misfit.within(f"feature {shown(name)}") from None
        output.finish(feature)
        output.finish(entry)
    output.finish(start)
    return output.contents()
