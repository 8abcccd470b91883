import gzip
from pathlib import Path

import pytest

import pbstream
from pbstream.protos import Example
from tests.cli.support import flip
from tests.wire import T


def test_schema(cli, data):
    lines = cli("schema", data).out.splitlines()
    assert lines[0] == "20 records of tensorflow.Example"
    assert [line.split() for line in lines[-3:]] == [
        ["id", "int64", "1", "100%"],
        ["name", "bytes", "1", "100%"],
        ["score", "float", "1", "75.0%"],
    ]


def test_stats_agree_with_the_library(cli, data):
    facts = cli("stats", data, "--json", "--where", "score > 2", "--columns", "id,score").json
    library = pbstream.statistics(
        data, pbstream.protos.Example, where="score > 2", columns=["id", "score"]
    )
    assert facts.items() >= library.to_dict().items()
    assert (facts["records"], facts["guessed"], facts["framings"]) == (12, True, ["tfrecord"])


def test_stats_in_words(cli, data):
    out = cli("stats", data).out
    assert "score  float, 5 missing (25.0%)" in out
    assert "█  0 to 19, mean 9.5, std 5.766" in out
    assert cli("stats", data, "--limit", 3, "--json").json["records"] == 3
    assert cli("stats", data, "--columns", "scor").status == 1


def test_skipped_damage_is_counted(cli, data):
    flip(data, 20)
    result = cli("stats", data, "--json", "--on-error", "skip")
    assert (result.status, result.json["records"], result.json["skipped"]) == (3, 19, 1)


def test_fields_of_an_unknown_type_are_listed_by_number(cli):
    facts = cli("schema", "--json", stdin=T(b"\x10\x01", b"\x10\x02\x1a\x03a b")).json
    assert facts["sample"]["fields"] == [
        {"name": "2", "kinds": ["integer"], "present": 2},
        {"name": "3", "kinds": ["text"], "present": 1},
    ]


def test_html_is_written_whole_and_replaces_nothing_unasked(cli):
    pbstream.write("data", [pbstream.example({"<b>": "<script>"})])
    assert cli("stats", "data", "--html", "page.html")[:2] == (0, b"")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert "--overwrite" in cli("stats", "data", "--html", "page.html").err
    assert cli("stats", "data", "--html", "page.html", "--overwrite").status == 0
    assert cli("stats", "data", "--html", "data", "--overwrite").status == 1
    assert cli("stats", "data", "--html", "-").out == page
    assert sorted(path.name for path in Path().iterdir()) == ["data", "page.html"]


def test_index(cli):
    Path("ab").write_bytes(T(b"a", b"bb"))
    [path] = cli("index", "ab", "--json").json["paths"]
    assert Path(path).read_text() == "0 17\n17 18\n"
    assert cli("index", "ab", "-o", "ab.idx").err == "pbstream: indexed 2 records in ab.idx\n"
    assert cli("index", "ab", "-o", "ab.idx").status == 1
    assert cli("index", "ab", "-o", "ab", "--overwrite").status == 1
    assert cli("count", "ab").out == "2\n"
    pbstream.write("ab.gz", [b"a"])
    assert "indexed 1 record in ab.gz" in cli("index", "ab.gz").err  # it carries its own table


@pytest.mark.parametrize("part", [["--where", "id >= 0"], ["--limit", "5"]])
def test_a_misspelt_feature_is_refused_though_only_some_records_are_read(cli, data, part):
    result = cli("stats", data, "--columns", "nmae", *part)
    assert result.status == 1 and "no record has" in result.err and "'name'" in result.err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl.gz", '\ufeff\n{"a": 1}\r\n \t\r\n{}\n\n'),
        ("a.txtpb.gz", "\ufeff# one\nfeatures {}\n\n # empty message \r\n# empty messages\n"),
    ],
)
def test_index_counts_no_blank_line_or_comment(cli, name, text):
    with gzip.open(name, "wb") as file:
        file.write(text.encode())
    assert cli("index", name, "--json").json["records"] == 2
    assert pbstream.count(name, Example) == len(pbstream.Dataset(name, Example)) == 2
