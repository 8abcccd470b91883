import json
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from pbstream.core.threads import core_count
from tests.isolation import isolate

IS_ISOLATED = pytest.StashKey()
MOST_WORKERS = 8

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


class UncompiledKernels:
    """An import hook that takes a kernel's source, even where a compiled module lies beside it."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if not (name.startswith("pbstream.") and name.endswith("_kernel")):
            return None
        folder = Path(PathFinder.find_spec(name, path).origin).parent
        return spec_from_file_location(name, folder / f"{name.rpartition('.')[2]}.py")


class ForbiddenSkips:
    """Where every tool is meant to be installed, a skip hides a test that no longer runs."""

    @staticmethod
    def fail(report):
        if report.skipped and not hasattr(report, "wasxfail"):
            report.outcome, report.longrepr = "failed", f"--forbid-skips: {report.longrepr[2]}"
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        return self.fail((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self):
        return self.fail((yield))


def pytest_addoption(parser):
    parser.addoption("--uncompiled", action="store_true", help="run the kernels as plain Python")
    parser.addoption("--forbid-skips", action="store_true", help="count a skip as a failure")


def pytest_configure(config):
    if config.getoption("--uncompiled"):
        sys.meta_path.insert(0, UncompiledKernels)
    if config.getoption("--forbid-skips"):
        config.pluginmanager.register(ForbiddenSkips())
    # Each worker has a namespace of its own, so their servers may use the same ports.
    config.stash[IS_ISOLATED] = isolate()


def pytest_xdist_auto_num_workers(config):
    """The whole suite takes all cores. Tests that are named run in this process."""
    return 0 if config.args_source == config.ArgsSource.ARGS else min(core_count(), MOST_WORKERS)


@pytest.fixture(scope="session")
def loopback_only(pytestconfig):
    """For tests of clusters and cloud clients, which would otherwise look for other hosts."""
    if not pytestconfig.stash[IS_ISOLATED]:
        pytest.skip("a network namespace cannot be made here")


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files."""
    if not os.environ.get("PBSTREAM_CORPUS"):
        pytest.skip("PBSTREAM_CORPUS is not set")
    return Path(os.environ["PBSTREAM_CORPUS"])


@pytest.fixture(scope="session")
def manifest(corpus):
    """The corpus's entries, each with a full `path`."""
    entries = json.loads((corpus / "manifest.json").read_text())
    return [{**entry, "path": corpus / entry["path"]} for entry in entries]
