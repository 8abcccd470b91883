"""What the steps of `Convert` have in common."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import apache_beam as beam

from pbstream.core.errors import Error, RecordError
from pbstream.jobs.plan import JobPlan, Learnt
from pbstream.local.processes import worker_note


class Setting(NamedTuple):
    """The packed plan and `on_error`, the display data, and how many workers to plan for."""

    plan: bytes
    on_error: bytes
    shown: dict[str, Any]
    workers: int


class JobStep(beam.DoFn):  # type: ignore[misc]
    """A refusal would only be repeated by a retry, so it is passed on, as `Learnt` is."""

    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self._setting = setting
        self._known: JobPlan | None = None

    def process(self, item: Any) -> Any:
        try:
            return [item] if isinstance(item, Error | Learnt) else list(self.step(item))
        except Error as error:
            return [with_traceback(error)]

    def step(self, item: Any) -> Iterator[Any]:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        """Beam looks at every attribute before it sends a step, and so has unpacked the plan."""
        return {key: value for key, value in vars(self).items() if key != "_plan"}

    @cached_property
    def _plan(self) -> JobPlan:
        return JobPlan.unpack(self._setting.plan)

    def _knowing(self, learnt: Learnt) -> JobPlan:
        """The same for each element, so that the user's function is set up once."""
        if not self._known or self._known.learnt != learnt:
            self._known = self._plan.knowing(learnt)
        return self._known


def with_traceback(error: Error) -> Error:
    """A cause does not survive pickling, and with it would go the line in the user's function."""
    if isinstance(error, RecordError) and error.__cause__:
        error.add_note(worker_note(error.__cause__))
        error.__cause__ = None
    return error
