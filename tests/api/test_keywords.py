"""Options show in signatures, and wrong ones are refused with advice."""

import inspect
import io
import pydoc
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pbstream
from pbstream.protos import Example
from tests.cli.conftest import cli  # noqa: F401

INNER = {"block_size", "documents", "meter", "parses", "subshard", "wanted", "writing"}


FRONTS = ["pbstream", "pbstream.beam", "pbstream.polars", "pbstream.spark", "pbstream.tfds"]
FRONTS += ["pbstream.beam.yaml"]
FRONTS += [pytest.param(f"pbstream.{name}", marks=pytest.mark.slow) for name in ("ray", "torch")]
RESULTS = {"Position", "Statistics", "Batch", "Masked", "Ragged"}


@pytest.mark.parametrize("module", FRONTS)
def test_every_option_is_spelt_out_with_its_type(module):
    package = pytest.importorskip(module, exc_type=ImportError)
    for name in set(package.__all__) - RESULTS:
        thing = getattr(package, name)
        if name.endswith(("Error", "Reader")):
            continue
        parameters = inspect.signature(thing).parameters
        for parameter in parameters.values():
            assert parameter.kind is not parameter.VAR_KEYWORD, name
            assert parameter.annotation is not parameter.empty, name
            assert "ForwardRef" not in str(parameter) and parameter.name not in INNER
        if name.endswith("_one"):
            with pytest.raises(pbstream.Error, match="did you mean framing="):
                thing(io.BytesIO(), None, frameing="tfrecord")
            continue
        if any(each.kind is each.KEYWORD_ONLY for each in parameters.values()):
            with pytest.raises(pbstream.Error, match="has no option 'zzz'"):
                thing(zzz=1)
        if re.match("(?i)read|scan|count|statistics|infer|(batch)?dataset", name):
            assert {"limit", "start"} <= parameters.keys(), name


def test_help_shows_options_and_their_defaults():
    shown = pydoc.render_doc(pbstream.read_table, renderer=pydoc.plaintext)
    assert "limit: int | None = None" in shown and "with_filename: bool = False" in shown


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: pbstream.write("out", [], num_shards=4), "out@8"),
        (lambda: pbstream.Writer("out", compression_type="GZIP"), "did you mean compression="),
        (lambda: pbstream.read("in", Example, wher="a"), "did you mean where="),
        (lambda: pbstream.read("in", Example, columns=["a"]), "did you mean select="),
        (lambda: pbstream.read_table("in", Example, meter=print), "has no option 'meter'"),
        (lambda: pbstream.convert("in", "out", n_jobs=2), "did you mean jobs="),
        (lambda: pbstream.Dataset("in", zzz=1), "its options are source, message_type"),
    ],
)
def test_an_unknown_option_leads_to_ours(call, advice):
    with pytest.raises(pbstream.Error, match=advice):
        call()


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a@2.avro", "a.tfrecord.7z", "{x}/a.parquet"])
def test_a_target_that_would_mislead_is_refused(tmp_path, name):
    pbstream.write(source := tmp_path / "in", [b""])
    with pytest.raises(pbstream.Error, match=r"does not write|nothing fills|not written"):
        pbstream.write(tmp_path / name, [b""])
    with pytest.raises(pbstream.Error, match=r"does not write|nothing fills|not written"):
        pbstream.convert(source, tmp_path / name, Example)
    assert list(tmp_path.iterdir()) == [source]


def test_advice_on_a_source_names_the_option_of_a_job(tmp_path):
    (tmp_path / "in").write_bytes(pbstream.example({"a": 1}).SerializeToString())
    with pytest.raises(pbstream.CorruptError, match='add input_framing="single"'):
        pbstream.convert(tmp_path / "in", tmp_path / "out")
    assert pbstream.convert(tmp_path / "in", tmp_path / "out", input_framing="single").written == 1


def test_the_command_bounds_shards(cli, tmp_path):  # noqa: F811
    pbstream.write(tmp_path / "in", [bytes(84)] * 10)
    done = cli("convert", tmp_path / "in", tmp_path / "out@*", "--max-bytes", 400, "--json")
    assert [pbstream.count(path) for path in done.json["paths"]] == [4, 4, 2]


def test_cat_stops_at_a_fault_in_a_table(cli, tmp_path):  # noqa: F811
    values = [2**40 if n == 5 else n for n in range(1000)]
    pq.write_table(pa.table({"value": values}), tmp_path / "in.parquet")
    done = cli("cat", tmp_path / "in.parquet", "--type", "google.protobuf.wrappers_pb2:Int32Value")
    assert (done.status, len(done.rows)) == (1, 5) and "record 5" in done.err
