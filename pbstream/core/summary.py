"""What a finished job or write did."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Summary:
    """Counts of records, and the files written.

    Unless a `map` returns several messages for one,
    `read == written + dropped + failed + duplicates`.

    Attributes:
        read: Records taken in. A damaged stretch counts as one.
        written: Records in the output.
        dropped: Records that `where`, `sample` or the user's function left out, or that were
            sorted or shuffled and then lay past `limit`.
        failed: Records and damaged stretches skipped under `on_error`.
        paths: The output's files, in order.
        unknown: Those of `dropped` for which `where` was neither true nor false.
        reused: Parts that `resume` took over from an earlier run.
        duplicates: Records that `unique_by` left out.
        unknown_keys: Records that `unique_by` kept because their keys were unknown.
        partitions: The records in each partition, by its values as they stand in its path, joined
            by slashes.
    """

    read: int = 0
    written: int = 0
    dropped: int = 0
    failed: int = 0
    paths: list[str] = field(default_factory=list)
    unknown: int = 0
    reused: int = 0
    duplicates: int = 0
    unknown_keys: int = 0
    partitions: dict[str, int] = field(default_factory=dict)

    @property
    def counts(self) -> dict[str, int]:
        """The attributes that are numbers."""
        return {name: value for name, value in vars(self).items() if isinstance(value, int)}
