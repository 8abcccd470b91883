"""JSON values as the JSON kernel takes them, their rarer spellings, and words for wrong ones."""

import binascii
import difflib
import json
import math
import re
from array import array
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from pbstream.messages.misfit import MisfitError, shown

_NUMBER = re.compile(r"-?\d{1,400}(\.\d{1,1100})?([eE][-+]?\d{1,3})?", re.ASCII)
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_URL_SAFE = str.maketrans("-_", "+/")


class Constant(float):
    """A bare NaN or Infinity, which is not JSON but is what Python's `json` writes."""


# An object becomes a tuple of pairs: quicker to make than a dict, and it hides no duplicate.
parse = json.JSONDecoder(object_pairs_hook=tuple, parse_constant=Constant).decode


def to_integer(value: object) -> int:
    """A whole number in any of its spellings: `"-5"`, `5.0`, `"5e3"`."""
    if isinstance(value, float) and value.is_integer():
        if abs(value) >= 2**53:
            raise MisfitError(f"{value!r} may have been rounded; write it with digits only")
        return int(value)
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        exact = Decimal(value)
        if exact == int(exact):
            return int(exact)
    raise expected("an integer", value)


def to_float(value: Any) -> float:
    if type(value) in (int, Constant) or value in _NOT_FINITE:
        return float(value)
    if not (isinstance(value, str) and _NUMBER.fullmatch(value)):
        raise expected("a number", value)
    if math.isinf(number := float(value)):
        raise OverflowError
    return number


def to_bytes(value: object) -> bytes:
    """Base64 in either alphabet, padded or not. Any other character is refused, not skipped."""
    if isinstance(value, str):
        text = value.translate(_URL_SAFE) if "-" in value or "_" in value else value
        try:
            return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)
        except ValueError:
            pass
    raise expected("bytes in base64", value)


def to_dicts(value: Any) -> Any:
    """The value as `json.loads` would give it."""
    if isinstance(value, list):
        return list(map(to_dicts, value))
    if not isinstance(value, tuple):
        return value
    members = {}
    for name, item in value:
        if name in members:
            raise duplicate(name)
        members[name] = to_dicts(item)
    return members


def expected(wanted: str, value: object) -> MisfitError:
    if isinstance(value, tuple):
        found = "an object"
    elif isinstance(value, list):
        found = "a list"
        if inner := [item for item in value if item is None or isinstance(item, list | tuple)]:
            found += " that holds " + ("null" if inner[0] is None else "lists or objects")
    else:
        found = json.dumps(value) if value is None or isinstance(value, bool) else shown(value)
    return MisfitError(f"expected {wanted}, found {found}")


def duplicate(name: str) -> MisfitError:
    return MisfitError(f"duplicate key {shown(name)}")


def no_such_field(type_name: str, name: str, names: Iterable[str]) -> MisfitError:
    near = difflib.get_close_matches(name[:100], names, 1)
    hint = f" (did you mean {near[0]!r}?)" if near else ""
    return MisfitError(f"{type_name} has no field {shown(name)}{hint}")


def check_whole(number: float) -> None:
    """Refuse a number from 2**24 up, unless it is how some float32 is printed."""
    [rounded] = array("f", [number])
    printed = (float(f"{rounded:.{digits}g}") for digits in range(1, 18))
    if math.isfinite(rounded) and number not in printed:
        whole = "the whole number " * number.is_integer()
        raise MisfitError(
            f"float32 would change {whole}{number!r}; write it as an integer, "
            'or as {"float_list":{"value":[...]}} to round it'
        )
