import json
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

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


def pytest_addoption(parser):
    parser.addoption("--uncompiled", action="store_true", help="run the kernels as plain Python")


def pytest_configure(config):
    if config.getoption("--uncompiled"):
        sys.meta_path.insert(0, UncompiledKernels)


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
