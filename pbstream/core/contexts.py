"""The two ways in which our objects serve as context managers."""

from typing import Any, Self


class Closing:
    """Calls `close` at the end of a `with` block."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self: Any, *exception: object) -> None:
        self.close()


class Finishing:
    """Calls `finish` at the end of a `with` block, or `abandon` if that raised."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self: Any, kind: object, *rest: object) -> None:
        self.abandon() if kind else self.finish()
