"""Runners and storage that open sockets, each in a network namespace of its own."""

from importlib.util import find_spec

import pytest

from tests.beam.support import run_isolated

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("module", "needs"),
    [("on_dask", "distributed"), ("on_dataflow", "google_auth_httplib2")],
)
def test_isolated(tmp_path, module, needs):
    if not find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    run_isolated(module, tmp_path)
