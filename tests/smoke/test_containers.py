from pathlib import Path

import pytest

import pbstream
from pbstream.protos import Example


@pytest.mark.parametrize("name", ["a.riegeli", "a.array_record"])
def test_chunked_files(examples, name):
    pbstream.write(name, examples)
    assert list(pbstream.read(name, Example)) == list(pbstream.Dataset(name, Example)) == examples


def test_csv_and_tables_in_memory():
    Path("a.csv").write_text("zip;x\n007;1,5\nragged\n;\n120;\n")
    table = pbstream.read_table("a.csv", Example, on_error=lambda error: None)
    assert table.to_pydict() == {"x": [[1.5], None], "zip": [[b"007"], [b"120"]]}
    assert pbstream.convert(table, "out", Example, where="x > 1").written == 1
