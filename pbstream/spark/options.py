"""Spark hands over every option as text."""

import inspect
import json
from ast import literal_eval
from collections.abc import Callable, Mapping
from typing import Any

import pbstream

_TEXTS = {"type", "where", "schema", "framing", "compression", "timestamps", "on_error", "path"}
_LISTS = {"columns", "select", "drop", "proto", "include"}
_OWN = {"paths", "split_size"}
_FLAGS = {"true": True, "false": False}


def arguments(texts: Mapping[str, str], taker: Callable[..., Any]) -> tuple[Any, Any, Any]:
    """The path or paths, the message class if one is named, and the keywords for `taker`."""
    known = _LISTS.union(_OWN, inspect.signature(taker).parameters) - _TEXTS
    options = {name: _value(name, text) if name in known else text for name, text in texts.items()}
    if not (path := options.pop("paths", None) or options.pop("path", None)):
        raise pbstream.Error("give load or save a path")
    if "type" not in options:
        if "proto" in options or taker is pbstream.Sink:
            raise pbstream.Error('name the message type, as in .option("type", "Example")')
        return path, None, options
    name, proto, include = (
        options.pop("type"),
        options.pop("proto", None),
        options.pop("include", ()),
    )
    return path, pbstream.message_type(name, proto, include=include), options


def _value(name: str, text: str) -> Any:
    if name == "paths":
        return json.loads(text)
    if name in _LISTS and not text.startswith("["):
        return [item.strip() for item in text.split(",")]
    if text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    if name == "max_bytes" and not text.isdigit():
        return text
    try:
        return literal_eval(text)
    except (ValueError, SyntaxError):  # the text is not quoted, as it may hold credentials
        raise pbstream.Error(f"the option {name!r} takes a Python literal, true or false") from None
