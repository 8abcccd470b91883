import datetime

import pyarrow as pa
import pytest

from pbstream.columns.encode.encoder import Encoder
from pbstream.core.errors import DecodeError, Error
from tests.columns.samples import Order, Visit

pytestmark = pytest.mark.kernel


def encoded(message_type, columns, **options):
    return Encoder(message_type, **options).encode(pa.record_batch(columns)).payloads()


def written(message_type, columns, **options):
    return list(map(message_type.FromString, encoded(message_type, columns, **options)))


def test_bytes_are_the_runtimes():
    rows = [
        {
            "id": -1,
            "url": "",
            "score": -0.0,
            "price": 0.0,
            "liked": False,
            "steps": [-1, 2**31 - 1],
        },
        {"id": 0, "device": {}, "number": 0, "others": [{"os": "a"}, {}], "steps": []},
        {"visits": [{"id": 5}], "word": "", "color": "BLUE"},
    ]
    names = {name for row in rows for name in row}
    columns = {name: [row.get(name) for row in rows] for name in sorted(names)}
    assert encoded(Visit, columns) == [Visit(**row).SerializeToString() for row in rows]


def test_enums_by_name_and_number():
    assert [m.color for m in written(Visit, {"color": ["RED", None, "7", "-2"]})] == [1, 0, 7, -2]
    assert [m.color for m in written(Visit, {"color": [1, 7]})] == [1, 7]


def test_times():
    columns = {
        "time": pa.array([-1, 1_500, None, 0], pa.timestamp("ms", "Asia/Tokyo")),
        "took": pa.array([-1, -(10**9), None, -(2**63)], pa.duration("ns")),
    }
    assert written(Visit, columns) == [
        Visit(time={"seconds": -1, "nanos": 999_000_000}, took={"nanos": -1}),
        Visit(time={"seconds": 1, "nanos": 500_000_000}, took={"seconds": -1}),
        Visit(),
        Visit(time={}, took={"seconds": -9223372036, "nanos": -854775808}),
    ]
    assert written(Visit, {"time": [datetime.date(1970, 1, 2)]})[0].time.seconds == 86400
    assert written(Visit, {"time": [{"seconds": 3}]})[0].time.seconds == 3


def test_a_message_with_no_fields_is_a_boolean():
    messages = written(Visit, {"flag": [True, False, None]})
    assert [message.HasField("flag") for message in messages] == [True, False, False]


def test_maps_as_maps_and_as_lists_of_pairs():
    kind = pa.map_(pa.int8(), pa.large_string())
    labels = pa.array([[(9, "skipped")], [(0, ""), (2, "b")], None, [(2, "c")]], kind).slice(1)
    expected = [Visit(labels={0: "", 2: "b"}), Visit(), Visit(labels={2: "c"})]
    assert written(Visit, {"labels": labels}) == expected
    pairs = [[{"value": "", "key": 0}, {"value": "b", "key": 2}], [], [{"value": "c", "key": 2}]]
    assert written(Visit, {"labels": pairs}) == expected


def test_a_struct_is_a_map_of_its_fields():
    rows = [{"a": {"os": "x"}, "b": {}}, {"b": {"width": 1}, "c": None}, None]
    assert written(Visit, {"named": rows}) == [
        Visit(named=rows[0]),
        Visit(named={"b": {"width": 1}}),
        Visit(),
    ]


def test_groups_extensions_and_proto2_text():
    columns = {"id": [0], "line": [[{"count": 1}, {}]], "[extra]": [5], "text": [b"\xff"]}
    assert encoded(Order, columns) == [bytes.fromhex("0800 2201ff 2b30012c 2b2c a00605")]


def test_fields_under_a_null_struct_do_not_count():
    mask = pa.array([True, False])
    part = pa.StructArray.from_arrays([pa.array([2**40, 1])], ["code"], mask=mask)
    assert written(Order, {"id": [1, 2], "part": part}) == [
        Order(id=1),
        Order(id=2, part={"code": 1}),
    ]


def test_schema_casts_first():
    columns = {"id": ["12"], "url": [3], "score": [16777217.0], "device": [{"width": "4"}]}
    schema = {
        "id": pa.int32(),
        "url": pa.string(),
        "score": pa.float32(),
        "device": pa.struct({"width": pa.int32()}),
    }
    assert written(Visit, columns, schema=schema) == [
        Visit(id=12, url="3", score=16777216, device={"width": 4})
    ]


LABELS = pa.map_(pa.int32(), pa.string())


@pytest.mark.parametrize(
    ("message_type", "columns", "reason"),
    [
        (Visit, {"id": [0, 2**31]}, "'id', row 1: .*2147483648"),
        (Visit, {"id": [1.0, 1.5]}, "'id', row 1"),
        (Visit, {"liked": [1, 2]}, "'liked', row 1: bool cannot hold 2"),
        (Visit, {"price": [2**60, 2**60 + 1]}, "'price', row 1"),
        (Visit, {"score": [0.1, 12345678901.0]}, "'score', row 1: .*whole number"),
        (Visit, {"url": [b"a", b"\xff"]}, "'url', row 1"),
        (Visit, {"others": [[{"width": 1}] * 3, [{"width": -(2**40)}]]}, "'others.width', row 1"),
        (Visit, {"others": [[{"width": 1}], [None]]}, "'others', row 1: .*holds a null"),
        (Visit, {"color": ["RED", "REDD"]}, "'color', row 1: .*did you mean 'RED'"),
        (Visit, {"color": ["1", "9999999999"]}, "'color', row 1"),
        (Visit, {"number": [1, 0], "word": [None, ""]}, "'choice', row 1: 'number' and 'word'"),
        (Visit, {"time": pa.array([0, 10**12], pa.timestamp("s"))}, "'time', row 1: .*range"),
        (Visit, {"visits": [[b"\x08\x01"], [b"\x08"]]}, "'visits', row 1: .*not a serialized"),
        (Visit, {"labels": pa.array([[(1, "a")], [(1, "a"), (1, "b")]], LABELS)}, "row 1: .*twice"),
        (Visit, {"labels": pa.array([[(1, "a")], [(1, None)]], LABELS)}, "row 1: .*null"),
        (Order, {"id": [1, 1], "size": [1, 3]}, "'size', row 1: 3 is not a value of Size"),
    ],
)
def test_a_value_that_does_not_fit(message_type, columns, reason):
    with pytest.raises(DecodeError, match=reason):
        written(message_type, columns)


@pytest.mark.parametrize(
    ("columns", "place"),
    [
        ({"text": ["a"]}, "'id', row 0"),
        ({"id": [1, None]}, "'id', row 1"),
        ({"id": [1, 1], "part": [None, {"note": "a"}]}, "'part.code', row 1"),
        ({"id": [1, 1], "part": [b"\x08\x01", b""]}, "'part', row 1"),
    ],
)
def test_required_fields(columns, place):
    with pytest.raises(DecodeError, match=f"{place}.*allow_partial"):
        written(Order, columns)
    assert not written(Order, columns, allow_partial=True)[-1].IsInitialized()


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"urll": ["a"]}, "'urll' is not a field of Visit; did you mean 'url'"),
        ({"device": [{"widht": 1}]}, "'device.widht' is not a field of Device; .*'width'"),
        ({"id": ["1"]}, "'id' is string, but Visit.id is int32.*schema="),
        ({"url": [1]}, "Visit.url is string"),
        ({"steps": [1]}, "a list of int32"),
        ({"id": [[1]]}, "Visit.id is int32"),
        ({"labels": [["a"]]}, "a map"),
        ({"device": [True]}, "is Device"),
        ({"took": [datetime.datetime(2020, 1, 1)]}, "Duration"),
    ],
)
def test_a_column_that_does_not_fit(columns, reason):
    with pytest.raises(Error, match=reason):
        written(Visit, columns)


def test_a_schema_names_only_fields():
    with pytest.raises(Error, match="did you mean 'url'"):
        Encoder(Visit, schema={"urll": pa.string()})


def test_deep_nesting():
    device = {"width": 1}
    for _ in range(99):
        device = {"parent": device}
    assert written(Visit, {"device": [device, None]}) == [Visit(device=device), Visit()]
    with pytest.raises(DecodeError, match="'device', row 1: it nests over 100 deep"):
        written(Visit, {"device": [device, {"parent": device}]})
