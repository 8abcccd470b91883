"""What a new user gets wrong first, and the advice that follows."""

import os

import pytest


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["convert", "out-*.tfrecord"], "a target is no pattern"),
        (["convert", "out", "--num-shards", "4"], "as in out@8.tfrecord"),
        (["convert", "out", "--sort-by", "idd"], "pbstream: --sort-by: no record has"),
        (["split", "{split}", "a=0.5", "b=0.5", "--by", "idd"], "pbstream: --by: no record has"),
        (["count", "--type", "Order"], "its .proto file (--proto)"),
        (["count", "--where", "name/id == 1"], 'write features["name/id"]'),
    ],
)
def test_the_advice_fits_the_command(cli, data, words, advice):
    done = cli(words[0], data, *words[1:])
    assert done.status and advice in done.err
    assert os.listdir() == [data.name]
