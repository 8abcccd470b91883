import subprocess
import sys
import threading

import apache_beam as beam
import pytest
from apache_beam.io.fileio import MatchFiles
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.metrics.metric import Lineage
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.display import DisplayData

import pbstream
from pbstream.beam import ReadAllRecords, ReadBatches, ReadRecords
from pbstream.beam.splits import ReadSplit, Work, divided
from pbstream.protos import Example
from tests.beam.support import IN_PROCESS, pipeline, write_examples, write_late_nested
from tests.wire import T, framed

PLAIN = [b"\x08\x01", b"", b"\x0a\x05hello", b"\x08\x02" * 20, b"\x08\x03"]
NESTED = [b"a", T(b"x", b"y", T(b"z")), b"", T(b"w")]


def read_ranges(path, split_size, cut_at, framing, recover=False):
    """Read each split as a runner would, having divided the one that holds `cut_at`."""
    options = {"framing": framing, "block_size": 32, "on_error": "skip" if recover else "raise"}
    scan, found = pbstream.Scan.of(path, None, options), []
    for share in divided(Work(*scan.own_splits(), split_size), scan):
        start, stop = share.split.start, share.split.stop
        for edges in (
            [(start, cut_at), (cut_at, stop)] if start < cut_at < stop else [(start, stop)]
        ):
            tracker = OffsetRestrictionTracker(OffsetRange(*edges))
            for item, _ in ReadSplit(scan).process(share, tracker):
                found += [item.offset] if isinstance(item, Exception) else item.payloads()
            tracker.check_done()
    return found


@pytest.mark.parametrize(
    ("payloads", "framing"),
    [(PLAIN, "tfrecord"), (NESTED, "tfrecord"), (PLAIN, "delimited"), (PLAIN, "fixed32be")],
)
def test_split_at_every_byte(tmp_path, payloads, framing):
    path = tmp_path / "data"
    size = path.write_bytes(framed(payloads, framing))
    for at in range(1, size + 1):
        assert read_ranges(path, at, 0, framing) == payloads
        assert read_ranges(path, size, at, framing) == payloads
        assert read_ranges(path, 50, at, framing) == payloads


@pytest.mark.parametrize("damaged", [36, 48])
def test_a_fault_arrives_once_wherever_the_split_is(tmp_path, damaged):
    data, path = bytearray(T(*PLAIN)), tmp_path / "data"
    data[damaged] ^= 1
    path.write_bytes(data)
    for at in range(1, len(data)):
        for sizes in (at, 0), (len(data), at):
            assert read_ranges(path, *sizes, "tfrecord", True) == [*PLAIN[:2], 34, *PLAIN[3:]]


def test_a_false_start_is_passed_over(tmp_path):
    payloads = write_late_nested(path := tmp_path / "nested.tfrecord")
    assert read_ranges(path, 50_000, 0, None) == payloads


@pytest.mark.parametrize("name", ["data.tfrecord", "data.pb"])
def test_dynamic_splits(tmp_path, name, monkeypatch):
    examples = (pbstream.example({"id": i, "padding": b"x" * 4000}) for i in range(1000))
    pbstream.write(path := tmp_path / name, examples)
    reached, released, splits = threading.Event(), threading.Event(), []
    # Found by name from the worker's thread, since events do not pickle.
    monkeypatch.setattr(threading, "gate", (reached, released), raising=False)

    def held(example):
        reached, released = sys.modules["threading"].gate
        reached.set()
        assert released.wait(60)
        return example.features.feature["id"].int64_list.value[0]

    def manager(element_count):
        if element_count and not splits:
            yield
            assert reached.wait(60)
            for fraction in (0.7, 0.5, 0.3, 0.0):
                splits.append((yield fraction))
            released.set()

    with (
        fn_runner.split_manager("ReadRecords/Read", manager),
        pipeline([*IN_PROCESS, "--direct_running_mode=multi_threading"]) as p,
    ):
        numbers = p | ReadRecords(path, Example, split_size=1 << 30) | beam.Map(held)
        assert_that(numbers, equal_to(list(range(1000))))
    assert [len(split.residual_roots) for split in splits] == [1] * 4


def test_positions_matches_hints_and_lineage(tmp_path):
    path = write_examples(tmp_path / "data.tfrecord.gz", 30)
    (tmp_path / "empty.tfrecord").touch()
    (tmp_path / "bad.pb").write_bytes(framed([b"", b"\xff"], "delimited"))
    p = pipeline()
    placed = p | MatchFiles(f"{tmp_path}/*.tfrecord*") | ReadAllRecords(with_position=True)
    assert_that(placed, equal_to(list(pbstream.read(path, with_position=True))))
    read = ReadRecords(
        tmp_path / "bad.pb", Example, framing="delimited", dead_letter=tmp_path / "letters"
    )
    typed = p | read
    assert_that(typed, equal_to([Example()]), label="Typed")
    assert typed.element_type is Example
    shown = {item.key: item.value for item in DisplayData.create_from(read).items}
    assert shown["message_type"] == "tensorflow.Example"
    result = p.run()
    [letter] = map(pbstream.to_dict, pbstream.read(tmp_path / "letters", Example))
    assert (letter["error"], letter["payload"]) == ([b"DecodeError"], [b"\xff"])
    assert any(
        "data.tfrecord.gz" in name for name in Lineage.query(result.metrics(), Lineage.SOURCE)
    )
    assert any("letters" in name for name in Lineage.query(result.metrics(), Lineage.SINK))


def test_dead_letters_never_replace_a_source(tmp_path):
    path = write_examples(tmp_path / "data", 3)
    with pytest.raises(Exception, match="which is a source"), pipeline() as p:
        _ = p | ReadRecords(path, dead_letter=path, overwrite=True)
    assert pbstream.count(path) == 3


def test_a_cut_file_fails_the_pipeline(tmp_path):
    (tmp_path / "cut").write_bytes(T(b"one", b"two")[:-1])
    with pytest.raises(Exception, match="cut, record 1, offset 19"), pipeline() as p:
        _ = p | ReadRecords(tmp_path / "cut")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ReadRecords("x", Example, where="label <"), "label <"),
        (lambda: ReadRecords("x", "Example"), "message class"),
        (lambda: ReadRecords(sys.stdin), "paths or URLs"),
        (lambda: ReadRecords("x", on_error="ignore"), "on_error"),
        (lambda: ReadBatches("x", Example, schema="guess"), "infer"),
    ],
)
def test_bad_options_are_refused_at_once(make, message):
    with pytest.raises(pbstream.Error, match=message):
        make()


def test_a_missing_beam_names_the_install_command():
    script = "import sys; sys.modules['apache_beam'] = None; import pbstream.beam"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[beam]"' in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("options", [{"where": "rare == 1"}, {"select": ["rare"]}])
def test_one_bounded_source_does_not_vouch_for_another(tmp_path, options):
    pbstream.write(tmp_path / "a", [{"rare": 1}])
    pbstream.write(tmp_path / "b", [{"id": 1}])
    with pytest.raises(Exception, match="no record has"), pipeline() as p:
        sources = beam.Create([str(tmp_path / name) for name in "ab"], reshuffle=False)
        _ = p | sources | ReadAllRecords(Example, **options)
