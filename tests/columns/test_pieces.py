"""An iterable of pieces, each of which leaves something open when it is seen alone."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from google.protobuf.descriptor_pb2 import SourceCodeInfo

import pbstream
from pbstream.protos import Event, Example

ROWS = [{"tokens": [5, 8, 13], "mask": [1, 1, 0]}, {"tokens": [2, 3], "mask": [1, 0]}]


def written(data, message_type=Example):
    pbstream.write_batches(file := io.BytesIO(), data, message_type)
    records = list(pbstream.read(io.BytesIO(file.getvalue()), message_type))
    return list(map(pbstream.to_dict, records)) if message_type is Example else records


@pytest.mark.parametrize("container", [list, iter])
def test_dicts_that_could_be_rows_or_columns_are_refused(container, tmp_path):
    boxes = [{"label": [1, 2], "box": [[0.0, 0.5], [0.5, 1.0]]}]
    for rows in ROWS, boxes:
        with pytest.raises(pbstream.Error, match=r"could be one record.*from_pylist"):
            written(container(rows))
        with pytest.raises(pbstream.Error, match="could be one record"):
            pbstream.convert(container(rows), tmp_path / "out", Example)
    with pytest.raises(pbstream.Error, match="could be one record"):
        written(container([{"path": [1, 2], "span": [3, 4]}]), SourceCodeInfo.Location)
    assert not list(tmp_path.iterdir())


def test_the_advice_gives_each_reading():
    assert written(pa.Table.from_pylist(ROWS)) == ROWS
    assert [row["tokens"] for row in written(map(pa.table, ROWS))] == [[5], [8], [13], [2], [3]]


@pytest.mark.parametrize("container", [list, iter])
def test_dicts_that_can_only_be_columns_are_taken(container):
    ids = [{"id": [1]}, {"id": [2]}, {"id": [3]}, {"id": [4]}]
    assert written({"id": [1, 2, 3, 4]}) == written(container(ids)) == ids
    assert written(container([{"id": np.array([1, 2])}, {"id": [3, 4]}])) == ids
    assert written(container([{"id": [1, None]}])) == [{"id": [1]}, {}]
    assert written(container([{"id": [[1], [2, 3]]}])) == [{"id": [1]}, {"id": [2, 3]}]
    assert written(container([{"step": [1, 2]}]), Event) == [Event(step=1), Event(step=2)]


def test_integers_stay_integers_in_a_later_chunk_with_gaps():
    text = "user,stars\n1,1.5\n2,2\n,3\n12345678901,\n"
    rows = written(pd.read_csv(io.StringIO(text), chunksize=2))
    assert [repr(row.get("user")) for row in rows] == ["[1]", "[2]", "None", "[12345678901]"]
    assert [repr(row.get("stars")) for row in rows] == ["[1.5]", "[2.0]", "[3.0]", "None"]


@pytest.mark.parametrize("dtype", ["Int64", object])
def test_integers_with_gaps_that_pandas_has_kept(dtype):
    frame = pd.DataFrame({"user": pd.Series([2**60 + 1, None], dtype=dtype)})
    assert written(frame) == [{"user": [2**60 + 1]}, {}]


def test_pieces_for_a_merge_are_columns_since_their_rows_are_counted(tmp_path):
    def doubled(batch):
        yield {"twice": [2 * n for [n] in batch["n"].to_pylist()]}

    pbstream.write(tmp_path / "in", [{"n": 1}, {"n": 2}])
    pbstream.convert(tmp_path / "in", tmp_path / "out", Example, map_batches=doubled, columns=["n"])
    assert pbstream.read_table(tmp_path / "out", Example)["twice"].to_pylist() == [[2], [4]]


@pytest.mark.slow
@pytest.mark.parametrize("container", [list, iter])
def test_several_hugging_face_datasets_with_a_transform(container):
    dataset = pytest.importorskip("datasets").Dataset.from_list(ROWS)
    lengths = dataset.with_transform(lambda batch: {"n": list(map(len, batch["tokens"]))})
    assert written(container([lengths, lengths])) == [{"n": [3]}, {"n": [2]}] * 2
    with pytest.raises(pbstream.Error, match="could be one record"):
        written(container([lengths, *ROWS]))
