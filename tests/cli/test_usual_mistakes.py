"""What a new user gets wrong first, and the advice that follows."""

import os
import tarfile

import pytest

import pbstream


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["convert", "out-*.tfrecord"], "a target is no pattern"),
        (["convert", "out", "--num-shards", "4"], "as in out@8.tfrecord"),
        (["convert", "out", "--sort-by", "idd"], "pbstream: --sort-by: no record has"),
        (["split", "{split}", "a=0.5", "b=0.5", "--by", "idd"], "pbstream: --by: no record has"),
        (["convert", "out", "--sort-by", "name + 1"], "offset 0: --sort-by: `name + 1` needs"),
        (["count", "--type", "Order"], "its .proto file (--proto)"),
        (["count", "--where", "name/id == 1"], 'write features["name/id"]'),
    ],
)
def test_the_advice_fits_the_command(cli, data, words, advice):
    done = cli(words[0], data, *words[1:])
    assert done.status and advice in done.err
    assert os.listdir() == [data.name]


def test_a_forgotten_target_does_not_cost_the_last_shard(cli):
    shards = pbstream.write("in@3", [b"a", b"b", b"c"]).paths
    for verb in "convert", "repair":
        done = cli(verb, *shards, "--overwrite")
        assert done.status == 2 and "add a target" in done.err
    assert list(pbstream.read(shards)) == [b"a", b"b", b"c"]
    assert cli("convert", shards[0], shards[0], "--overwrite").status == 0


@pytest.mark.parametrize("name", ["set.tgz", "set.tar.gz"])
def test_the_advice_for_an_archive_can_be_followed(cli, data, name):
    with tarfile.open(name, "w:gz") as archive:
        archive.add(data)
    assert cli("count", cli("count", name).err.split()[-1]).out == "20\n"
