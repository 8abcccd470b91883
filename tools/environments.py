"""Wheels and throwaway environments outside the checkout, for the checks of what users install."""

import os
import shutil
import subprocess
from pathlib import Path

from tools.kernels import ROOT

NO_COMPILER = {"CC": "false"}


def run(*command: str | Path, folder: Path, **variables: str) -> None:
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=folder, env={**inherited, **variables}, check=True)


def copy_project(folder: Path) -> Path:
    """The files that git tracks, as they are now, and so nothing left from an earlier build."""
    for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    return folder


def build(project: Path, kind: str, python: str, **variables: str) -> Path:
    """`kind` is `wheel` or `sdist`."""
    shutil.rmtree(project / "dist", ignore_errors=True)
    run("uv", "build", "--quiet", f"--{kind}", "--python", python, folder=project, **variables)
    [built] = project.glob("dist/pbstream*")
    return built


class Environment:
    """A new virtual environment in `folder`, where commands cannot see the checkout."""

    def __init__(self, folder: Path, python: str) -> None:
        self._folder = folder
        self._programs = folder / "env" / "bin"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        run("uv", "venv", "--quiet", "--python", python, "env", folder=folder)

    def install(self, *arguments: str | Path, **variables: str) -> None:
        command = ("uv", "pip", "install", "--quiet", "--python", self._programs / "python")
        run(*command, *arguments, folder=self._folder, **variables)

    def run(self, program: str, *arguments: str) -> None:
        run(self._programs / program, *arguments, folder=self._folder)

    def expect_kernels(self, *, compiled: bool) -> None:
        command = (self._programs / "pbstream", "--version")
        version = subprocess.check_output(command, env={}, cwd=self._folder, text=True)
        if ("kernels compiled" in version) != compiled:
            raise SystemExit(f"the kernels should{'' if compiled else ' not'} be built: {version}")

    def test(self, *arguments: str) -> None:
        """Run some of the project's tests on the pbstream that is installed here."""
        self.install("hypothesis", "pytest", "pytest-timeout", "pytest-xdist")
        shutil.copytree(ROOT / "tests", self._folder / "tests", dirs_exist_ok=True)
        settings = (ROOT / "pyproject.toml").read_text()
        (self._folder / "pyproject.toml").write_text(settings)
        options = ("-q", "-m", "", *arguments)
        run(self._programs / "pytest", *options, folder=self._folder, PYTEST_ADDOPTS="")
