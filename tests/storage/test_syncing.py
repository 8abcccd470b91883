import errno
import os

import pytest

import pbstream
from pbstream.storage import syncing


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


@pytest.mark.skipif(not hasattr(os, "major"), reason="there is no table of mounts")
@pytest.mark.parametrize(
    ("kind", "is_synced_on_the_way"), [("ext4", True), ("fuse.gcsfuse", False)]
)
def test_a_mounted_bucket_is_synced_only_at_the_end(
    tmp_path, monkeypatch, kind, is_synced_on_the_way
):
    device, syncs = os.stat(tmp_path).st_dev, []
    mount = f"40 28 {os.major(device)}:{os.minor(device)} / /mnt rw shared:1 - {kind} bucket rw\n"
    (tmp_path / "mounts").write_text(mount)
    monkeypatch.setattr(syncing, "MOUNTS", str(tmp_path / "mounts"))
    monkeypatch.setattr(syncing, "_is_on_fuse", syncing._is_on_fuse.__wrapped__)
    monkeypatch.setattr(os, "fdatasync", syncs.append, raising=False)
    pbstream.write(tmp_path / "out", [bytes(1 << 20)] * 10)
    assert bool(syncs) == is_synced_on_the_way
