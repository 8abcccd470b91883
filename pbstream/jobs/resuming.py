"""Keep finished parts, so that a stopped job does only the rest."""

from __future__ import annotations

import hashlib
import io
import json
import pickle
import sys
import sysconfig
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import pbstream
from pbstream.compression.segments import Segment
from pbstream.core.block import Block
from pbstream.core.errors import Error
from pbstream.jobs.job import Job
from pbstream.jobs.planning import Task
from pbstream.jobs.processing import FAULT_ENCODING, Outcome
from pbstream.jobs.stages import Findings
from pbstream.messages.portable import TypeRef
from pbstream.storage.filesystem import split
from pbstream.storage.inputs import Input
from pbstream.storage.output import Output
from pbstream.writing.encoding import Encoding
from pbstream.writing.parts import Part

LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
COUNTS = ("read", "written", "failed", "end_offset", "end_index")


class Checkpoints:
    """A note beside each finished part of a work folder. Those of another job are cleared away."""

    def __init__(self, output: Output, job: Job) -> None:
        self._output = output
        self._files = output.filesystem
        self._job = job

    def begin(self, inputs: Sequence[Input]) -> None:
        output, job = self._output, self._job
        if streams := [input.name for input in inputs if input.size is None]:
            raise Error(
                f"resume needs files, to tell that they are unchanged; {streams[0]} is none"
            )
        options = [getattr(job, option.name) for option in fields(job)]
        files = [(input.name, input.size, input.version, input.start) for input in inputs]
        mark, path = digest(pbstream.__version__, options, files).encode(), output.staged("job")
        if not self._files.exists(path) or self._files.read_bytes(path) != mark:
            output.clear_work()
            self._files.write_bytes(path, mark)

    def load(self, task: Task, limit: int | None) -> Outcome | None:
        name = _name(task, limit)
        try:
            note = json.loads(self._files.read_bytes(self._output.staged(f"{name}.done")))
        except FileNotFoundError:
            return None
        types = [
            TypeRef(full_name, pool, b64decode(schema), *map(tuple, modules)).load()
            for full_name, pool, schema, *modules in note["types"]
        ]
        seen = {option: set(names) for option, names in note["seen"].items()}
        outcome = Outcome(
            self._part(self._job.part_encoding, note["part"]),
            self._part(FAULT_ENCODING, note["faults"]),
            findings=Findings(note["unknown"], note["extra"], seen, types),
            **{count: note[count] for count in COUNTS},
        )
        is_whole = all(part.is_whole() for part in (outcome.part, outcome.faults) if part)
        return outcome if is_whole else None

    def forget(self, task: Task, limit: int | None) -> str:
        """Make ready to process a task, and return the name for its part."""
        name = _name(task, limit)
        self._files.remove(self._output.staged(f"{name}.done"))
        return name

    def save(self, name: str, outcome: Outcome) -> None:
        findings = outcome.findings
        types = map(TypeRef.of, findings.types)
        note = {
            **{count: getattr(outcome, count) for count in COUNTS},
            "part": _noted(outcome.part),
            "faults": _noted(outcome.faults),
            "unknown": findings.unknown,
            "extra": findings.extra,
            "seen": {option: sorted(names) for option, names in findings.seen.items()},
            "types": [ref._replace(schema=b64encode(ref.schema).decode()) for ref in types],  # type: ignore[arg-type]
        }
        self._files.write_bytes(self._output.staged(f"{name}.done"), json.dumps(note).encode())

    def _part(self, encoding: Encoding, noted: Any) -> Part | None:
        if noted is None:
            return None
        name, segments = noted
        path = self._output.staged(name)
        return Part(self._files, path, encoding, [Segment(*segment) for segment in segments])


def _noted(part: Part | None) -> tuple[str, list[Segment]] | None:
    return part and (split(part.path)[1], part.segments)


def _name(task: Task, limit: int | None) -> str:
    """By what the task covers and not by its number, which another plan could give to another."""
    splits = [(each.input.name, each.start, each.stop, each.guessed) for each in task.splits]
    fed = [
        (item.position(0), len(item)) if isinstance(item, Block) else str(item)
        for item in task.fed or ()
    ]
    return "part-" + hashlib.sha256(repr((splits, fed, limit)).encode()).hexdigest()[:24]


def digest(*values: object) -> str:
    """Changes when the values do, or the user's own code and data that functions among them use."""
    described = io.BytesIO()
    _Describer(described).dump(values)
    return hashlib.sha256(described.getvalue()).hexdigest()


class _Describer(pickle.Pickler):
    """Writes what things are made of, never to be loaded. Ordinary pickles hold code by name alone,
    and cloudpickle's differ from run to run."""

    def persistent_id(self, value: Any) -> str | None:
        if type(value) in (set, frozenset):  # their order changes with each process's hash seed
            return repr(sorted(map(repr, value)))
        return repr(value) if type(value) is str else None  # or equal strings would differ by id

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, type | FunctionType | CodeType | ModuleType | property):
            return tuple, (), _makeup(value)
        try:
            value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        except Exception:
            return tuple, (), [type(value), getattr(value, "__func__", None)]
        return NotImplemented


def _makeup(value: Any) -> list[Any]:
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, ModuleType):
        return [value.__name__, Path(value.__file__ or "").read_bytes() if _is_own(value) else b""]
    if isinstance(value, type) and hasattr(value, "DESCRIPTOR") and hasattr(value, "FromString"):
        return [TypeRef.of(value).fingerprint]
    name, module = f"{value.__module__}.{value.__qualname__}", sys.modules.get(value.__module__)
    is_own = module is None or module.__name__ == "__main__" or _is_own(module)
    if isinstance(value, type):
        members = {key: member for key, member in vars(value).items() if key != "__slotnames__"}
        return [name, members, value.__bases__] if is_own else [name]
    cells = []
    for cell in value.__closure__ or ():
        with suppress(ValueError):
            cells.append(cell.cell_contents)
    if not is_own:
        return [name, cells]
    used = {key: value.__globals__.get(key) for key in _names(value.__code__)}
    return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]


def _names(code: CodeType) -> list[str]:
    inner = (
        name for const in code.co_consts if isinstance(const, CodeType) for name in _names(const)
    )
    return [*code.co_names, *inner]


def _is_own(module: ModuleType) -> bool:
    path = getattr(module, "__file__", None)
    ours = module.__name__.partition(".")[0] == "pbstream"
    return bool(path) and not ours and not str(path).startswith(LIBRARY_FOLDERS)
