"""One small case for each feature, which `tools.check_versions` runs on old and new dependencies.

Only pbstream, its extras and pytest are installed there, and the kernels may be uncompiled. Skip a
case whose extra is missing.
"""

import pytest

import pbstream


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def examples():
    """A hundred Examples, which are also in `in.tfrecord`."""
    rows = (
        {"id": n, "label": n % 10, "name": f"item {n}", "score": n / 4, "tokens": [n] * (n % 3 + 1)}
        for n in range(100)
    )
    examples = list(map(pbstream.example, rows))
    pbstream.write("in.tfrecord", examples)
    return examples


@pytest.fixture
def low(examples):
    """Those for which `label < 5`."""
    return [example for n, example in enumerate(examples) if n % 10 < 5]
