import importlib

import pytest

from tools.kernels import digest, kernels

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize(("name", "path"), kernels().items(), ids=list(kernels()))
def test_kernel_is_built_from_todays_source(name, path, pytestconfig):
    built_from = getattr(importlib.import_module(name), "SOURCE_DIGEST", None)
    if pytestconfig.getoption("--uncompiled"):
        assert built_from is None
    else:
        assert built_from == digest(path), "missing or stale: uv sync --reinstall-package pbstream"
