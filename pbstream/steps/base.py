"""What a step is."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pbstream.core.block import Block
from pbstream.core.errors import Report
from pbstream.formats.needs import Needs
from pbstream.framing.frames import UNLIMITED

if TYPE_CHECKING:
    from google.protobuf.message import Message


@dataclass
class Findings:
    """What steps learn of the records, beside their output. It pickles, and adds up.

    Attributes:
        read: Records taken in. A damaged stretch counts as one.
        unknown: Records dropped because `where` was neither true nor false.
        extra: Results beyond the first that a function returned for a record.
        seen: For each option that names features, those that occurred.
        types: The classes of the output's records, where they are known.
    """

    read: int = 0
    unknown: int = 0
    extra: int = 0
    seen: dict[str, set[str]] = field(default_factory=dict)
    types: list[type[Message]] = field(default_factory=list)

    def saw(self, option: str, names: Iterable[str]) -> None:
        self.seen.setdefault(option, set()).update(names)

    def add(self, other: Findings) -> None:
        self.read += other.read
        self.unknown += other.unknown
        self.extra += other.extra
        for option, names in other.seen.items():
            self.saw(option, names)
        self.types += [cls for cls in other.types if cls not in self.types]

    def dropped(self, kept: int, failed: int) -> int:
        """How many records were left out on purpose, if so many came out and so many failed."""
        return max(0, self.read - failed - kept + self.extra)


class Step:
    """One thing that is done to each block. Threads may share it, unless it `runs_per_record`.

    Attributes:
        runs_per_record: Whether it holds the GIL, so that only processes can share the work.
        uses_all: Whether it may use any part of a record. If not, `needs` adds what it names.
        functions: The user's own code that it calls.
        names_features: Whether `check` can refuse anything.
        full_batch: How many records a job should gather for it, and in how many bytes at most.
    """

    runs_per_record = False
    uses_all = True
    functions: tuple[object, ...] = ()
    names_features = False
    full_batch: tuple[int, int] | None = None

    @property
    def max_rows(self) -> int:
        """The most records that it should be given at a time."""
        return UNLIMITED

    def needs(self, later: Needs) -> Needs:
        """What it and the steps after it use of a record, if those use `later`."""
        return Needs() if self.uses_all else later

    def wants_apart(self, block: Block) -> bool:
        """Whether this small block must not be joined with those of other files."""
        return False

    def begin_task(self) -> None:
        """Forget what earlier tasks showed, as that depends on how tasks fall to workers."""

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterable[Block]:
        """What the records become, in order and with their origins where they still have any.

        By default they stay as they are, and their names are noted.
        """
        self.notice(block, findings)
        yield block

    def records_of(self, result: object) -> Iterable[Block]:
        """What the `finish()` of one of its `functions` has returned, as records."""
        raise NotImplementedError

    def notice(self, block: Block, findings: Findings) -> None:
        """Note the named features of records that an earlier step may drop. It is called often."""

    def search(self, block: Block, findings: Findings) -> None:
        """Note the named features of records that no step is given."""
        self.notice(block, findings)

    def check(self, findings: Findings) -> None:
        """Raise if an option names a feature that none of the records had."""


class Edit(Step):
    """Applies a function to each block. That needs no feature which later steps do not."""

    uses_all = False

    def __init__(self, function: Callable[[Block, Report], Iterable[Block]]) -> None:
        self._function = function

    def apply(self, block: Block, report: Report, findings: Findings) -> Iterable[Block]:
        return self._function(block, report)
