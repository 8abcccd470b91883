import pytest

import pbstream
from tests.jobs.rows import ROWS, row


@pytest.fixture(scope="session")
def rows():
    return [row(number).SerializeToString(deterministic=True) for number in range(ROWS)]


@pytest.fixture
def source(tmp_path_factory, rows):
    """Large enough to be cut into several splits."""
    path = tmp_path_factory.mktemp("source") / "rows.tfrecord"
    pbstream.write(path, rows)
    return path
