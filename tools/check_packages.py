"""Install the committed project in each way that users do, and run the main job from outside it.

python -m tools.check_packages [PYTHON_VERSION...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.kernels import ROOT

# Small, since one of the installs runs uncompiled.
MAIN_JOB = """
import importlib.util, pbstream
from pbstream.protos import Example
pbstream.write("in.tfrecord", (pbstream.example({"n": n, "pad": "x" * 99}) for n in range(3000)))
mark = lambda example: pbstream.update(example, {"seen": 1})
pbstream.convert("in.tfrecord", "out@2.gz", Example, where="n % 3 == 0", map=mark, jobs=2)
assert pbstream.count("out@2.gz", Example, where="seen == 1") == 1000
assert not any(map(importlib.util.find_spec, ("apache_beam", "tensorflow")))
"""


def run(*command: str | Path, folder: Path, **environment: str) -> str:
    env = {**os.environ, **environment}
    return subprocess.check_output(command, cwd=folder, env=env, text=True).strip()


def check(label: str, requirement: str | Path, python: str, **environment: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        programs = folder / "env" / "bin"
        run("uv", "venv", "--quiet", "--python", python, "env", folder=folder)
        install = ("uv", "pip", "install", "--quiet", "--refresh-package", "pbstream")
        run(*install, "--python", programs / "python", requirement, folder=folder, **environment)
        run(programs / "python", "-c", MAIN_JOB, folder=folder)
        version = run(programs / "pbstream", "--version", folder=folder)
    print(f"Python {python}, {label}: {version}", flush=True)
    if ("kernels compiled" in version) == ("CC" in environment):
        sys.exit("the kernels should be compiled exactly when there is a compiler")


def main(pythons: list[str]) -> None:
    for python in pythons:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            run("git", "clone", "--quiet", ROOT, ".", folder=folder)
            run("uv", "build", "--quiet", "--python", python, folder=folder)
            [wheel], [sdist] = folder.glob("dist/*.whl"), folder.glob("dist/*.tar.gz")
            check("wheel", wheel, python)
            check("sdist", sdist, python)
            check("git", f"git+{folder.as_uri()}", python)
            check("sdist with no compiler", sdist, python, CC="false", UV_NO_CACHE="1")


if __name__ == "__main__":
    main(sys.argv[1:] or ["3.11", "3.13"])
