"""Tables in memory as the source of `convert`."""

import io

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pbstream
from pbstream.protos import Example

COLUMNS = {"id": list(range(1000)), "x": [n / 2 for n in range(1000)]}
TABLE = pa.table(COLUMNS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "make",
    [
        lambda: TABLE,
        lambda: COLUMNS,
        lambda: pd.DataFrame(COLUMNS),
        lambda: pl.DataFrame(COLUMNS),
        lambda: np.rec.fromarrays(list(COLUMNS.values()), names=list(COLUMNS)),
        lambda: TABLE.to_batches(7),
        lambda: iter(TABLE.to_batches(7)),
        lambda: dict(enumerate(TABLE.to_batches(7))).values(),
        lambda: TABLE.to_reader(300),
        lambda: duckdb.from_arrow(TABLE),
        lambda: pd.read_csv(io.StringIO(pd.DataFrame(COLUMNS).to_csv(index=False)), chunksize=300),
    ],
)
@pytest.mark.parametrize("message_type", [Example, None])
def test_whatever_write_batches_takes(make, message_type):
    pbstream.write_batches("expected", TABLE.slice(0, 900).select(["x"]), Example)
    summary = pbstream.convert(make(), "out@2", message_type, where="id < 900", drop="id")
    assert (summary.read, summary.written) == (1000, 900)
    assert list(pbstream.read("out@2", Example)) == list(pbstream.read("expected", Example))


@pytest.mark.parametrize("name", ["type", "dtype", "read"])
def test_a_column_named_like_an_attribute(name):
    pbstream.convert(pd.DataFrame({name: [1, 2]}), "out")
    assert pbstream.read_table("out", Example).to_pydict() == {name: [[1], [2]]}


@pytest.mark.parametrize("data", [[{"a": 1}, {"a": 2}], {"a": 1, "b": [2]}])
def test_rows_are_not_taken_for_weights(data):
    with pytest.raises(pbstream.Error, match=r"column 'a' is one int.*from_pylist"):
        pbstream.convert(data, "out")


def test_a_function_and_a_schema():
    def double(example):
        return pbstream.update(example, {"id": 2 * pbstream.to_dict(example)["id"][0]}) or example

    pbstream.convert({"id": ["1", "2"]}, "out", Example, map=double, schema={"id": pa.int64()})
    assert pbstream.read_table("out", Example)["id"].to_pylist() == [[2], [4]]


def test_a_row_that_does_not_fit_is_a_fault():
    errors = []
    summary = pbstream.convert({"x": [0.5, 1700000001.5, 2.0]}, "out", on_error=errors.append)
    assert summary.written == 2
    assert [(error.path, error.index) for error in errors] == [("<dict>", 1)]


def test_a_misspelt_name_is_refused():
    for source in TABLE, TABLE.to_reader():
        with pytest.raises(pbstream.Error, match="no record has"):
            pbstream.convert(source, "out", Example, where="di < 5")


def test_paths_in_a_series_or_an_iterator_stay_paths():
    pbstream.write("in", [b"a"])
    for number, source in enumerate([pd.Series(["in", "in"]), iter(["in", "in"])]):
        assert pbstream.convert(source, f"out{number}").written == 2


def test_other_readers_do_not_take_the_columns_for_paths():
    with pytest.raises(pbstream.Error, match="a source only for convert"):
        pbstream.read(pd.DataFrame(COLUMNS))
