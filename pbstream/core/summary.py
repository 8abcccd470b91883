"""What a finished job or write did."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Summary:
    """Counts of records, and the files written.

    Unless a `map` returns several messages for one, `read == written + dropped + failed`.

    Attributes:
        read: Records taken in. A damaged stretch counts as one.
        written: Records in the output.
        dropped: Records that `where` or the user's function left out.
        failed: Records and damaged stretches skipped under `on_error`.
        paths: The output's files, in order.
        unknown: Those of `dropped` for which `where` was neither true nor false.
        reused: Parts that `resume` took over from an earlier run.
    """

    read: int = 0
    written: int = 0
    dropped: int = 0
    failed: int = 0
    paths: list[str] = field(default_factory=list)
    unknown: int = 0
    reused: int = 0
