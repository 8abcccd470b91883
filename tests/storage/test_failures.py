"""Requests that fail, as the proxy makes them."""

import itertools
import traceback
from contextlib import suppress

import pytest

import pbstream
from pbstream import AccessError, OutputExistsError, StorageError
from pbstream.storage import failures
from tests.storage.places import OBJECT_STORES, on
from tests.storage.stores import SECRET
from tests.storage.test_stores import MIB, SMALL, large
from tests.wire import T


@pytest.fixture(autouse=True)
def drivers_try_once(monkeypatch):
    """Their own pauses would take most of these tests' time."""
    monkeypatch.setattr(pytest.importorskip("s3fs").S3FileSystem, "retries", 1)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")


@on("gcs s3 azure hdfs")
def test_passing_failures_are_retried_from_where_the_read_stopped(place):
    place.put("d/file", T(*(records := large(10))))
    faults = iter([503, None, 429, "drop", None, None, 500, "drop", None, None, "lose"])
    place.proxy.reset(fault=lambda request: next(faults, None))
    assert place.read(place / "d/*") == records
    assert len(place.proxy.requests) > 7
    assert place.proxy.downloaded < 20 * MIB


@on("gcs s3 azure hdfs")
@pytest.mark.parametrize(("status", "kind"), [(403, AccessError), (503, StorageError)])
def test_a_lasting_failure_keeps_its_cause(place, status, kind):
    place.put("d/file", T(*SMALL))
    inputs, faults = place.inputs(place / "d"), []
    place.proxy.reset(fault=lambda request: status)
    for source in place / "d/file", place / "d/*", place / "d/set@2", inputs:
        with pytest.raises(kind, match=f"{place.root}/d.*HTTP {status}") as raised:
            list(pbstream.read(place.inputs(source, allow_missing=True), on_error=faults.append))
        assert raised.value.__cause__
    assert faults == []  # the file is not damaged, so nothing of it may be skipped


@on(OBJECT_STORES)
def test_a_missing_bucket(place):
    root = place.store.root("no-such-bucket", place.on_beam)
    for source in "file", "train-*", "set@2":
        with pytest.raises(StorageError, match=f"{root}.*no such bucket"):
            place.inputs(f"{root}/{source}", allow_missing=True)
    if not place.on_beam:
        with pytest.raises(StorageError, match=f"{root}.*no such bucket"):
            pbstream.write(f"{root}/file", SMALL)


@on("s3", "fsspec")
def test_a_wrong_key_and_an_expired_signature(place):
    place.put("file", T(*SMALL))
    with pytest.raises(AccessError, match=place.root) as raised:
        pbstream.read(place / "*", storage_options={"key": "dummy", "secret": f"not-{SECRET}"})
    assert SECRET not in "".join(traceback.format_exception(raised.value)).replace("{SECRET}", "")
    address = {"Bucket": place.bucket, "Key": "file"}
    signed = place.store.client.generate_presigned_url("get_object", address)
    reader = pbstream.read(signed)
    assert list(reader) == SMALL
    assert reader.position.path == signed.partition("?")[0]
    expired = place.store.client.generate_presigned_url("get_object", address, ExpiresIn=0)
    with pytest.raises(AccessError, match=f"{place.bucket}/file: .*expired") as raised:
        pbstream.read(expired)
    assert expired.rpartition("=")[2] not in "".join(traceback.format_exception(raised.value))


@on("gcs s3 azure hdfs", "fsspec")
def test_a_write_outlasts_a_lost_answer_to_every_change(place):
    pbstream.write(place / "set@3", [b"old"])
    seen = set()

    def lose_once(request):
        is_new = request.is_change and request[:2] not in seen and "CREATE" not in request.target
        seen.add(request[:2])
        return "lose" if is_new and "APPEND" not in request.target else None

    place.proxy.reset(fault=lose_once)
    pbstream.write(place / "set@2", SMALL, overwrite=True)
    assert list(place.contents().values()) == [T(*SMALL[:5]), T(*SMALL[5:])]


@on("gcs s3 azure hdfs", "fsspec")
def test_a_writer_that_is_cut_off_at_each_request_leaves_one_whole_set(place, monkeypatch):
    """From some change on, no request arrives: to the store that is a kill."""
    monkeypatch.setattr(failures, "TRIES", 1)
    old, outcomes = SMALL[:3], set()
    for step in itertools.count():
        folder, changes = place / f"{step}", itertools.count()
        for shard, record in enumerate(old):
            place.put(f"{step}/set-0000{shard}-of-00003", T(record))
        is_dead = False

        def dead_from_then_on(request, changes=changes, step=step):
            nonlocal is_dead
            is_dead = is_dead or (request.is_change and next(changes) == step)
            return 503 if is_dead else None

        place.proxy.reset(fault=dead_from_then_on)
        with suppress(OSError):
            pbstream.write(f"{folder}/set@{3 - step % 2}", SMALL, overwrite=True)
        place.proxy.reset()
        try:
            assert place.read(f"{folder}/set-*") in (old, SMALL)
        except pbstream.Error as error:
            assert "interrupted" in str(error)
            outcomes.add("interrupted")
        with pytest.raises(OutputExistsError):
            pbstream.write(f"{folder}/set@2", [])
        outcomes.add(tuple(place.read(folder)))
        if not is_dead and step % 2 == 0:
            break
    assert outcomes == {tuple(old), "interrupted", tuple(SMALL)}
    assert not [key for key in place.keys() if "/." in key]  # noqa: SIM118


def test_a_copy_on_azure_is_waited_for(monkeypatch):
    """Azurite finishes every copy at once, so here a stand-in takes its time."""
    from types import SimpleNamespace

    from pbstream.storage.filesystem import Entry
    from pbstream.storage.stores import azure

    monkeypatch.setattr(azure, "COPY_POLL_SECONDS", 0)
    states = ["pending", "pending", "failed", "pending", "success"]
    blob = SimpleNamespace(
        url="source",
        start_copy_from_url=lambda url, **options: {"copy_status": states.pop(0)},
        get_blob_properties=lambda **_: SimpleNamespace(copy=SimpleNamespace(status=states.pop(0))),
    )
    service = azure.Service(SimpleNamespace(get_blob_client=lambda *name: blob))
    azure.Azure(lambda: service).place(Entry("az://container/staged", 1), "az://container/file")
    assert states == []
