"""A scan cut into tasks, for engines whose workers are on other machines."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from pbstream.core.errors import Error, option
from pbstream.formats.base import Split

if TYPE_CHECKING:
    import pyarrow as pa

    from pbstream.reading.scan import Scan

# Opening a file counts as reading this much, so that no task gets very many small ones.
OPENING_COST = 64 << 10


class ScanTask(NamedTuple):
    """Some neighbouring splits of a scan. It pickles, and holds none of the scan's other files."""

    scan: Scan
    splits: list[Split]

    @property
    def size(self) -> int:
        """In stored bytes."""
        return sum(split.size for split in self.splits)

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(split.input.name for split in self.splits))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows, all with the schema of the whole scan."""
        return self.scan.batches(self.splits)


def tasks_of(scan: Scan, size: int) -> list[ScanTask]:
    for name in ("follow", "shuffle", "max_errors", "progress"):
        if (value := scan.options.get(name)) is not None and value is not False:
            raise Error(
                f"{option(name)} needs one reader for all the records, not an engine's tasks"
            )
    if pipe := next((input for input in scan.inputs if not input.shared), None):
        raise Error(f"{pipe.name} cannot be opened by other processes: workers need files")
    # An engine runs a task on each core.
    bare = scan.settled(threads=scan.policy.threads or 1)
    bare.inputs = []
    tasks: list[ScanTask] = []
    room = 0
    for split in scan.splits(size):
        cost = split.size + OPENING_COST
        if cost > room:
            tasks.append(ScanTask(bare, []))
            room = size
        tasks[-1].splits.append(split)
        room -= cost
    return tasks
