"""The wire rules and the type mapping, for messages that are not Examples."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf import descriptor_pb2, empty_pb2, struct_pb2

from pbstream import Error
from pbstream.columns.decode.decoder import Decoder
from pbstream.columns.schema import MAX_FIELDS
from pbstream.protos import Summary, TypeProto
from tests.columns.generate import classes_of, parsed
from tests.columns.oracle import check_messages, decode
from tests.wire import varint

pytestmark = pytest.mark.kernel


def field(name, number, kind, label="OPTIONAL", extra=""):
    kind = f'type_name: "{kind}"' if kind[0] == "." else f"type: TYPE_{kind}"
    return f'field {{ name: "{name}" number: {number} label: LABEL_{label} {kind} {extra} }}'


def map_field(name, number, key, value):
    entry = f"{name.title()}Entry"
    return f"""{field(name, number, f".M.{entry}", "REPEATED")} nested_type {{
        name: "{entry}" options {{ map_entry: true }}
        {field("key", 1, key)} {field("value", 2, value)}
    }}"""


def message_of(*fields, syntax="proto3"):
    return classes_of(f"""
        syntax: "{syntax}"
        enum_type {{ name: "E"
            value {{ name: "ZERO" number: 0 }} value {{ name: "ONE" number: 1 }} }}
        message_type {{ name: "Nothing" }}
        message_type {{ name: "M" {" ".join(fields)} }}
    """)["M"]


FIELDS = [
    field("i", 1, "INT32"),
    field("r", 2, "INT32", "REPEATED"),
    field("m", 3, ".M"),
    'oneof_decl { name: "o" }',
    field("om", 4, ".M", extra="oneof_index: 0"),
    field("oi", 5, "INT32", extra="oneof_index: 0"),
    map_field("mp", 6, "INT32", ".M"),
    field("s", 7, "STRING"),
    field("e", 8, ".E"),
    field("b", 9, "BOOL"),
    field("z", 10, "SINT32"),
]
M3, M2 = message_of(*FIELDS), message_of(*FIELDS, syntax="proto2")
Times = message_of(
    field("at", 1, ".google.protobuf.Timestamp"), field("took", 2, ".google.protobuf.Duration")
)


def rows(message_type, *messages, **options):
    payloads = [m if isinstance(m, bytes) else m.SerializePartialToString() for m in messages]
    batch, errors = decode(Decoder(message_type, **options), payloads)
    batch.validate(full=True)
    return batch.to_pylist(), {row: error.reason for row, error in errors.items()}


@pytest.mark.parametrize(
    ("message_type", "wire", "column", "value"),
    [
        (M3, "1001 12020203 1004 120105", "r", [1, 2, 3, 4, 5]),
        (M3, "1200", "r", []),
        (M3, "0805 0800", "i", 0),
        (M3, "1a0408011002 1a021003", "m.r", {"r": [2, 3]}),
        (M3, "22020801 22021002", "om.i", {"i": 1}),
        (M3, "22020801 2807 22021002", "om.i", {"i": 0}),
        (M3, "22020801 2807", "om", None),
        (M3, "3206080112020805 3206080112021006", "mp.i", [(1, {"i": 0})]),
        (M3, "3206 12020805 0801", "mp.i", [(1, {"i": 5})]),
        (M3, "3200", "mp.i", [(0, {"i": 0})]),
        (M3, "320a 0801 12020805 12021006", "mp.i", [(1, {"i": 5})]),
        (M3, "320408011801", "mp", []),
        (M3, "7b08097c", "i", 0),
        (M3, "0d01000000 0a0105", "i", 0),
        (M3, "", "e", "ZERO"),
        (M3, "4007", "e", "7"),
        (M3, "40f9ffffff0f", "e", "-7"),
        (M2, "4001 4007", "e", "ONE"),
        (M2, "", "e", None),
        (M3, "08ffffffffffffffffff01", "i", -1),
        (M3, "08ffffffff0f", "i", -1),
        (M3, "508280808010", "z", 1),
        (M3, "488080808010", "b", True),
        (M3, "08818000", "i", 1),
        (M3, "880001", "i", 1),
        (M3, "2800", "oi", 0),
        (M3, "", "oi", None),
        (M3, "1a00", "m", b""),
    ],
)
def test_wire_rules(message_type, wire, column, value):
    payload = bytes.fromhex(wire)
    assert rows(message_type, payload, columns=[column]) == ([{column.split(".")[0]: value}], {})
    assert not check_messages(Decoder(message_type), message_type, [payload])


@pytest.mark.parametrize(
    "wire",
    [
        *["120180 120101", "7b74", "7b", "7c", "0001", "0e", "0f", "3a05 61", "888080808000 01"],
        *["08" + "80" * 10 + "00", "3a01ff 3a0161", "3a03eda080", "1a02 3a05", "1a03 3a01ff"],
        *[f"12{11 + lead:02x}" + "01" * lead + "80" * 10 + "00" for lead in range(17)],
    ],
)
def test_malformed_records_are_reported_and_the_others_kept(wire):
    kept, errors = rows(M3, M3(i=1), bytes.fromhex(wire), M3(i=2))
    assert [row["i"] for row in kept] == [1, 2]
    assert "does not parse as M" in errors[1]


@pytest.mark.parametrize("wrap", ["message", "map", "group"])
def test_nesting_is_limited_as_in_the_runtime(wrap):
    def nested(tag, body):
        return bytes([tag]) + varint(len(body)) + body

    payloads = [b""]
    for _ in range(103):
        inner = payloads[-1]
        forms = {"message": nested(0x1A, inner), "group": b"\x7b" + inner + b"\x7c"}
        payloads.append(forms.get(wrap) or nested(0x32, b"\x08\x01" + nested(0x12, inner)))
    payloads = payloads[48:53] + payloads[98:]
    assert parsed(M3, payloads[0]) is not None
    assert check_messages(Decoder(M3), M3, payloads)


def test_types():
    kinds = message_of(
        field("u", 1, "FIXED64"),
        field("names", 2, ".E", "REPEATED"),
        field("flag", 3, ".Nothing"),
        field("child", 4, ".M"),
        map_field("times", 5, "STRING", ".google.protobuf.Timestamp"),
    )
    assert Decoder(kinds).schema == pa.schema(
        {
            "u": pa.uint64(),
            "names": pa.list_(pa.string()),
            "flag": pa.bool_(),
            "child": pa.binary(),
            "times": pa.map_(pa.string(), pa.timestamp("ns", "UTC")),
        }
    )
    assert rows(kinds, kinds(flag={}), kinds(), columns=["flag"])[0] == [
        {"flag": True},
        {"flag": None},
    ]


@pytest.mark.parametrize(
    "message_type", [TypeProto, struct_pb2.Value, descriptor_pb2.FileDescriptorSet]
)
def test_a_type_that_contains_itself_has_a_finite_schema(message_type):
    assert "binary" in str(Decoder(message_type).schema.types)
    assert len(rows(message_type, b"")[0]) == 1


def test_types_that_all_contain_each_other_do_not_explode():
    links = " ".join(field(f"f{n}", n + 1, f".T{n}") for n in range(12))
    types = classes_of(" ".join(f'message_type {{ name: "T{n}" {links} }}' for n in range(12)))
    assert 100 < Decoder(types["T0"]).array_count <= MAX_FIELDS


def test_a_type_without_fields_still_has_rows():
    assert len(decode(Decoder(empty_pb2.Empty), [b"", b"\x08\x01"])[0]) == 2


def test_only_the_fields_asked_for_are_decoded():
    wide = message_of(*(field(f"f{n}", n, "STRING") for n in range(1, 201)))
    payload = wide(f7="a", f150="b", f9="c").SerializeToString() + b"\x0a\x01\xff"
    assert rows(wide, payload, columns=["f150", "f7"]) == ([{"f150": "b", "f7": "a"}], {})
    assert list(rows(wide, payload)[1]) == [0]


def test_a_path_may_lead_through_recursion():
    assert rows(M3, M3(m=M3(m=M3(i=3))), columns=["m.m.i"])[0] == [{"m": {"m": {"i": 3}}}]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"columns": ["omm"]}, "M has no field 'omm'; it has om"),
        ({"columns": ["i.x"]}, "M.i is not a message"),
        ({"columns": [3]}, "as strings"),
        ({"columns": ["m." * 30 + "i"]}, "messages deep"),
        ({"schema": {"nope": pa.int32()}}, "no field 'nope'"),
        ({"schema": {"r": pa.int32()}}, "cannot become int32"),
        ({"schema": 3}, "schema= takes"),
    ],
)
def test_bad_options_fail_at_once(options, problem):
    with pytest.raises(Error, match=problem):
        Decoder(M3, **options)


def test_a_proto2_string_that_is_not_utf8_can_be_read_as_bytes():
    assert "binary() in schema=" in rows(M2, b"\x3a\x01\xff")[1][0]
    assert rows(M2, b"\x3a\x01\xff", schema={"s": pa.binary()}) == ([{"s": b"\xff"}], {})
    assert list(rows(M3, b"\x3a\x01\xff", schema={"s": pa.binary()})[1]) == [0]


def test_required_fields():
    needy = message_of(
        field("id", 1, "INT32", "REQUIRED"),
        field("more", 2, ".M", "REPEATED"),
        map_field("counts", 3, "INT32", "INT32"),
        syntax="proto2",
    )
    partial = needy(id=1, more=[needy(counts={1: 2}), needy()])
    assert "fields: more[0].id, more[1].id; pass allow_partial=True" in rows(needy, partial)[1][0]
    assert rows(needy, needy(), allow_partial=True)[0] == [{"id": None, "more": [], "counts": []}]


def test_as_many_required_fields_as_the_runtime_allows():
    needy = message_of(
        *(field(f"f{n}", n, "BOOL", "REQUIRED") for n in range(1, 64)), syntax="proto2"
    )
    whole = {f"f{n}": True for n in range(1, 64)}
    kept, errors = rows(needy, needy(**whole), needy(**{**whole, "f63": None}))
    assert (kept, list(errors)) == ([whole], [1])


def test_times_out_of_range_need_another_unit():
    late = Times(at={"seconds": 253402300799})
    assert "M.at is invalid or out of range" in rows(Times, late)[1][0]
    [row], _ = rows(Times, late, schema={"at": pa.timestamp("us")})
    assert row["at"] == datetime.datetime(9999, 12, 31, 23, 59, 59)
    assert list(rows(Times, Times(at={"nanos": 1}), schema={"at": pa.timestamp("us")})[1]) == [0]
    assert rows(Times, late, columns=["at.seconds"])[0] == [{"at": {"seconds": 253402300799}}]


def test_times_at_the_edges():
    pairs = [(9223372036, 854775807), (9223372036, 854775808), (-9223372037, 145224193)]
    pairs += [(-(2**63), 0), (2**63 - 1, 1), (-1, 1), (1, -1), (0, -1), (0, 10**9), (-1, -1)]
    payloads = [
        Times(**{name: {"seconds": seconds, "nanos": nanos}}).SerializeToString()
        for name in ("at", "took")
        for seconds, nanos in pairs
    ]
    assert len(check_messages(Decoder(Times), Times, payloads)) == 14


def test_schema_casts_exactly():
    numbers = message_of(
        field("d", 1, "DOUBLE"), field("n", 2, "INT64", "REPEATED"), field("e", 3, ".E")
    )
    kept, errors = rows(
        numbers,
        numbers(d=0.5, n=[1], e=1),
        numbers(d=0.1),
        numbers(n=[1, 300]),
        numbers(d=float("inf")),
        schema={"n": pa.large_list(pa.uint8()), "d": pa.float32(), "e": pa.int8()},
    )
    assert kept == [{"n": [1], "d": 0.5, "e": 1}, {"n": [], "d": float("inf"), "e": 0}]
    assert [reason[:10] for reason in errors.values()] == ["column 'd'", "column 'n'"]


def test_a_struct_is_cast_field_by_field():
    kind = pa.struct([pa.field("oi", pa.int8(), nullable=False)])
    kept, errors = rows(M3, M3(m=M3(oi=1)), M3(), M3(m=M3()), M3(m=M3(oi=300)), schema={"m": kind})
    assert (kept, list(errors)) == ([{"m": {"oi": 1}}, {"m": None}], [2, 3])


def test_a_block_with_far_more_items_than_the_one_before():
    decoder = Decoder(M3, columns=["r", "s"])
    for usual, other in [
        ({"r": [1] * 400}, {"s": "x" * 400}),
        ({"s": "x" * 400}, {"r": [1] * 400}),
    ]:
        for values in (usual, usual, other):
            assert not check_messages(decoder, M3, [M3(**values).SerializeToString()] * 8)


def test_a_large_map_with_one_key_twice():
    counts = message_of(map_field("counts", 1, "STRING", "INT32"))
    payload = counts(counts={str(n): n for n in range(1500)}).SerializeToString()
    again = counts(counts={"77": -1}).SerializeToString()
    assert not check_messages(Decoder(counts), counts, [payload + again, payload])


def test_the_deepest_schema_passes_through_arrows_own_interfaces(tmp_path):
    def level(number):
        return f"""message_type {{ name: "T{number}"
            {field("next", 1, f".T{number}.NextEntry", "REPEATED")}
            nested_type {{ name: "NextEntry" options {{ map_entry: true }}
                {field("key", 1, "INT32")} {field("value", 2, f".T{(number + 1) % 30}")} }} }}"""

    deep = inner = classes_of(" ".join(map(level, range(30))))["T0"]()
    for _ in range(25):
        inner = inner.next[1]
    decoder = Decoder(type(deep))
    assert not check_messages(decoder, type(deep), [deep.SerializeToString()])
    batch, _ = decode(decoder, [deep.SerializeToString()])
    assert pa.RecordBatch._import_from_c_capsule(*batch.__arrow_c_array__()) == batch
    pq.write_table(pa.table(batch), tmp_path / "deep.parquet")
    assert pq.read_table(tmp_path / "deep.parquet").to_pylist() == batch.to_pylist()


@pytest.mark.parametrize("listed", [pa.list_, pa.large_list, lambda item: pa.list_(item, 1)])
def test_a_field_that_columns_leaves_out_of_a_list_does_not_show_as_null(listed):
    summary = Summary(value=[{"tag": "loss", "node_name": "net"}])
    schema = {"value": listed(pa.struct({"tag": pa.string(), "node_name": pa.string()}))}
    decoded, _ = rows(Summary, summary, columns=["value.tag"], schema=schema)
    assert decoded == [{"value": [{"tag": "loss"}]}]
