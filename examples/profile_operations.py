"""Print a trace's slowest operations and stat names: `python profile_operations.py X.xplane.pb`."""

import sys
from collections import Counter

import pbstream
from pbstream.protos import XLine, XPlane, XSpace

SHOWN = 5
PICOSECONDS_PER_MICROSECOND = 1e6


def time_by_operation(plane: XPlane, line: XLine) -> Counter[str]:
    """Picoseconds by name. Lines are kept apart, since several can show the same work."""
    totals: Counter[str] = Counter()
    for event in line.events:
        metadata = plane.event_metadata[event.metadata_id]
        totals[metadata.display_name or metadata.name] += event.duration_ps
    return totals


def main(path: str) -> None:
    # A trace is one bare message, with no length before it.
    for space in pbstream.read(path, XSpace, framing="single"):
        for plane in space.planes:
            print(plane.name)
            print("  stats:", ", ".join(sorted(s.name for s in plane.stat_metadata.values())))
            for line in plane.lines:
                print(f"  {line.display_name or line.name or line.id}")
                for name, total in time_by_operation(plane, line).most_common(SHOWN):
                    print(f"    {total / PICOSECONDS_PER_MICROSECOND:14.3f} us  {name}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
