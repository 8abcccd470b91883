import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.cli.support import flip, process, terminal


@pytest.mark.slow
def test_every_verb_works_on_every_real_file(cli, manifest):
    for number, entry in enumerate(manifest):
        source, records = [entry["path"]], entry["records"]
        converting = [*source, f"out-{number}.tfrecord"]
        if entry["framing"] == "single":
            assert "add --framing single" in cli("head", *source).err
            source += ["--framing", "single"]
            converting += ["--input-framing", "single"]
        assert cli("count", *source)[:2] == (0, b"%d\n" % records), entry["path"]
        is_small = entry["payload_bytes"] < records * 10**6  # one record has 21 MB
        if is_small:
            assert len(cli("head", "-n2", *source).rows) == min(records, 2)
        assert cli("verify", *source, "--json").json["records"] == records
        assert cli("convert", *converting, "--json").json["written"] == records
        for verb in [["head", "-n1", "--format", "table"]] * is_small + [["schema"], ["stats"]]:
            result = cli(*verb, *source)
            assert result.status == 0 and result.data, (entry["path"], result.err)
        if entry["message_type"] in ("tensorflow.Example", "tensorflow.SequenceExample"):
            assert f"guessed the type {entry['message_type']} " in result.err


def test_a_huge_record_is_outlined(corpus):
    status, screen = terminal("head", corpus / "otel-stef/hipstershop-otelmetrics.zst")
    assert status == 0 and 10 < len(screen.splitlines()) < 50


def test_a_new_user_looks_filters_converts_damages_and_repairs(corpus):
    status, screen = terminal("head", corpus / "ydf/adult_test.recordio.gz")
    assert status == 0 and '"Bachelors"' in screen
    assert max(map(len, screen.splitlines())) <= 80

    adults = corpus / "ydf/adult_test.recordio.gz"
    assert process("convert", adults, "old.parquet", "--where", "age >= 80").status == 0
    ages = pq.read_table("old.parquet")["age"].to_pylist()
    everyone = process("cat", adults, "--plain", "--select", "age").rows
    assert ages and ages == [row["age"][0] for row in everyone if row["age"][0] >= 80]

    images = Path(shutil.copyfile(corpus / "tfx-cifar10/cifar10_test.tfrecord", "images"))
    flip(images, 100_000)
    assert process("verify", images).status == 3
    assert process("repair", images, "saved.tfrecord").status == 3
    assert process("verify", "saved.tfrecord") == (0, b"ok: 127 records in 1 file\n", "")
