import os

import pytest

import pbstream
from pbstream.protos import Example
from tests.cli.support import examples, ids


def test_the_flags_are_the_options_of_convert(cli, data):
    done = cli("convert", data, "a.pb", "--sort-by", "id % 2, hash(id, name)", "--descending")
    assert done.status == 0
    pbstream.convert(data, "b.pb", Example, sort_by=["id % 2", "hash(id, name)"], descending=True)
    assert ids("a.pb") == ids("b.pb") != list(range(20))

    flags = [
        "--shuffle",
        3,
        "--sample",
        0.7,
        "--seed",
        1,
        "--memory",
        "1MB",
        "--max-bytes",
        "0.2kB",
    ]
    paths = cli("convert", data, "c@*.pb", *flags, "--json").json["paths"]
    pbstream.convert(data, "d.pb", shuffle=3, sample=0.7, seed=1)
    assert ids(paths) == ids("d.pb")
    assert 150 < max(map(os.path.getsize, paths)) <= 200


def test_duplicates_are_counted(cli, data):
    assert "left out 20 duplicates" in cli("convert", data, data, "a.pb", "--unique").err
    done = cli("convert", data, data, "b.pb", "--unique-by", "score")
    assert "left out 15 duplicates" in done.err
    assert "kept 10 records with an unknown key" in done.err


def test_the_advice_about_old_partitions_can_be_followed(cli, data):
    command = ["convert", data, "out/p={p}/x.pb", "--partition-by"]
    assert cli(*command, "p=id % 3", "--json").json["partitions"] == {"0": 7, "1": 7, "2": 6}
    assert "set --overwrite=touched to" in cli(*command, "p=id % 2").err
    assert "or --overwrite=all to" in cli(*command, "p=id % 2", "--overwrite").err
    assert "  1: 10\n" in cli(*command, "p=id % 2", "--overwrite=touched").err
    assert pbstream.count("out") == 26
    assert cli(*command, "p=id == 0", "--overwrite=all").status == 0
    assert sorted(os.listdir("out")) == ["p=false", "p=true"]


@pytest.mark.parametrize(
    ("shares", "whole", "edges"),
    [
        (["a=0.8", "b=.1", "c=10%"], 100, [0, 80, 90, 100]),
        (["a=0.505", "b=0.495"], 1000, [0, 505, 1000]),
    ],
)
def test_split_goes_by_the_hash_of_a_key(cli, shares, whole, edges):
    pbstream.write("all.tfrecord", examples(500))
    done = cli("split", "all.tfrecord", "out/{split}@*.tfrecord", *shares, "--by", "name", "--json")
    for name, low, high in zip("abc", edges, edges[1:], strict=False):
        own = [n for n in range(500) if low <= pbstream.stable_hash(f"row {n}") % whole < high]
        assert ids(f"out/{name}@*.tfrecord") == own
        assert done.json["partitions"][name] == len(own)


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("nmae", "--by: no record has the feature 'nmae'; did you mean name?\n  nmae\n  ^^^^\n"),
        ("id +", "--by: the expression ends too soon\n  id +\n"),
        ("id) + (id", "--by: unmatched ')'"),
    ],
)
def test_split_names_its_own_flag_for_a_bad_key(cli, data, by, message):
    done = cli("split", data, "out/{split}.pb", "a=0.5", "b=0.5", "--by", by)
    assert (done.status, message in done.err, "partition" in done.err) == (1, True, False)


def test_split_keeps_records_that_lack_the_key_apart(cli, data):
    done = cli("split", data, "out/{split}.pb", "a=0.5", "b=0.5", "--by", "score")
    assert "5 records with an unknown key" in done.err
    assert ids("out/__HIVE_DEFAULT_PARTITION__.pb") == [0, 4, 8, 12, 16]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["{split}", "a=0.5", "b=0.6"], "add up to 1.1"),
        (["{split}", "a=0.5", "a=0.5"], "each once"),
        (["{split}", "a=0.5", "b=0.5", "c=x"], "not 'c=x'"),
        (["out", "a=0.5", "b=0.5"], "needs {split}"),
        (["{split}", "a=0.5", "b=0.5", "--overwrite=yes"], "=touched or =all"),
        (["{split}", "a=0.5", "b=0.5", "--partition-by", "split=id"], "two keys would fill"),
    ],
)
def test_split_refusals(cli, data, words, message):
    done = cli("split", data, *words, "--by", "id")
    assert (done.status, message in done.err, os.listdir()) == (2, True, [data.name])


SPLIT = ["split", "out/{split}.pb", "a=0.5", "b=0.5"]
NESTED = ["split", "out/{split}/{p}.pb", "a=0.5", "b=0.5", "--by", "id"]


@pytest.mark.parametrize("skips", [[], ["--on-error", "skip"]])
@pytest.mark.parametrize(
    ("words", "flag"),
    [
        ([*SPLIT, "--by", "x + 1"], "--by"),
        ([*NESTED, "--partition-by", "p=x + 1"], "--partition-by"),
        ([*NESTED[:-1], "x + 1", "--partition-by", "p=id"], "--by"),
        (["convert", "out/{p}.pb", "--partition-by", "p=x + 1"], "--partition-by"),
        (["convert", "out.pb", "--sort-by", "x + 1"], "--sort-by"),
        (["count", "--where", "x > 1"], "--where"),
    ],
)
def test_a_record_that_an_expression_fails_on_names_its_flag(cli, words, flag, skips):
    pbstream.write("in.tfrecord", [{"id": 0, "x": [1, 2]}, {"id": 1, "x": 1}])
    done = cli(words[0], "in.tfrecord", *words[1:], *skips)
    assert f"record 0, offset 0: {flag}: x holds several values" in done.err


def test_split_blames_the_option_that_is_wrong(cli, data):
    done = cli("split", data, *NESTED[1:], "--partition-by", "p=nmae")
    assert "pbstream: --partition-by: no record has the feature 'nmae'" in done.err
    done = cli("split", data, *SPLIT[1:], "--by", "id", "--type", "raw")
    assert "pbstream: --by needs the message type" in done.err
    assert "name it in --partition-by" in cli("split", data, *NESTED[1:]).err
    done = cli("split", data, SPLIT[1], "a=0.2", "b=0.3", "c=0.5", "--by", "id + nmae")
    assert done.err.endswith("\n  id + nmae\n       ^^^^\n")
    assert cli("split", data, *SPLIT[1:], "--by", "id  # of the user").status == 0
