"""What `features.json` says. A class's name in it is only ever compared, and never imported."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

Shape: TypeAlias = tuple[int | None, ...]

UNKNOWN, EMPTY = "unknown", "empty_dict"
STRING = "string"
NUMBERS = frozenset(
    ["bool", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)
ENCODINGS = ("none", "bytes", "zlib")
# The older form of the file names a class, where the newer has one of these keys.
_KEYS = {
    "Audio": "audio",
    "BBoxFeature": "boundingBox",
    "ClassLabel": "classLabel",
    "Dataset": "sequence",
    "FeaturesDict": "featuresDict",
    "Image": "image",
    "LabeledImage": "image",
    "Scalar": "tensor",
    "Sequence": "sequence",
    "Tensor": "tensor",
    "Text": "text",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
    "Video": "video",
}


@dataclass(frozen=True)
class Feature:
    """One array of an example.

    Attributes:
        path: Its keys in the nested dicts.
        kind: tensor, text, image, audio, class_label, bounding_box, empty_dict or unknown.
        dtype: NumPy's name for its type, or "string". If the kind is unknown, the class's name.
        item_shape: Its shape in one step of a sequence. None is a size that varies.
        lengths: The lengths of the sequences that hold it, outermost first.
        sequence: The path of the outermost of those sequences.
        class_names: What its numbers stand for, if the folder says.
    """

    path: tuple[str, ...]
    kind: str = "tensor"
    dtype: str = STRING
    item_shape: Shape = ()
    lengths: Shape = ()
    sequence: tuple[str, ...] | None = None
    encoding: str = "none"
    optional: bool = False
    num_classes: int | None = None
    class_names: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """As in the stored Example, and in `select`."""
        return "/".join(self.path)

    @property
    def shape(self) -> Shape:
        return self.lengths + self.item_shape


def features_in(node: Any, above: Feature) -> Iterator[Feature]:
    """The arrays that a node describes. `above` has its path, and the sequences that hold it."""
    name, key, body = _parts(node)
    if key == "featuresDict" and above.path and not body.get("features"):
        yield Feature(above.path, EMPTY, "object")
    elif key == "featuresDict":
        for child, inner in body.get("features", {}).items():
            yield from features_in(inner, _below(above, child))
    elif key == "sequence":
        yield from features_in(body["feature"], _repeated(above, body.get("length", 0)))
    elif key == "translation" and name == "Translation":
        yield from (_text(_below(above, str(language))) for language in body["languages"])
    elif key == "translation":
        for child in "language", "translation":
            yield _text(_below(_repeated(above, None), child))
    elif key == "video":
        frames, *frame = _shape(body) or (None,)
        yield _image(_repeated(above, frames), tuple(frame), body)
    else:
        yield _leaf(above, key, body) or replace(above, kind=UNKNOWN, dtype=name)


def _parts(node: Any) -> tuple[str, str | None, dict[str, Any]]:
    """The class's own name, the kind of node, and its body as the newer form has it."""
    name = str(node.get("pythonClassName") or node.get("type")).rpartition(".")[2]
    if "type" not in node and "jsonFeature" not in node:
        key = next((key for key in _KEYS.values() if key in node), None)
        return name, key, node[key] if key else {}
    body = node["content"] if "type" in node else node["jsonFeature"].get("json", "{}")
    if name not in _KEYS:
        return name, None, {}
    body = json.loads(body) if isinstance(body, str) else body
    if name == "FeaturesDict" and not node.get("proto_cls"):
        body = {"features": body}
    return name, _KEYS[name], body


def _leaf(above: Feature, key: str | None, body: dict[str, Any]) -> Feature | None:
    if key == "text" and not body.get("use_encoder"):
        return _text(above)
    if key == "classLabel":
        return replace(above, kind="class_label", dtype="int64", num_classes=_classes(body))
    if key == "boundingBox":
        return replace(above, kind="bounding_box", dtype="float32", item_shape=(4,))
    if key == "image":
        return _image(above, _shape(body), body)
    if key not in ("tensor", "audio") or body.get("lazyDecode") or body.get("lazy_decode"):
        return None
    dtype, encoding = _dtype(body), str(body.get("encoding") or "none").lower()
    feature = replace(
        above,
        kind=key,
        dtype=dtype,
        item_shape=_shape(body),
        encoding=encoding,
        optional=bool(body.get("optional")),
    )
    is_known = encoding in ENCODINGS if dtype in NUMBERS else (dtype, encoding) == (STRING, "none")
    # Steps of any length, which are stored end to end, cannot be told apart again.
    is_lost = encoding == "none" and feature.item_shape.count(None) == 1
    is_lost &= None in feature.lengths or len(feature.lengths) > 1
    return feature if is_known and not is_lost else None


def _text(above: Feature) -> Feature:
    """The file does not tell which text is optional."""
    return replace(above, kind="text", optional=True)


def _image(above: Feature, shape: Shape, body: dict[str, Any]) -> Feature:
    dtype, shape = _dtype(body, "uint8"), shape or (None, None, 3)
    if len(shape) != 3 or dtype not in ("uint8", "uint16", "float32"):
        return replace(above, kind=UNKNOWN, dtype="Image")
    classes = _classes(body.get("label") or {})
    return replace(above, kind="image", dtype=dtype, item_shape=shape, num_classes=classes)


def _below(above: Feature, name: str) -> Feature:
    return replace(above, path=(*above.path, name))


def _repeated(above: Feature, length: Any) -> Feature:
    sequence = above.path if above.sequence is None else above.sequence
    return replace(above, lengths=(*above.lengths, _size(length)), sequence=sequence)


def _size(stated: Any) -> int | None:
    return None if stated is None or int(stated) < 0 else int(stated)


def _shape(body: dict[str, Any]) -> Shape:
    shape = body.get("shape") or ()
    return tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))


def _dtype(body: dict[str, Any], default: str = "") -> str:
    name = str(body.get("dtype") or default).rstrip("_")
    return STRING if name in ("object", "str", "bytes") else name


def _classes(body: dict[str, Any]) -> int | None:
    return int(body.get("numClasses") or body.get("num_classes") or 0) or None
