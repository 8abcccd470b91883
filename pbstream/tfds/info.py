"""What a folder says of itself."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Self

from pbstream.core.errors import Error, NoMatchError
from pbstream.reading.tfds_folder import MISSHAPEN, TfdsFolder, read_json
from pbstream.storage.filesystem import join
from pbstream.tfds.features import Feature, features_in

FEATURES = "features.json"


@dataclass(frozen=True)
class Info:
    """A dataset's description.

    Attributes:
        splits: The number of examples in each.
        features: By name, with `/` between the keys of nested dicts.
    """

    name: str
    version: str
    description: str = field(repr=False)
    splits: dict[str, int]
    features: dict[str, Feature]
    file_format: str

    @property
    def class_names(self) -> dict[str, list[str]]:
        """The class names of each feature that has some."""
        named = (each for each in self.features.values() if each.class_names)
        return {feature.name: list(feature.class_names) for feature in named}

    @classmethod
    def of(cls, folder: TfdsFolder) -> Self:
        filesystem, path = folder.filesystem, join(folder.path, FEATURES)
        listing = filesystem.list(folder.path)
        if FEATURES not in listing:
            raise NoMatchError(f"{path} is missing: pbstream.read gives the stored Examples")
        try:
            features = list(features_in(read_json(filesystem, listing[FEATURES]), Feature(())))
            if not all(feature.path for feature in features):
                raise ValueError("its outermost feature is no dict")
        except MISSHAPEN as error:
            raise Error(f"{path} is malformed ({error!r:.200})") from None

        def with_names(feature: Feature) -> Feature:
            stem = "-".join(key.replace("/", ".") for key in feature.path)
            if not (entry := listing.get(f"{stem}.labels.txt")):
                return feature
            with filesystem.open_entry(entry) as file:
                lines = file.read().decode(errors="replace").split("\n")
            return replace(feature, class_names=tuple(filter(None, map(str.strip, lines))))

        name, version, description = (
            str(folder.facts.get(key, "")) for key in ("name", "version", "description")
        )
        splits = {split: sum(lengths) for split, lengths in folder.lengths.items()}
        by_name = {feature.name: with_names(feature) for feature in features}
        return cls(name, version, description, splits, by_name, folder.file_format)
