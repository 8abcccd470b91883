"""Run `tests/smoke` at both ends of the ranges that pyproject.toml allows.

python -m tools.check_versions [PYTHON_VERSION...]
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tools.environments import NO_COMPILER, Environment, build, copy_project

LOWEST, NEWEST = "lowest-direct", "highest"


class Trial(NamedTuple):
    resolution: str
    extras: bool


class Python(NamedTuple):
    compiled: bool
    trials: list[Trial]


PYTHONS = {
    # An extra can hold a shared dependency above its bound, so the lowest run both ways.
    "3.11": Python(True, [Trial(LOWEST, extras=False), Trial(LOWEST, extras=True)]),
    # The newest for which Beam has wheels. It also stands for installs with no compiler.
    "3.14": Python(False, [Trial(LOWEST, extras=True), Trial(NEWEST, extras=True)]),
    "3.15": Python(True, [Trial(LOWEST, extras=False), Trial(NEWEST, extras=False)]),
}


def check(version: str, scratch: Path) -> None:
    python, project = PYTHONS[version], copy_project(scratch / "project")
    wheel = build(project, "wheel", version, **({} if python.compiled else NO_COMPILER))
    for trial in python.trials:
        print(f"Python {version}, {trial}", flush=True)
        environment = Environment(scratch / "trial", version)
        environment.install(
            *("--requirements", project / "pyproject.toml", "--resolution", trial.resolution),
            *("--only-binary", ":all:", *(["--all-extras"] if trial.extras else [])),
        )
        environment.install("--no-deps", wheel)
        environment.expect_kernels(compiled=python.compiled)
        environment.test("tests/smoke", "-n", "2", *(["--forbid-skips"] if trial.extras else []))


if __name__ == "__main__":
    for version in sys.argv[1:] or PYTHONS:
        with tempfile.TemporaryDirectory() as scratch:
            check(version, Path(scratch))
