"""Keep finished parts, so that a stopped job does only the rest."""

from __future__ import annotations

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pbstream
from pbstream.compression.base import Segment
from pbstream.core.block import Block
from pbstream.core.errors import Error, option
from pbstream.jobs import dependencies
from pbstream.jobs.dead_letters import FAULT_ENCODING
from pbstream.jobs.fingerprint import Fingerprint
from pbstream.jobs.planning import Task
from pbstream.jobs.processing import Outcome
from pbstream.messages.portable import TypeRef
from pbstream.reading.scan import Scan
from pbstream.steps.base import Findings
from pbstream.storage.filesystem import split
from pbstream.storage.inputs import Input
from pbstream.storage.output import Output, unique_name
from pbstream.writing.encoding import Encoding
from pbstream.writing.parts import Part
from pbstream.writing.sink import Sink

if TYPE_CHECKING:
    from pbstream.jobs.exchange.runs import Run

COUNTS = ("written", "failed", "end_offset", "end_index", "unknown_keys")
FOUND = ("read", "unknown", "extra")


class Checkpoints:
    """Notes in the work folder: one for the job, one for each task, and lists of files used.

    All is cleared away if the job is another, or a file that its functions used has changed.
    """

    def __init__(self, scan: Scan, sink: Sink, skips: bool) -> None:
        assert isinstance(sink.output, Output)
        self._scan, self._sink, self._skips = scan, sink, skips
        self._output, self._files = sink.output, sink.output.filesystem
        self._watch: dependencies.Watch | None = None

    def begin(self, inputs: Sequence[Input]) -> None:
        if streams := [input.name for input in inputs if input.size is None]:
            need = f"{option('resume')} needs files, to tell that they are unchanged"
            raise Error(f"{need}; {streams[0]} is none")
        files = [(*input.entry, input.start, input.stated) for input in inputs]
        options = sorted(self._scan.options.items())
        mark = Fingerprint(pbstream.__version__, options, self._skips, files).digest.encode()
        notes = self._files.list(self._output.name.work_folder)
        lists = (self._read(name) for name in notes if name.endswith(".used"))
        is_same = "job" in notes and self._files.read_bytes(notes["job"].path) == mark
        if not (is_same and all(map(dependencies.are_unchanged, lists))):
            self._output.clear_work()
            self._files.write_bytes(self._output.staged("job"), mark)
        else:  # only what the tasks made is used again
            spills = [entry.path for name, entry in notes.items() if name.startswith("spill-")]
            self._files.remove_files(spills)

    def reuse_or(self, process: Callable[[], Outcome], task: Task, limit: int | None) -> Outcome:
        """An earlier run's outcome if its parts are whole. Otherwise a new one, which is kept."""
        name = f"{_name(task, limit)}.done"
        if (note := self._read(name)) and (outcome := self._outcome(note)):
            return outcome
        if not self._scan.chain.functions:
            outcome = process()
        else:
            named = [] if self._watch else Fingerprint(self._scan.chain.functions).texts
            self._watch = self._watch or dependencies.Watch(named)
            with self._watch:
                outcome = process()
            if not outcome.failure and (used := self._watch.news()):
                self._write(f"{unique_name()}.used", used)  # first, so that no part is without
        if not outcome.failure:
            self._write(name, _note(outcome))
        return outcome

    def _outcome(self, note: Any) -> Outcome | None:
        types = [
            TypeRef(full_name, pool, b64decode(schema), *map(tuple, modules)).load()
            for full_name, pool, schema, *modules in note["types"]
        ]
        seen = {key: set(names) for key, names in note["seen"].items()}
        parts = [self._part(Encoding.of(self._sink.options), each) for each in note["parts"]]
        faults = [self._part(FAULT_ENCODING, each) for each in note["faults"]]
        runs = [self._run(*each) for each in note["runs"]]
        if not all(part.is_whole() for part in parts + faults) or not self._are_whole(note["runs"]):
            return None
        return Outcome(
            parts,
            faults[0] if faults else None,
            findings=Findings(**{count: note[count] for count in FOUND}, seen=seen, types=types),
            is_reused=True,
            runs=runs,
            **{count: note[count] for count in COUNTS},
        )

    def _part(self, encoding: Encoding, noted: Any) -> Part:
        name, segments = noted
        path = self._output.staged(name)
        return Part(self._files, path, encoding, [Segment(*segment) for segment in segments])

    def _run(self, name: str, start: int, stop: int, records: int, size: int, sample: str) -> Run:
        from pbstream.jobs.exchange.runs import Run, Spilled

        spilled = Spilled(self._files, self._output.staged(name), start, stop)
        return Run(spilled, records, size, b64decode(sample))

    def _are_whole(self, noted_runs: list[Any]) -> bool:
        """Whether the file that holds a task's runs ends where the last of them does."""
        if not noted_runs:
            return True
        name, _, stop, *_ = noted_runs[-1]
        entry = self._files.stat(self._output.staged(name))
        return entry is not None and entry.size == stop

    def _read(self, name: str) -> Any:
        try:
            return json.loads(self._files.read_bytes(self._output.staged(name)))
        except FileNotFoundError:
            return None

    def _write(self, name: str, note: object) -> None:
        self._files.write_bytes(self._output.staged(name), json.dumps(note).encode())


def _note(outcome: Outcome) -> dict[str, Any]:
    findings = outcome.findings
    types = map(TypeRef.of, findings.types)
    return {
        **{count: getattr(outcome, count) for count in COUNTS},
        **{count: getattr(findings, count) for count in FOUND},
        "parts": [(split(part.path)[1], part.segments) for part in outcome.parts],
        "faults": [(split(part.path)[1], part.segments) for part in [outcome.faults] if part],
        "runs": list(map(_run_note, outcome.runs)),
        "seen": {key: sorted(names) for key, names in findings.seen.items()},
        "types": [ref._replace(schema=b64encode(ref.schema).decode()) for ref in types],  # type: ignore[arg-type]
    }


def _run_note(run: Any) -> list[Any]:
    _, path, start, stop = run.rows
    return [split(path)[1], start, stop, run.records, run.size, b64encode(run.sample).decode()]


def _name(task: Task, limit: int | None) -> str:
    """A name made from what the task covers, since its number could differ in another run."""
    splits = [(each.input.name, each.start, each.stop, each.guessed) for each in task.splits]
    fed = [
        (item.position(0), len(item)) if isinstance(item, Block) else str(item)
        for item in task.fed or ()
    ]
    return "task-" + hashlib.sha256(repr((splits, fed, limit)).encode()).hexdigest()[:24]
