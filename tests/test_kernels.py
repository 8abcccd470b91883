import importlib
import re

import pytest

from tools.kernels import ROOT, digest, kernels

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize(("name", "path"), kernels().items(), ids=list(kernels()))
def test_kernel_is_built_from_todays_source(name, path, pytestconfig):
    built_from = getattr(importlib.import_module(name), "SOURCE_DIGEST", None)
    if pytestconfig.getoption("--uncompiled"):
        assert built_from is None
    else:
        assert built_from == digest(path), "missing or stale: uv sync --reinstall-package pbstream"


def test_only_kernels_import_cython():
    """Compiled, they do not either, so a change in Cython cannot break an install."""
    sources = {path.stem: path.read_text() for path in ROOT.glob("pbstream/**/*_inline.py")}
    needs = ["cython", *(name for name, text in sources.items() if "import cython" in text)]
    importing = re.compile(rf"^\s*(from|import) .*\b({'|'.join(needs)})\b", re.MULTILINE)
    plain = [
        p for p in ROOT.glob("pbstream/**/*.py") if not p.stem.endswith(("_kernel", "_inline"))
    ]
    assert [path for path in plain if importing.search(path.read_text())] == []
