"""Run `tests/smoke` at both ends of the ranges that pyproject.toml allows.

python -m tools.check_versions [PYTHON_VERSION...]
"""

import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

from tools.environments import NO_COMPILER, Environment, build, copy_project

LOWEST, NEWEST = "lowest-direct", "highest"
# These are large and slow to start, so each end of their ranges is tried only once.
CLUSTERS = {"ray", "spark"}


class Trial(NamedTuple):
    resolution: str
    extras: bool
    clusters: bool = False


class Python(NamedTuple):
    compiled: bool
    trials: list[Trial]


PYTHONS = {
    # An extra can hold a shared dependency above its bound, so the lowest run both ways.
    "3.11": Python(True, [Trial(LOWEST, extras=False), Trial(LOWEST, extras=True, clusters=True)]),
    # The newest for which Beam has wheels. It also stands for installs with no compiler.
    "3.14": Python(False, [Trial(LOWEST, extras=True), Trial(NEWEST, extras=True, clusters=True)]),
    "3.15": Python(True, [Trial(LOWEST, extras=False), Trial(NEWEST, extras=False)]),
}


def check(version: str, scratch: Path) -> None:
    python, project = PYTHONS[version], copy_project(scratch / "project")
    wheel = build(project, "wheel", version, **({} if python.compiled else NO_COMPILER))
    settings = tomllib.loads((project / "pyproject.toml").read_text())
    for trial in python.trials:
        extras = set(settings["project"]["optional-dependencies"] if trial.extras else ())
        extras -= set() if trial.clusters else CLUSTERS
        print(f"Python {version}, {trial}", flush=True)
        environment = Environment(scratch / "trial", version)
        environment.install(
            *("--requirements", project / "pyproject.toml", "--resolution", trial.resolution),
            *("--only-binary", ":all:", "--no-binary", "pyspark"),  # it has no wheels, and no C
            *(f"--extra={extra}" for extra in extras),
        )
        environment.install("--no-deps", wheel)
        environment.expect_kernels(compiled=python.compiled)
        environment.test(
            *("tests/smoke", "-n", "2", *(["--forbid-skips"] if trial.extras else [])),
            *([] if trial.clusters else ["-k", "not test_a_job_on_an_engine"]),
        )


if __name__ == "__main__":
    for version in sys.argv[1:] or PYTHONS:
        with tempfile.TemporaryDirectory() as scratch:
            check(version, Path(scratch))
