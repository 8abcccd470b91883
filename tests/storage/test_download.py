import random

import pytest

from pbstream.storage import download
from pbstream.storage.filesystem import Entry

DATA = random.Random(0).randbytes(5000)


class Store:
    concurrency = 4

    def __init__(self):
        self.lookup, self.fetched = object(), 0

    def fetch(self, entry, start, stop):
        assert 0 <= start < stop <= len(DATA)
        self.fetched += stop - start
        return DATA[start:stop]


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    sizes = {"SMALL_OBJECT": 200, "OPENING_SIZE": 50, "RANGE_SIZE": 100, "LEAST_AHEAD": 10}
    for name, size in {**sizes, "MOST_AHEAD": 800, "MOST_SPARE": 600}.items():
        monkeypatch.setattr(download, name, size)


@pytest.mark.parametrize("expected_stop", [..., None, 3000])
def test_any_seeks_and_reads_give_the_files_bytes(expected_stop):
    chance, file = random.Random(1), download.Download(Store(), Entry("file", len(DATA)))
    if expected_stop is not ...:
        file.expect(expected_stop)
    for _ in range(3000):
        at = chance.choice([file.tell()] * 6 + [file.tell() - 30, chance.randrange(5100)])
        size = chance.choice([0, 1, 25, 25, 130, 700])
        file.seek(at := max(at, 0))
        assert file.read(size) == DATA[at : at + size]


def test_what_was_sampled_is_not_fetched_again():
    file = download.Download(store := Store(), Entry("file", len(DATA)))
    for start in 4990, 0, 100, 200:
        file.seek(start)
        file.read(100)
    file.seek(0)
    assert file.read() == DATA
    assert store.fetched <= len(DATA) + 10
