import os

import pyarrow as pa
import pytest

import pbstream
from pbstream.protos import Example

pl = pytest.importorskip("polars")
from pbstream.polars import scan  # noqa: E402

ID, LABEL = pl.col("id"), pl.col("label")
QUERIES = {
    "all": lambda frame: frame,
    "filter": lambda frame: frame.filter(LABEL < 3),
    "filter on another column": lambda frame: frame.filter(LABEL == 3).select("name"),
    "limit": lambda frame: frame.head(17),
    "no rows": lambda frame: frame.head(0),
    "limit, then filter": lambda frame: frame.head(25).filter(LABEL == 3),
    "filter, then limit": lambda frame: frame.filter(LABEL == 3).head(25),
    "slice": lambda frame: frame.slice(95, 10),
    "tail": lambda frame: frame.tail(3),
    "filter on a whole column": lambda frame: frame.filter(ID.mean() < ID),
    "filter that keeps nothing": lambda frame: frame.filter(ID < 0).select("name"),
    "order of columns": lambda frame: frame.select("name", "id"),
    "count": lambda frame: frame.select(pl.len()),
    "count of some": lambda frame: frame.filter(LABEL == 3).select(pl.len()),
    "row numbers": lambda frame: frame.with_row_index().filter(LABEL == 3).select("index"),
    "read twice": lambda frame: pl.concat([frame.head(2), frame.filter(ID > 997)]),
}


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("options", [{}, {"where": "id % 7 > 0", "limit": 20}])
@pytest.mark.parametrize("query", QUERIES)
def test_a_query_gives_what_it_would_on_a_table(source, query, options, engine):
    options = {"schema": "infer", **options}
    table = pl.DataFrame(pbstream.read_table(source, Example, **options))
    lazy = scan(source, Example, batch_size=7, **options)
    assert QUERIES[query](lazy).collect(engine=engine).equals(QUERIES[query](table))


def test_a_late_feature_is_a_column_from_the_start(source):
    lazy = scan(source, Example, with_filename=True)
    assert lazy.select("late").head(1).collect().to_dicts() == [{"late": None}]
    assert lazy.select("filename", "late").collect().row(-1) == (source, [0.5])


def test_only_the_columns_of_a_query_are_decoded(source):
    lazy = scan(source, Example, schema={"id": pa.int8(), "label": pa.int8()})
    assert lazy.select(LABEL.max()).collect().item() == 9
    with pytest.raises(pbstream.DecodeError, match=r"record 128.*'id'"):
        lazy.collect()


def test_nothing_past_the_limit_is_read(source, tmp_path):
    pbstream.write(last := tmp_path / "last.tfrecord", [pbstream.example({"other": 1})])
    lazy = scan([source, last], Example)
    assert "other" in lazy.collect_schema()
    os.remove(last)
    assert lazy.head(5).select("other").collect().height == 5


def test_damage_is_our_error(source, damage):
    with pytest.raises(pbstream.CorruptError) as caught:
        scan(source, Example).collect()
    assert (caught.value.path, caught.value.offset) == (source, damage)
    assert scan(source, Example, on_error="skip").collect().height == 999


def test_a_misspelt_name_is_refused(source):
    with pytest.raises(pbstream.Error, match="lable"):
        scan(source, Example, where="lable < 3").head(1).collect()


def test_any_message_type_comes_back_whole(moderns, tmp_path):
    Modern = type(moderns[0])
    pbstream.write(tmp_path / "in.pb", moderns)
    lazy = scan(tmp_path / "in.pb", Modern)
    pbstream.write_batches(tmp_path / "out.pb", lazy.select(pl.exclude("maybe")).collect(), Modern)
    assert list(pbstream.read(tmp_path / "out.pb", Modern)) == moderns
