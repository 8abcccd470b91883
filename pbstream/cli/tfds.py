"""What a TFDS folder adds to `schema`, `stats` and `head`: shapes, types and class names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pbstream.cli.terminal import escaped, note
from pbstream.core.errors import Error
from pbstream.reading.tfds_folder import TfdsFolder
from pbstream.storage.inputs import Input

Facts = dict[str, Any]

SHOWN_CLASSES = 10


def tfds_facts(inputs: Sequence[Input]) -> Facts | None:
    """The description of the TFDS folder that holds all the inputs, if one does."""
    folders = {input.stated and input.stated.folder for input in inputs}
    if len(folders) != 1 or (folder := folders.pop()) is None or not inputs[0].filesystem:
        return None
    from pbstream.tfds.info import Info

    try:
        info = Info.of(TfdsFolder.at(inputs[0].filesystem, folder))
    except Error as error:  # the records can be shown without it
        note(str(error))
        return None
    keys = "name", "kind", "dtype", "shape", "num_classes", "class_names"
    features = [{key: getattr(each, key) for key in keys} for each in info.features.values()]
    return {"name": info.name, "version": info.version, "splits": info.splits, "features": features}


def say_feature(feature: Facts) -> list[str]:
    """A feature's kind, type, shape and classes, as text."""
    shape = ", ".join("?" if size is None else str(size) for size in feature["shape"])
    names, count = feature["class_names"], len(feature["class_names"]) or feature["num_classes"]
    listed = ", ".join(names[:SHOWN_CLASSES]) + ", …" * (len(names) > SHOWN_CLASSES)
    classes = f"{count:,}: {listed}" if names else f"{count:,}" if count else ""
    return [feature["kind"].replace("_", " "), feature["dtype"], f"({shape})", classes]


def class_names(facts: Facts | None) -> dict[str, list[str]]:
    labels = (each for each in (facts or {}).get("features", ()) if each["kind"] == "class_label")
    return {each["name"]: each["class_names"] for each in labels if each["class_names"]}


def labelled(number: Any, names: Sequence[str]) -> str:
    """A class's number with its name, safe to print."""
    is_named = isinstance(number, int) and 0 <= number < len(names)
    return escaped(f"{number} {names[number]}" if is_named else str(number))


def with_class_names(statistics: Facts, facts: Facts | None) -> Facts:
    """One feature's statistics, with the names of its most common classes."""
    names = class_names(facts).get(statistics["name"])
    if not names or "most_common" not in statistics:
        return statistics
    common = [{**e, "value": labelled(e["value"], names)} for e in statistics["most_common"]]
    return {**statistics, "most_common": common}
