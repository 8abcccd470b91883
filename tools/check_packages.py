"""Install the committed project in each way that users do, and run the main job from outside it.

python -m tools.check_packages [PYTHON_VERSION...]

The kernels are built three times for each Python, so set `CC="ccache gcc"`.
"""

import sys
import tempfile
import tomllib
from pathlib import Path

from tools.environments import NO_COMPILER, Environment, build, run
from tools.kernels import ROOT

# Small, since one of the installs runs uncompiled.
MAIN_JOB = """
import pbstream
from pbstream.protos import Example
pbstream.write("in.tfrecord", (pbstream.example({"n": n, "pad": "x" * 99}) for n in range(3000)))
mark = lambda example: pbstream.update(example, {"seen": 1})
pbstream.convert("in.tfrecord", "out@2.gz", Example, where="n % 3 == 0", map=mark, jobs=2)
assert pbstream.count("out@2.gz", Example, where="seen == 1") == 1000
"""
NOTHING_HEAVY = """
from importlib.util import find_spec
assert not any(map(find_spec, ("apache_beam", "tensorflow", "torch")))
"""


def check(python: str, scratch: Path) -> None:
    project = scratch / "project"
    run("git", "clone", "--quiet", ROOT, project, folder=scratch)
    settings = tomllib.loads((project / "pyproject.toml").read_text())
    extras = list(settings["project"]["optional-dependencies"])

    def install(url: str, extra: str = "", *, compiled: bool = True) -> Environment:
        print(f"Python {python}: pbstream[{extra}] @ {url}, {compiled=}", flush=True)
        environment = Environment(scratch / "trial", python)
        environment.install(f"pbstream[{extra}] @ {url}", **({} if compiled else NO_COMPILER))
        environment.expect_kernels(compiled=compiled)
        environment.run("python", "-c", MAIN_JOB + ("" if extra else NOTHING_HEAVY))
        return environment

    sdist = build(project, "sdist", python)
    # At another path, as uv keeps the wheel that it builds from each.
    (scratch / sdist.name).write_bytes(sdist.read_bytes())
    install((scratch / sdist.name).as_uri(), compiled=False)
    for url in sdist.as_uri(), f"git+{project.as_uri()}":
        install(url)
        install(url, ",".join(extras)).test("tests/smoke/test_extras.py", "--forbid-skips")
    wheel = build(project, "wheel", python).as_uri()
    install(wheel)
    for extra in extras:
        install(wheel, extra).test("tests/smoke/test_extras.py", "--forbid-skips", "-k", extra)


if __name__ == "__main__":
    for python in sys.argv[1:] or ["3.11"]:
        with tempfile.TemporaryDirectory() as scratch:
            check(python, Path(scratch))
