"""Runs the Python and shell blocks of each page, in order, in an empty folder."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import pbstream
from tests.isolation import ENGINE_SETTINGS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PEERS = re.compile(
    r"^\s*(?:import|from) (ray|pyspark|datasets|torch|grain|tensorflow|onnx|tfrecord)\b",
    re.MULTILINE,
)


def script_of(page):
    """One program, so that Python blocks share their names."""
    steps = ["import subprocess as _subprocess"]
    for language, code in BLOCK.findall(page.read_text()):
        shell = f"_subprocess.run(['bash', '-euc', {code!r}], check=True)"
        steps.append(code if language == "python" else shell)
    return "\n".join(steps)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
@pytest.mark.slow
def test_page_runs(page, tmp_path, request):
    if page.name == "engines.md":
        request.getfixturevalue("loopback_only")
    script = script_of(page)
    for peer in PEERS.findall(script):
        if not find_spec(peer):
            pytest.skip(f"{peer} is not installed")
    (tmp_path / "page.py").write_text(script)
    for folder in ("examples", "pipelines"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env={**os.environ, **ENGINE_SETTINGS, "HF_HOME": str(tmp_path / ".cache"), "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_public_names_have_docstrings():
    from pbstream import beam

    public = [getattr(module, name) for module in (pbstream, beam) for name in module.__all__]
    assert [thing for thing in public if not thing.__doc__] == []
