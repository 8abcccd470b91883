"""Full batches for `map_batches`, and `finish()`."""

import pyarrow as pa
import pytest

import pbstream
from pbstream import convert
from pbstream.protos import Example
from tests.jobs.rows import ROWS, id_of, ids, row


def sizes_of(source, target, **options):
    sizes = []

    def note(batch):
        sizes.append(len(batch))
        return batch

    return sizes, convert(source, target, Example, map_batches=note, jobs=1, **options)


def test_batches_are_full_after_a_filter_and_across_files(tmp_path):
    pbstream.write(tmp_path / "in@50", map(row, range(500)))
    options = {"where": "id % 2 == 0", "batch_size": 240}
    sizes, summary = sizes_of(tmp_path / "in@50", tmp_path / "out", **options)
    assert (sizes, summary.read, summary.dropped) == ([240, 10], 500, 250)
    assert ids(tmp_path / "out") == list(range(0, 500, 2))


def test_batches_of_large_records_are_full(tmp_path):
    records = (pbstream.example({"id": n, "x": bytes(50_000)}) for n in range(130))
    pbstream.write(tmp_path / "in", records)
    sizes, _ = sizes_of(tmp_path / "in", tmp_path / "out", batch_size=64)
    assert sizes == [64, 64, 2]


def test_a_limit_counts_only_what_was_read_up_to_it(source, tmp_path):
    options = {"where": "label == 3", "batch_size": 8, "limit": 20, "columns": ["id"]}
    sizes, summary = sizes_of(source, tmp_path / "out", **options)
    assert (sizes, summary.read, summary.written, summary.dropped) == ([8, 8, 8], 194, 20, 174)


class Sevens:
    """Holds records back, as a function does that calls a model on groups of them."""

    def setup(self):
        self.held = []

    def __call__(self, example):
        self.held.append(example)
        return self.finish() if len(self.held) == 7 else []

    def finish(self):
        held, self.held = self.held, []
        return held


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_finish_gives_back_what_a_function_holds(source, tmp_path, jobs):
    summary = convert(source, tmp_path / "out", Example, map=Sevens(), select="id", jobs=jobs)
    assert (summary.read, summary.written, summary.dropped) == (ROWS, ROWS, 0)
    assert list(pbstream.read(tmp_path / "out", Example, as_dict=True)) == [
        {"id": [n]} for n in range(ROWS)
    ]


def test_finish_of_map_batches_returns_rows(source, tmp_path):
    class Counting:
        rows = 0

        def __call__(self, batch):
            self.rows += len(batch)
            return []

        def finish(self):
            rows, self.rows = self.rows, 0
            return pa.table({"id": [rows]})

    convert(source, tmp_path / "out", Example, map_batches=Counting(), sort_by="id", jobs=1)
    assert sum(ids(tmp_path / "out")) == ROWS


def test_a_failure_in_finish_is_never_skipped(source, tmp_path):
    class Failing(Sevens):
        def __call__(self, example):
            return example if id_of(example) else []

        def finish(self):
            raise ValueError("lost")

    with pytest.raises(pbstream.FunctionError, match=r"Failing.finish\(\) raised ValueError: lost"):
        convert(source, tmp_path / "out", Example, map=Failing(), on_error="skip", jobs=1)
