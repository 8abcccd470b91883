"""The framing core, with no I/O: whole, a byte at a time, and cut everywhere."""

import random
from array import array
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbstream import CorruptError, RecordError, TooLargeError, TruncatedError
from pbstream.core.block import Block, Position
from pbstream.framing import scan_kernel
from pbstream.framing.deframer import Deframer
from pbstream.framing.frames import Quota, frame
from pbstream.framing.window import Window
from tests.formats.support import FRAMINGS, flipped
from tests.wire import FRAMERS, T, framed, tfrecord_header, varint

pytestmark = pytest.mark.kernel

payloads = st.lists(st.binary(max_size=20) | st.binary(min_size=126, max_size=130), max_size=6)


def deframe(data, framing="tfrecord", step=None, **options):
    """Payloads, with `(kind, offset, end)` in place of each fault."""
    step = step or len(data) or 1
    chunks = (data[at : at + step] for at in range(0, len(data), step))
    found = []
    for item in Deframer(Window(chunks), framing, **options):
        is_fault = isinstance(item, RecordError)
        found += [(type(item), item.offset, item.end)] if is_fault else item.payloads()
    return found


@pytest.fixture(params=[None, 1, 7], ids=["whole", "bytes", "sevens"])
def step(request):
    return request.param


@pytest.mark.parametrize("framing", FRAMINGS)
@settings(max_examples=25)
@given(records=payloads, step=st.integers(1, 40))
def test_round_trip_in_any_chunks(framing, records, step):
    data = bytes(frame(Block.of(records), framing))
    assert data == framed(records, framing)
    assert deframe(data, framing) == deframe(data, framing, step) == records


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("size", [0, 1, 3, 4, 7, 8, 9, 127, 128, 511, 512, 513, 8192, 16384])
def test_sizes_at_which_the_method_changes(framing, size):
    records = [random.Random(size).randbytes(size)] * 2
    assert frame(Block.of(records), framing) == framed(records, framing)
    assert deframe(framed(records, framing), framing) == records


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("knows_size", [False, True])
def test_an_end_is_clean_only_between_records(framing, knows_size, step):
    records = [b"one", b"", bytes(130), b"4"]
    data = framed(records, framing)
    edges = [0, *accumulate(len(FRAMERS[framing](record)) for record in records)]
    for cut in range(len(data) + 1):
        whole = sum(edge <= cut for edge in edges) - 1
        fault = [] if cut in edges else [(TruncatedError, edges[whole], None)]
        size = cut if knows_size else None
        assert deframe(data[:cut], framing, step, size=size) == records[:whole] + fault


def test_frames_that_were_read_are_copied_as_they_are():
    [block] = Deframer(Window(iter([T(b"a", b"bb", b"")])), "tfrecord", "file")
    picked = block.take(array("q", [2, 0]))
    assert frame(picked, "tfrecord") == T(b"", b"a")
    assert picked.position(0) == Position("file", 2, 35)
    with pytest.raises(IndexError):
        block.take(array("q", [3]))


def test_any_wrong_bit_in_a_block_is_found_in_its_own_record():
    records = [b"", b"a", b"abc", b"abcde", b"", b"z"]
    data = T(*records)
    edges = [0, *accumulate(len(record) + 16 for record in records)]
    for bit in range(8 * len(data)):
        row = sum(edge <= bit // 8 for edge in edges) - 1
        *good, (kind, offset, _) = deframe(flipped(data, bit // 8, 1 << bit % 8))
        assert (good, kind, offset) == (records[:row], CorruptError, edges[row])


def test_two_payloads_that_have_changed_places_do_not_cancel_out():
    data = T(b"aaaa", b"bbbb")
    swapped = data[:12] + b"bbbb" + data[16:32] + b"aaaa" + data[36:]
    assert deframe(swapped, recover=True) == [(CorruptError, 0, 20), (CorruptError, 20, 40)]


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"\x80", TruncatedError),
        (b"\xff" * 11, CorruptError),
        (b"\xff" * 9 + b"\x02", CorruptError),
        (varint(2**64 - 1), TooLargeError),
        (varint(2**63), TooLargeError),
        (varint(2**32) + b"abc", TooLargeError),
        (varint(2**30) + b"abc", TruncatedError),
    ],
)
def test_bad_varint_prefixes(data, kind, step):
    assert deframe(b"\x01a" + data, "delimited", step) == [b"a", (kind, 2, None)]


def test_a_padded_varint_is_a_length():
    assert deframe(b"\x81\x80\x80\x00a", "delimited") == [b"a"]


@pytest.mark.parametrize("length", [2**40, 2**63 - 1, 2**63, 2**64 - 16, 2**64 - 1])
def test_an_impossible_length_with_a_right_checksum(length, step):
    data = T(b"a") + tfrecord_header(length) + T(b"b")
    assert deframe(data, step=step) == [b"a", (TooLargeError, 17, None)]
    assert deframe(data, step=step, recover=True) == [b"a", (TooLargeError, 17, 29), b"b"]


@pytest.mark.parametrize("framing", FRAMINGS)
def test_the_size_limit_is_inclusive(framing, step):
    first, *rest = deframe(framed([b"abc", b"abcd"], framing), framing, step, max_record_size=3)
    assert (first, [fault[0] for fault in rest]) == (b"abc", [TooLargeError])


def test_a_tfrecord_over_the_limit_is_skipped_whole(step):
    data = T(b"a", T(b"inner"), b"b")
    found = deframe(data, step=step, max_record_size=9, recover=True)
    assert found == [b"a", (TooLargeError, 17, 54), b"b"]


def test_single_is_all_that_there_is(step):
    assert deframe(b"abc", "single", step) == [b"abc"]
    assert deframe(b"", "single", step) == []
    assert deframe(b"abc", "single", step, max_record_size=2) == [(TooLargeError, 0, None)]


def test_records_that_start_before_the_stop_are_read():
    data = T(b"a", b"b", b"c")
    assert [deframe(data, stop=stop) for stop in (0, 17, 18)] == [[], [b"a"], [b"a", b"b"]]


@given(st.integers(0, 2**32 - 1))
def test_a_header_checksum_gives_its_length_back(length):
    assert scan_kernel.length_from_checksum(bytes(8) + tfrecord_header(length)[8:], 0) == length


class TestRecovery:
    inner = T(b"inner 1", b"inner 2")

    @pytest.mark.parametrize("payload", [b"", b"plain", inner, b"<" + inner + b">", inner * 40])
    @pytest.mark.parametrize("span", [(0, 8), (8, 12), (0, 12), (6, 10)])
    @pytest.mark.parametrize("after", [[], [b"z"]])
    def test_a_damaged_header_costs_its_own_record(self, payload, span, after):
        data = bytearray(T(b"a", payload, *after))
        data[17 + span[0] : 17 + span[1]] = b"\x5a" * (span[1] - span[0])
        expected = [b"a", (CorruptError, 17, 33 + len(payload)), *after]
        assert deframe(bytes(data), recover=True) == expected
        assert deframe(bytes(data), step=5, recover=True) == expected

    def test_bytes_missing_from_a_payload(self, step):
        data = T(b"a") + T(bytes(50))[:20] + T(b"b", b"c", b"d", b"e")
        found = deframe(data, step=step, recover=True)
        assert found == [b"a", (CorruptError, 17, 37), b"b", b"c", b"d", b"e"]

    @pytest.mark.parametrize("size", [1, 11, 12, 13, 3000])
    def test_rubbish_between_records(self, size):
        data = T(b"a") + random.Random(size).randbytes(size) + T(b"b")
        expected = [b"a", (CorruptError, 17, 17 + size), b"b"]
        assert deframe(data, recover=True) == deframe(data, step=100, recover=True) == expected

    @pytest.mark.parametrize(
        ("first", "payload"), [(b"a", bytes(9) + inner), (inner, bytes(9) + inner + b"more")]
    )
    def test_a_search_does_not_stop_inside_a_payload(self, first, payload, step):
        start = len(T(first))
        data = T(first) + b"\xee" * 15 + T(payload, b"z")[15:]
        expected = [first, (CorruptError, start, len(T(first, payload))), b"z"]
        assert deframe(data, step=step, recover=True) == expected

    @pytest.mark.parametrize("cut", range(1, 17))
    def test_records_between_rubbish_and_a_cut_are_kept(self, cut):
        found = deframe(b"\xee" * 30 + T(b"a") + T(b"b")[:cut], recover=True)
        assert found == [(CorruptError, 0, 30), b"a", (TruncatedError, 47, None)]

    def test_what_is_saved_does_not_depend_on_chunks(self, step):
        data = T(self.inner, b"a") + b"\xee" * 20 + T(b"perhaps inner") + b"\xee" * 20
        found = deframe(data, step=step, recover=True)
        assert found == [self.inner, b"a", (CorruptError, 79, None)]

    def test_rubbish_to_the_end(self, step):
        found = deframe(T(b"a") + bytes(40), step=step, recover=True)
        assert found == [b"a", (CorruptError, 17, None)]

    def test_a_loss_ends_at_a_break_that_records_follow(self):
        chunks = [T(b"a") + bytes(20), CorruptError("broken"), T(b"b")]
        items = list(Deframer(Window(iter(chunks)), "tfrecord", recover=True))
        assert [(item.offset, item.end) for item in items[1:3]] == [(17, 37), (37, 37)]
        assert items[3].payloads() == [b"b"]


@given(payloads, st.integers(1, 4), st.integers(16, 200), st.integers(1, 3))
def test_quota_groups_do_not_depend_on_blocks(records, max_records, max_bytes, block_size):
    expected = [[]]
    for record in records:
        last = expected[-1]
        if last and (len(last) == max_records or len(T(*last, record)) > max_bytes):
            expected.append([])
        expected[-1].append(record)
    quota, groups = Quota("tfrecord", max_records, max_bytes), [[]]
    for at in range(0, len(records), block_size):
        for piece in quota.cut(Block.of(records[at : at + block_size])):
            groups += [[]] * (piece is None)
            groups[-1] += piece.payloads() if piece else []
    assert groups == expected
