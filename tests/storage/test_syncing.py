import errno
import os

import pytest

import pbstream


@pytest.mark.parametrize("megabytes", [5, 30])
def test_a_sync_that_fails_on_the_way_fails_the_write(tmp_path, monkeypatch, megabytes):
    failures = [OSError(errno.EIO, "the disk failed")]

    def failing_once(descriptor):
        if failures:
            raise failures.pop()

    pbstream.write(tmp_path / "out", [b"old"])
    monkeypatch.setattr(os, "fdatasync", failing_once, raising=False)
    with pytest.raises(OSError, match="the disk failed"):
        pbstream.write(tmp_path / "out", [bytes(1 << 20)] * megabytes)
    assert (os.listdir(tmp_path), list(pbstream.read(tmp_path / "out"))) == (["out"], [b"old"])
