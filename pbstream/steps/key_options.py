"""`unique_by`, `sort_by` and `partition_by`, checked."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from pbstream.core.checks import names_in
from pbstream.core.errors import Error, option
from pbstream.storage.templates import Template


class KeyOptions(NamedTuple):
    """The expressions of each option.

    Attributes:
        whole_message: Whether `unique_by` compares the messages themselves.
        partition_by: One expression for each name in `template`, in their order.
    """

    unique_by: tuple[str, ...] = ()
    whole_message: bool = False
    sort_by: tuple[str, ...] = ()
    partition_by: tuple[str, ...] = ()
    template: Template | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], template: Template | None) -> KeyOptions | None:
        """None if the options ask for no key."""
        unique_by = options.get("unique_by")
        keys = cls(
            () if isinstance(unique_by, bool) else _expressions("unique_by", unique_by),
            unique_by is True,
            _expressions("sort_by", options.get("sort_by")),
            _partition_keys(options.get("partition_by"), template),
            template,
        )
        return keys if any(keys) else None

    @property
    def is_unique(self) -> bool:
        return self.whole_message or bool(self.unique_by)

    def folder_columns(self, rename: Mapping[str, str] | None) -> dict[str, bool]:
        """For `WriteOptions`: the key of each `key=value` folder, and whether it is that column."""
        if not (template := self.template):
            return {}
        by_name = dict(zip(template.names, self.partition_by, strict=True))
        renamed = {*rename, *rename.values()} if isinstance(rename, Mapping) else set()
        return {
            key: by_name[name].strip() == key and key not in renamed
            for key, name in template.keyed_folders.items()
        }


def _expressions(name: str, given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    if callable(given) or isinstance(given, Mapping | set) or not (keys := names_in(name, given)):
        raise Error(
            f'{option(name)} takes a key such as "id", or a list of them, not {given!r:.80}'
        )
    return tuple(keys)


def _partition_keys(given: Any, template: Template | None) -> tuple[str, ...]:
    if not isinstance(given, Mapping):
        given = {field: field for field in _expressions("partition_by", given)}
    names = template.names if template else []
    for name, key in given.items():
        if not (isinstance(name, str) and name.isidentifier() and isinstance(key, str)):
            raise Error(
                f"{option('partition_by')} needs a plain name for each key, as in "
                f'{{"day": "date(ts)"}}, and {name!r:.80} with {key!r:.80} is not that'
            )
        if name not in names:
            raise Error(
                f"{option('partition_by')} needs {{{name}}} in the target, as in "
                f"out/{name}={{{name}}}/part@*.tfrecord"
            )
    if template and (unfilled := [name for name in names if name not in given]):
        raise Error(
            f"{template.folder}{template.pattern}: nothing fills {{{unfilled[0]}}} in this target: "
            f"name it in {option('partition_by')}"
        )
    return tuple(given[name] for name in names)
