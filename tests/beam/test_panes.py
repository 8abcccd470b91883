"""Unbounded writing, and watching a folder."""

import itertools
import json
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import apache_beam as beam
import pytest
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms import trigger
from apache_beam.transforms.window import FixedWindows, SlidingWindows, TimestampedValue

import pbstream
from pbstream.beam import ReadAllRecords, WriteBatches, WriteRecords, panes, writing
from pbstream.core.block import Block
from pbstream.formats.options import WriteOptions
from pbstream.protos import Example
from pbstream.storage.disk import LocalFileSystem
from pbstream.storage.hive import NULL_FOLDER
from pbstream.writing.sink import Sink
from tests.beam.runners import wait_for
from tests.beam.support import (
    IN_PROCESS,
    hidden,
    ids,
    pipeline,
    records,
    run_pipeline,
    write_examples,
)

FIRST, SECOND = "19700101T000000Z-19700101T000010Z", "19700101T000010Z-19700101T000020Z"
DIRECT = ["--runner=BundleBasedDirectRunner", "--streaming"]
ON_PRISM_AND_FLINK = [pytest.param(name, marks=pytest.mark.slow) for name in ("Prism", "Flink")]


def late_stream():
    """Each number is its own time. 3 is late, and 4 comes a day after its window."""
    stream = Stream(coder=beam.coders.VarIntCoder()).with_output_types(int)
    for numbers, watermark in ([1, 2], 5), ([6, 11], 12), ([3, 12], 86_400), ([4], 86_401):
        stream.add_elements([TimestampedValue(number, number) for number in numbers])
        stream.advance_watermark_to(watermark)
    return stream.advance_watermark_to_infinity()


def panes_in(folder):
    return sorted(sorted(ids(path)) for path in folder.iterdir())


@pytest.fixture
def streaming(request, runner):
    arguments = DIRECT
    if runner != "Direct":
        arguments = [*request.getfixturevalue("runner_named")(runner), "--streaming"]
        arguments += request.getfixturevalue("worker_threads")
        arguments += ["--number_of_execution_retries=0", "--parallelism=1"] * (runner == "Flink")
    return arguments


@pytest.mark.parametrize("runner", ["Direct", *ON_PRISM_AND_FLINK])
def test_late_records_and_repeated_firings_are_written_once(tmp_path, streaming, runner):
    with pipeline(streaming) as p:
        numbers = p | late_stream()
        examples = numbers | beam.Map(lambda number: pbstream.example({"id": number}))
        _ = examples | "Plain" >> WriteRecords(
            tmp_path / "plain/{window}/part@*.pb.gz", triggering_frequency=10
        )
        eager = beam.WindowInto(
            FixedWindows(10),
            trigger=trigger.AfterWatermark(early=trigger.AfterCount(1), late=trigger.AfterCount(1)),
            accumulation_mode=trigger.AccumulationMode.ACCUMULATING,
            allowed_lateness=60,
        )
        target = tmp_path / "eager/odd={odd}/part@2.tfrecord"
        _ = examples | eager | "Eager" >> WriteRecords(target, partition_by={"odd": "id % 2"})
        _ = (
            numbers
            | beam.Map(lambda number: {"id": [number]})
            | WriteBatches(tmp_path / "tables/t.parquet", Example, triggering_frequency=10)
        )
    if runner != "Flink":  # which may put late records into one bundle with others
        assert panes_in(tmp_path / "plain" / FIRST) == [[1, 2, 6], [3], [4]]
    assert sorted(ids(tmp_path / "plain" / FIRST)) == [1, 2, 3, 4, 6]
    assert sorted(ids(tmp_path / "plain" / SECOND)) == [11, 12]
    assert sorted(ids(tmp_path / "eager/odd=0")) == [2, 4, 6, 12]
    assert sorted(ids(tmp_path / "eager/odd=1")) == [1, 3, 11]
    assert sorted(ids(tmp_path / f"tables/t-{SECOND}-*.parquet")) == [11, 12]
    assert hidden(tmp_path) == []


def test_records_do_not_wait_for_a_long_window(tmp_path):
    stream = Stream().advance_watermark_to(0)
    for payload in (b"a", b"b"):
        stream.add_elements([payload]).advance_processing_time(2 * int(time.time()))
    with pipeline(DIRECT) as p:
        days = p | stream.advance_watermark_to_infinity() | beam.WindowInto(FixedWindows(86_400))
        _ = days | WriteRecords(tmp_path / "a.tfrecord", triggering_frequency=10)
    assert sorted(map(records, tmp_path.iterdir())) == [[b"a"], [b"b"]]


def test_a_full_pane_does_not_wait_for_its_window(tmp_path, monkeypatch):
    monkeypatch.setattr(panes, "MOST_PANE_BYTES", 500_000)
    payloads = [b"%d" % number * 100_000 for number in range(10)]
    with pipeline(DIRECT) as p:
        stream = Stream().advance_watermark_to(0).add_elements(payloads)
        stream.advance_watermark_to_infinity()
        _ = p | stream | WriteRecords(tmp_path / "a.tfrecord", triggering_frequency=10)
    assert sorted(map(pbstream.count, tmp_path.iterdir())) == [4, 6]
    assert sorted(records(tmp_path)) == payloads


@pytest.mark.parametrize("name", ["part@*", "part@3"])
def test_a_pane_is_whole_and_there_once_wherever_its_commit_dies(tmp_path, monkeypatch, name):
    rename, payloads = LocalFileSystem.rename, [b"a", b"b", b"c"]
    commit = panes._Commit(partial(Sink.of, options=WriteOptions(overwrite=True)))
    for fatal in itertools.count():
        folder, calls = tmp_path / str(fatal), itertools.count()
        pane = f"{folder}/{name}", "name", [panes.packed(Block.of(payloads))]

        def dying(*arguments, calls=calls, fatal=fatal):
            rename(*arguments)
            if next(calls) == fatal:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(LocalFileSystem, "rename", dying)
            try:
                commit.process(pane)
                break
            except KeyboardInterrupt:
                pass
        try:
            assert records(folder) == payloads
        except pbstream.Error as error:
            assert isinstance(error, pbstream.NoMatchError) or name == "part@3"
        [summary] = commit.process(pane)
        files = list(map(os.stat, summary.paths))
        assert commit.process(pickle.loads(pickle.dumps(pane))) == [summary]
        assert [os.stat(path).st_ino for path in summary.paths] == [each.st_ino for each in files]
        assert records(folder) == payloads and hidden(folder) == []
    assert fatal > 2


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (DIRECT, {}, "triggering_frequency=60"),
        (DIRECT, {"triggering_frequency": "1m"}, "takes seconds"),
        (["--runner=FlinkRunner"], {"triggering_frequency": 1}, "--checkpointing_interval"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(pbstream.Error, match=message):
        _ = pipeline(arguments) | late_stream() | WriteRecords("out@*", **options)


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["Prism", "default", "Flink"])
def test_watching_a_folder(tmp_path, runner_named, worker_threads, runner):
    inbox, logs = tmp_path / "inbox", tmp_path / "logs"
    write_examples(inbox / "a.tfrecord", 20)
    pbstream.write_index(inbox / "a.tfrecord")
    (inbox / ".upload").write_bytes(b"not whole yet")
    options = ["--runner=DirectRunner", *runner_named(runner), *worker_threads]
    if runner == "Flink":  # which waits for no timer once its sources have shut down
        options += ["--number_of_execution_retries=0", "--shutdown_sources_after_idle_ms=15000"]
    options += ["--where=label < 5", "--every=1", "--poll=0.5", "--stop-after=10"]

    def send_more():
        wait_for(lambda: list(logs.glob("*/p-*")), "pane", 90)
        pbstream.write(inbox / "b@2", [{"id": 20 + label, "label": label} for label in (0, 9)])

    with ThreadPoolExecutor() as threads:  # Beam starts Prism only from the main thread
        sending = threads.submit(send_more)
        run_pipeline("stream", inbox / "*", logs / "{window}/p@*", *options)
        sending.result()
    assert sorted(ids(logs)) == [*range(5), *range(10, 15), 20]
    assert len(os.listdir(logs)) > 1


def stream_of(*bundles, times=None):
    """By default the bundles are ten seconds apart. They travel as text, which Flink can decode."""
    stream = Stream(coder=beam.coders.StrUtf8Coder()).with_output_types(str)
    stream.advance_watermark_to(0)
    for at, elements in zip(times or itertools.count(0, 10), bundles, strict=False):
        if at in (10, 20):
            stream.advance_watermark_to(at)
        stream.add_elements([TimestampedValue(json.dumps(each), at) for each in elements])
    return stream.advance_watermark_to_infinity() | beam.Map(lambda text: json.loads(text))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("{l}/p@*", {"partition_by": {"l": "lable"}}),
        ("{id}/{l}/p@*", {"partition_by": {"id": "id", "l": "lable"}, "defaults": {"id": None}}),
        ("p.parquet", {"schema": {"lable": "int64"}}),
    ],
)
@pytest.mark.parametrize("transform", [WriteRecords, WriteBatches])
def test_a_misspelt_name_fails_a_stream_before_any_pane(tmp_path, transform, name, options):
    write = transform(tmp_path / name, Example, triggering_frequency=10, **options)
    with (
        pytest.raises(Exception, match=r"(?s)'lable'.*first pane.*defaults"),
        pipeline(DIRECT) as p,
    ):
        _ = p | stream_of([{"id": [1], "label": [1]}], [{"id": [2]}]) | write
    assert os.listdir(tmp_path) == []


def test_a_misspelt_key_fails_bounded_windows(tmp_path):
    write = WriteRecords(
        tmp_path / "{window}/{lable}", partition_by="lable", triggering_frequency=9
    )
    with pytest.raises(Exception, match="'lable'"), pipeline() as p:
        _ = p | beam.Create([{"label": 1}]) | beam.Map(TimestampedValue, 1) | write
    assert os.listdir(tmp_path) == []


@pytest.fixture
def new_workers(monkeypatch):
    """Each bundle goes to a worker that has met no record."""
    start = writing._ToBlocks.start_bundle

    def start_afresh(self):
        self.__init__(self._routing)
        start(self)

    monkeypatch.setattr(writing._ToBlocks, "start_bundle", start_afresh)


@pytest.mark.parametrize("runner", ["Direct", *ON_PRISM_AND_FLINK])
def test_earlier_panes_vouch_for_a_sparse_name(tmp_path, new_workers, streaming):
    """No record has both names, and those of the later panes have neither."""
    bundles = [{"id": 1, "a": 7}, {"id": 2, "b": 8}], [{"id": 3}], [{"id": 4}]
    with pipeline(streaming) as p:
        _ = (
            p
            | stream_of(*bundles)
            | WriteRecords(
                tmp_path / "a={a}/p.parquet",
                partition_by="a",
                schema={"b": "int64"},
                triggering_frequency=10,
            )
        )
    assert ids(tmp_path / "a=7") == [1]
    assert sorted(ids(tmp_path / f"a={NULL_FOLDER}")) == [2, 3, 4]


@pytest.mark.parametrize("runner", ["Direct", *ON_PRISM_AND_FLINK])
def test_records_wait_for_a_name_until_the_earliest_window_ends(
    tmp_path, new_workers, streaming, runner
):
    bundles = [{"id": 0}], [{"id": 1, "a": 7}], [{"id": 2, "b": 8}], [{"id": 3, "c": 9}]

    def run(target, keys):
        with pipeline(streaming) as p:
            write = WriteRecords(tmp_path / target, partition_by=keys, triggering_frequency=10)
            _ = p | stream_of(*bundles, times=[10**9, 1, 2, 10]) | write

    with pytest.raises(Exception, match="no record has the feature 'd'"):
        run("{d}", "d")
    if runner == "Direct":  # the others may see the last record before the watermark
        with pytest.raises(Exception, match="no record has the feature 'c'"):
            run("{c}", "c")
    assert os.listdir(tmp_path) == []
    run("{a}/{b}/p", ["a", "b"])
    assert sorted(ids(list(tmp_path.glob("*/*/p*")))) == [0, 1, 2, 3]


@pytest.mark.parametrize("is_bounded", [False, True])
@pytest.mark.parametrize("transform", [WriteRecords, WriteBatches])
def test_defaults_exempt_and_fill(tmp_path, transform, is_bounded):
    elements = [{"id": [1]}]
    with pipeline(IN_PROCESS if is_bounded else DIRECT) as p:
        _ = (
            p
            | (beam.Create(elements) if is_bounded else stream_of(elements))
            | transform(
                tmp_path / "{a}/b={b}/p",
                Example,
                partition_by=["a", "b"],
                schema={"c": "int64"},
                defaults={"a": 5, "b": None, "c": None},
                triggering_frequency=10,
            )
        )
    [example] = pbstream.read(tmp_path / "5" / f"b={NULL_FOLDER}", Example)
    assert pbstream.to_dict(example) == {"id": [1], "a": [5]}


@pytest.mark.parametrize("runner", ON_PRISM_AND_FLINK)
def test_the_first_file_of_a_stream_vouches_for_the_readers_names(tmp_path, streaming):
    files = {"empty": [], "full": [{"id": 1, "rare": 1}], "sparse": [{"id": 2}]}
    for name, rows in files.items():
        pbstream.write(tmp_path / name, rows)

    def run(*names):
        with pipeline(streaming) as p:
            _ = (
                p
                | stream_of(*([str(tmp_path / name)] for name in names))
                | ReadAllRecords(Example, select=["id", "rare"])
                | WriteRecords(tmp_path / "out/p", triggering_frequency=10)
            )

    with pytest.raises(Exception, match="'rare', which no record has"):
        run("empty", "sparse")
    assert not (tmp_path / "out").exists()
    run("empty", "full", "sparse")
    assert sorted(ids(tmp_path / "out")) == [1, 2]


@pytest.mark.parametrize("runner", ON_PRISM_AND_FLINK)
def test_the_first_file_vouches_for_all_windows_and_each_keeps_its_own(tmp_path, streaming):
    pbstream.write(tmp_path / "full", [{"id": 1, "rare": 1}])
    pbstream.write(tmp_path / "sparse", [{"id": 2}])
    with pipeline(streaming) as p:
        _ = (
            p
            | stream_of([str(tmp_path / "full")], [str(tmp_path / "sparse")])
            | beam.WindowInto(SlidingWindows(20, 10))
            | ReadAllRecords(Example, select=["id", "rare"])
            | WriteRecords(tmp_path / "out/{window}/p", triggering_frequency=10)
        )
    assert panes_in(tmp_path / "out") == [[1], [1, 2], [2]]


def test_panes_have_the_password_in_their_targets_url():
    import fsspec
    from fsspec.implementations.memory import MemoryFileSystem

    class Locked(MemoryFileSystem):
        protocol, store, pseudo_dirs = "locked", {}, [""]

        def __init__(self, password=None, **options):
            if password != "sesame":
                raise PermissionError("no entry")
            super().__init__(**options)

        @staticmethod
        def _get_kwargs_from_urls(url):
            return {"password": fsspec.utils.infer_storage_options(url).get("password")}

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).split("host")[-1])

    fsspec.register_implementation("locked", Locked, clobber=True)
    with pipeline(DIRECT) as p:
        examples = p | stream_of([{"id": 1}], [{"id": 2}])
        _ = examples | WriteRecords("locked://me:sesame@host/out/p", triggering_frequency=10)
    assert sorted(ids("locked://me:sesame@host/out")) == [1, 2]
