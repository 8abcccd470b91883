"""Jobs of very many files and shards, on a store in memory that counts what is asked of it.

Set PBSTREAM_SCALE_FILES=100000 for the full size.
"""

import io
import os
import pickle
from collections import Counter

import pytest
from apache_beam.io.filesystem import FileMetadata, FileSystem

from pbstream.beam import Convert, ReadRecords, WriteRecords, plumbing
from tests.beam.support import pipeline
from tests.wire import T

FILES = int(os.environ.get("PBSTREAM_SCALE_FILES", 2000))
SHARDS = FILES // 10
# Dataflow's limit on an element is 80 MB in streaming, and more in batch.
MOST_BYTES_PER_FILE = 80_000_000 // 100_000

OBJECTS, WORK, SIZES = {}, Counter(), []


def measured(item, name, keyed=plumbing._keyed):
    """Stands before each of the shuffles of `Convert` and the writers."""
    SIZES.append(len(pickle.dumps(item)))
    return keyed(item, name)


class Upload(io.BytesIO):
    def close(self):
        if not self.closed:
            OBJECTS[self.path] = self.getvalue()
        super().close()


class CountedStore(FileSystem):
    """`WORK` has its requests, and the entries that its listings give."""

    @classmethod
    def scheme(cls):
        return "counted"

    def has_dirs(self):
        return False

    def _list(self, prefix):
        WORK["requests"] += 1
        for path in [path for path in OBJECTS if path.startswith(prefix)]:
            WORK["listed"] += 1
            yield FileMetadata(path, len(OBJECTS[path]), 1.0)

    def create(self, path, *arguments, **options):
        WORK["requests"] += 1
        upload = Upload()
        upload.path = path
        return upload

    def open(self, path, *arguments, **options):
        WORK["requests"] += 1
        return io.BytesIO(OBJECTS[path])

    def exists(self, path):
        WORK["requests"] += 1
        return path in OBJECTS

    def metadata(self, path):
        WORK["requests"] += 1
        return FileMetadata(path, len(OBJECTS[path]), 1.0)

    def copy(self, paths, new_paths):
        WORK["requests"] += len(paths)
        OBJECTS.update((new, OBJECTS[old]) for old, new in zip(paths, new_paths, strict=True))

    def delete(self, paths):
        WORK["requests"] += len(paths)
        for path in paths:
            OBJECTS.pop(path, None)

    join = split = mkdirs = rename = size = last_updated = checksum = None


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("job", ["Convert", "read and write"])
def test_work_and_elements_grow_with_files_plus_shards(monkeypatch, job):
    OBJECTS.clear()
    WORK.clear()
    OBJECTS.update((f"counted://in/{n:06}.tfrecord", T(b"%d" % n)) for n in range(FILES))
    OBJECTS.update((f"counted://out/a-{n:05}-of-{SHARDS - 1:05}", b"") for n in range(SHARDS - 1))
    SIZES.clear()
    monkeypatch.setattr(plumbing, "_keyed", measured)
    target = f"counted://out/a@{SHARDS}"
    p = pipeline()
    if job == "Convert":
        _ = p | Convert("counted://in/*", target, overwrite=True)
    else:
        _ = p | ReadRecords("counted://in/*") | WriteRecords(target, overwrite=True)
    assert p.to_runner_api().ByteSize() < 1 << 20
    p.run().wait_until_finish()
    written = [data for path, data in OBJECTS.items() if path.startswith("counted://out/")]
    assert len(written) == SHARDS
    assert sum(map(len, written)) == sum(len(T(b"%d" % n)) for n in range(FILES))
    assert WORK["requests"] < 3 * FILES + 30 * SHARDS
    assert WORK["listed"] < 3 * FILES + 30 * SHARDS
    assert max(SIZES) < MOST_BYTES_PER_FILE * FILES
    assert sum(SIZES) < 1000 * FILES + 10_000 * SHARDS
