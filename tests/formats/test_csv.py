"""CSV and TSV, as programs, spreadsheets and people save them."""

import gzip
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import pbstream
from pbstream.formats.csv import rows
from pbstream.protos import Example

CLEAN = 'id,zip,fare,name\n1,007,1.5,Zoë\n2,120,,"a, ""b"""\n3,999,3,NA\n'
ROWS = [
    {"id": [1], "zip": [b"007"], "fare": [1.5], "name": ["Zoë".encode()]},
    {"id": [2], "zip": [b"120"], "name": [b'a, "b"']},
    {"id": [3], "zip": [b"999"], "fare": [3.0], "name": [b"NA"]},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="a.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def read(source, **options):
    return [pbstream.to_dict(each) for each in pbstream.read(source, Example, **options)]


def delimited(mark):
    return CLEAN.replace(",", mark).replace(f"a{mark} ", "a, ")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
        CLEAN.replace("\n2", "\n,,,\n2") + ",,,\n,,,\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("id,zip", '"id", zip ').replace("1.5", " 1.5 ").replace("120,", "120,NA"),
        delimited("\t"),
        delimited("|"),
        delimited(";").replace("1.5", "1,5"),
        "sep=;\n" + delimited(";"),
        delimited(", "),
    ],
)
def test_ways_of_saving_give_the_same_records(text):
    found = read(saved(text))
    assert found == ROWS and type(found[2]["fare"][0]) is float
    assert pbstream.count("a.csv") == 3


def test_other_names_compression_and_streams():
    assert read(saved(delimited("\t"), "a.tsv")) == ROWS
    assert read(saved(gzip.compress(CLEAN.encode()), "a.CSV.gz")) == ROWS
    assert read(io.BytesIO(CLEAN.encode()), framing="csv") == ROWS
    assert read(saved("a, b\n1, x y\n")) == [{"a": [1], "b": [b"x y"]}]
    assert read(saved('"a", "b"\n"x, ""y""" , 5 "z"\n'))[0]["b"] == [b'5 "z"']
    assert read(saved('5",b\n1,2"\n')) == [{'5"': [1], "b": [b'2"']}]
    assert read(saved(",a\n0,TRUE\n")) == [{"index": [0], "a": [1]}]
    assert read(saved("a,b\n")) == read(saved("")) == read(saved("\n")) == []


@pytest.mark.parametrize(
    "cell", ["0x10", "+4912345", "1_000", "1" * 25, str(2**63 + 1), "00.5", "2024-05-01"]
)
def test_what_a_number_would_change_stays_text(cell):
    assert read(saved(f"a\n1\n{cell}\n")) == [{"a": [b"1"]}, {"a": [cell.encode()]}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.encode("cp1252"), "save the file as UTF-8"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("Fares\n" + CLEAN, "if the first line is a title"),
        ("Fares,,,\n" + CLEAN, "if the first line is a title"),
        ("1,2.5\n3,4\n", "add a header"),
        ("a,b\n1,2\n3,4" + "\0" * 99, "record 1: the file ends in zero bytes"),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        ('a,b\n1,2\n3,"x\n4,y\n', "record 1: the file ends inside a quoted value"),
        ('a,b\n1,2\n3,"x\n4,y\n5,"z"\n', "record 1: a cell starts with a quote that does not"),
        ('"a"\tb\n1\t"Hi" she said', "record 0: a cell starts with a quote that does not"),
        ('a\tb\n1\t"x"\n2\t"Hi she sa', "record 1: the file ends inside a quoted value"),
        ('"a,b\n1,2\n', "in the header, a cell starts with a quote"),
        ("a,b\n1,2\n3\n", "record 1: the row has 1 cells, but the header has 2"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(text, cause):
    for front in read, pbstream.count:
        with pytest.raises(pbstream.RecordError, match=cause):
            front(saved(text))


@pytest.mark.parametrize(
    "cell", ["1,234.5", "1.234,5", "1 234", "(3)", "3-", "\u22123", "#DIV/0!", "\uff13"]
)
def test_numbers_as_a_spreadsheet_shows_them_are_not_guessed_at(cell):
    with pytest.raises(pbstream.Error, match="column 'a' has numbers as a spreadsheet shows them"):
        read(saved(f'a,b\n1.5,x\n"{cell}",y\n'))
    table = pbstream.read_table("a.csv", Example, schema={"a": pa.string()})
    assert table["a"].to_pylist() == ["1.5", cell]
    assert read("a.csv", select="b") == [{"b": [b"x"]}, {"b": [b"y"]}]


@pytest.mark.parametrize("cell", [str(2**60), f"{2**60}.000000", str(2**63 - 1024)])
@pytest.mark.parametrize("row", range(4))
def test_nineteen_digits_among_floats_are_a_number_in_any_row(cell, row):
    cells = ["1.5"] * 4
    cells[row] = cell
    path = saved("\n".join(["a", *cells]))
    found = read(path, on_error="skip")  # float32 would change some of these
    assert found.count({"a": [1.5]}) == 3


def typed(kind):
    Path(f"{kind}.proto").write_text(f'syntax = "proto3"; message Row {{ {kind} a = 1; }}')
    return pbstream.message_type("Row", f"{kind}.proto")


def column(kind):
    """What a field of this type takes from a.csv, and the rows that are faults."""
    errors = []
    found = [row.a for row in pbstream.read("a.csv", typed(kind), on_error=errors.append)]
    return found, [error.index for error in errors]


@pytest.mark.parametrize("piece_size", [16, 1 << 20])
@pytest.mark.parametrize("cell", [str(2**53 + 1), str(-(2**60) - 1), f"{2**60 + 1}.00"])
@pytest.mark.parametrize(("mark", "point"), [",.", ";,"])
def test_a_long_integer_beside_decimals_is_not_rounded(cell, mark, point, piece_size, monkeypatch):
    monkeypatch.setattr(rows, "PIECE_SIZE", piece_size)
    cells = [each.replace(".", point) for each in (cell, "2.0", "1e+10", "0.5")]
    saved(f"a{mark}\n" + "".join(f"{each}{mark}\n" for each in cells))
    with pytest.raises(pbstream.Error, match=f"'a' has decimals, but .* cannot hold {cell}"):
        read("a.csv")
    assert column("int64") == ([int(cell.partition(".")[0]), 2, 10**10], [3])
    assert column("double") == ([2, 1e10, 0.5], [0])
    assert column("string") == (cells, [])
    pbstream.convert("a.csv", "out", schema={"a": pa.float32()})
    assert read("out")[0] == {"a": [float(np.float32(cell))]}


def test_a_float_field_rounds_decimals_but_no_integer_and_nothing_to_infinity():
    saved(f"a\n0.5\n{2**24 + 1}\n{2**24 + 2}\n123456790.0\n1e999\n-inf\n")
    assert column("float") == ([0.5, 2**24 + 2, 123456792, -np.inf], [1, 4])
    assert column("double") == ([0.5, 2**24 + 1, 2**24 + 2, 123456790, -np.inf], [4])
    with pytest.raises(pbstream.Error, match="1e999 is beyond the range"):
        read("a.csv", on_error="skip")
    saved(f"a\n{2**64 + 1}\n{2**64}\n")
    assert column("double") == column("float") == ([2**64], [0])


def test_a_long_decimal_in_a_table_is_not_rounded_to_a_double():
    table = pa.table({"a": pa.array([2**60, 2**60 + 1], pa.decimal128(30, 2))})
    with pytest.raises(pbstream.DecodeError, match=f"record 1: .* cannot hold {2**60 + 1}"):
        pbstream.convert(table, "out", schema={"a": pa.float64()})


def test_a_point_that_may_stand_for_thousands_is_not_guessed_at():
    saved("a;b\n1.000;x\n950;y\n2.500;z\n")
    for schema in None, {"a": pa.int64()}:
        with pytest.raises(pbstream.Error, match=r"column 'a' .* may stand for thousands"):
            pbstream.convert("a.csv", "out", schema=schema, on_error="skip")
    table = pbstream.read_table("a.csv", Example, schema={"a": pa.float32()})
    assert table["a"].to_pylist() == [1, 950, 2.5]
    for text in "a,b\n2.500,x\n", "a;b\n2.500;x\n0.125;y\n", "a;b\n2.500;x\n1.5;y\n":
        assert read(saved(text))[0]["a"] == [2.5]


@pytest.mark.parametrize("cells", [["1.000", "950"], ["0,5", str(2**60 + 1)]])
def test_the_command_shows_doubtful_numbers_as_they_are_written(cells):
    saved("a;b\n" + "".join(f"{cell};x\n" for cell in cells))
    command = [sys.executable, "-m", "pbstream", "cat", "a.csv", "--plain"]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    assert [json.loads(line)["a"] for line in lines] == [[cell] for cell in cells]


FARES = "id,name,fare\n1,Ann,1.5\n2,Bob,2\n3,Cy,4\n"


@pytest.mark.parametrize("piece_size", [16, 1 << 20])
@pytest.mark.parametrize("totals", ["Total,,7.5", "Total,,", "Gesamt,,7.5\n,,", ",TOTAL:,7.50"])
def test_a_row_of_totals_is_a_fault_of_its_own(totals, piece_size, monkeypatch):
    monkeypatch.setattr(rows, "PIECE_SIZE", piece_size)
    clean = read(saved(FARES))
    for front in read, pbstream.count:
        with pytest.raises(pbstream.DecodeError, match="record 3: the last row holds totals"):
            front(saved(FARES + totals))
    assert read("a.csv", on_error="skip") == clean
    assert [row for n in (0, 1) for row in read("a.csv", shard=(n, 2), on_error="skip")] == clean


def test_a_last_row_that_is_only_like_totals_is_a_record():
    assert read(saved("firm,n\nBP,1\nShell,2\nTotal,5\n"))[2] == {"firm": [b"Total"], "n": [5]}
    assert read(saved("gene,n\n1,1\n2,2\nX,5\n"))[2] == {"gene": [b"X"], "n": [5]}
    assert read(saved("id,size\n1,38\n2,40\n3,XL\n"))[2] == {"id": [3], "size": [b"XL"]}
    assert len(read(saved("firm,plants,year\nShell,1,1907\nBP,1,1909\nTotal,2,1924\n"))) == 3


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        (FARES.replace("\n", "\n,,EUR\n", 1), "fare", "'EUR' in the first row"),
        (FARES + "Source: the 2024 report,,\n", "id", "'Source: the 2024 report' in the last row"),
    ],
)
def test_units_or_a_note_do_not_make_numbers_text(text, column, cause):
    with pytest.raises(pbstream.Error, match=f"column '{column}' is numbers, but for {cause}"):
        read(saved(text))
    assert len(pbstream.read_table("a.csv", Example, schema={column: pa.string()})) == 4
    assert len(read([saved("id,fare\nx,y\n", "b.csv"), "a.csv"])) == 5


@pytest.mark.parametrize("piece_size", [16, 1 << 20])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_header_that_repeats_is_no_record(mark, piece_size, monkeypatch):
    monkeypatch.setattr(rows, "PIECE_SIZE", piece_size)
    for text in FARES, '"text","label"\nfine,good\n':
        clean, errors = read(saved(text)), []
        assert read(saved(text + "ragged\n" + mark + text), on_error=errors.append) == clean * 2
        assert [error.index for error in errors] == [len(clean), len(clean) + 1]
        assert "repeats the header" in str(errors[1])
    with pytest.raises(pbstream.Error, match="column 'id' is numbers, but for its own name"):
        read(saved(f"id\n1\n{mark}id\n2\n"))
    assert len(read(saved("word,n\nan,1\nword,2\nthe,3\n"))) == 3


@pytest.mark.parametrize(
    "text", [",0,1\n0,1,0\n1,0,1\n", "0,1\n1,0\n0,1\n", ",A,B\n0,B,A\n1,A,B\n"]
)
def test_values_that_are_the_columns_names_are_records(text):
    assert len(read(saved(text))) == 2
    if text.startswith(","):
        with pytest.raises(pbstream.DecodeError, match="record 2: the row repeats the header"):
            read(saved(text * 2))


@pytest.mark.parametrize(
    "cells",
    [
        ['"Hi" she said', '"whole"', "plain"],
        ['"never closed', "plain", "more"],
        ['"opens here', "plain", 'closes here"'],
    ],
)
@pytest.mark.parametrize("ending", ["", "\r\n"])
def test_quotes_are_text_in_tsv_that_was_written_without_quoting(cells, ending, monkeypatch):
    monkeypatch.setattr(rows, "PIECE_SIZE", 20)
    saved("n\ttext\n" + "\n".join(f"{n}\t{c}" for n, c in enumerate(cells)) + ending, "a.tsv")
    expected = [{"n": [n], "text": [cell.encode()]} for n, cell in enumerate(cells)]
    assert [row for n in range(3) for row in read("a.tsv", shard=(n, 3))] == expected
    assert (read("a.tsv"), pbstream.count("a.tsv")) == (expected, 3)


def test_quoted_tsv_that_is_cut_at_a_line_break_in_a_cell():
    saved('id\ttext\n1\t"say ""hi"""\n2\t"cut off\n', "a.tsv")
    with pytest.raises(pbstream.TruncatedError):
        read("a.tsv")
    assert read("a.tsv", on_error="skip") == [{"id": [1], "text": [b'say "hi"']}]


def test_quoted_tsv_keeps_its_tabs_and_a_header_may_be_unquoted():
    assert read(saved('a\tb\n1\t"x\ty\nz"\n', "a.tsv")) == [{"a": [1], "b": [b"x\ty\nz"]}]
    assert read(saved('"a" x\tb\n1\t"y"\n', "a.tsv")) == [{'"a" x': [1], "b": [b'"y"']}]


def test_a_column_has_one_type_in_every_piece_and_file(monkeypatch):
    monkeypatch.setattr(rows, "PIECE_SIZE", 64)
    saved("x,y\n" + "1,1\n" * 100, "d/k=1/a.csv")
    saved("y,x\n" + "1,1\n" * 100 + "01,0.5\n", "d/k=2/b.csv")
    scan = pickle.loads(pickle.dumps(pbstream.Scan("d", Example)))
    table = pa.Table.from_batches(scan.batches(scan.splits(100)))
    assert table.slice(0, 1).to_pylist() == [{"k": [1], "x": [1.0], "y": [b"1"]}]
    assert table.slice(200).to_pylist() == [{"k": [2], "x": [0.5], "y": [b"01"]}]


def test_pieces_end_outside_quotes_and_a_bad_row_costs_only_itself(monkeypatch):
    monkeypatch.setattr(rows, "PIECE_SIZE", 50)
    cells = ['5" disk', '"two\nlines"', '"""\n,"""', "plain"]
    lines = [f"{n},{cells[n % 4]}" if n % 7 else "ragged\n\n," for n in range(1, 200)]
    saved("n,text\n" + "\n".join(lines))
    texts = [b'5" disk', b"two\nlines", b'"\n,"', b"plain"]
    good = [{"n": [n], "text": [texts[n % 4]]} for n in range(1, 200) if n % 7]
    for shares in 1, 5:
        errors = []
        found = [read("a.csv", shard=(n, shares), on_error=errors.append) for n in range(shares)]
        assert [row for share in found for row in share] == good
        assert [error.index + 1 for error in errors] == list(range(7, 200, 7))


def test_schema_gives_types():
    saved("zip,n,big\n120,007,1700000001.5\n130,x,2\n")
    schema, errors = {"zip": pa.string(), "n": pa.int64(), "big": pa.float32()}, []
    pbstream.convert("a.csv", "out", schema=schema, on_error=errors.append)
    assert read("out") == [{"zip": [b"120"], "n": [7], "big": [1700000000.0]}]
    assert [error.index for error in errors] == [1] and "'n'" in str(errors[0])
    table = pbstream.read_table("a.csv", Example, schema={"zip": pa.string()})
    assert table["zip"].to_pylist() == ["120", "130"]
    with pytest.raises(pbstream.DecodeError, match="float32 would change"):
        read("a.csv")
    with pytest.raises(pbstream.Error, match="zpi"):
        pbstream.convert("a.csv", "other", schema={**schema, "zpi": pa.string()}, on_error="skip")


def test_fields_give_types():
    Path("p.proto").write_text(
        'syntax = "proto3"; import "google/protobuf/timestamp.proto"; enum E { A = 0; B = 1; }'
        "message Row { string zip = 1; uint64 n = 2; double x = 3; bool ok = 4; E e = 5;"
        "google.protobuf.Timestamp at = 6; int32 whole = 7; }"
    )
    row = pbstream.message_type("Row", "p.proto")
    saved(f"zip,n,x,ok,e,at,whole\n120,{2**64 - 1},0.1,TRUE,B,1970-01-01T01:00:05+01:00,3.0\n")
    assert list(pbstream.read("a.csv", row)) == [
        row(zip="120", n=2**64 - 1, x=0.1, ok=True, e="B", at={"seconds": 5}, whole=3)
    ]


def test_it_is_no_target():
    with pytest.raises(pbstream.Error, match=r"does not write \.tsv"):
        pbstream.write("a.tsv", [b""])
