import json
import math
import random
import struct

import pytest
from google.protobuf import descriptor_pb2, json_format, runtime_version

import pbstream
from pbstream import protos
from pbstream.core.errors import DecodeError, raise_error
from pbstream.formats.options import FileOptions
from pbstream.formats.text.codec import TextCodec
from pbstream.messages.plain import example, sequence_example
from pbstream.protos import Example, SequenceExample
from tests.messages.messages import Faults, block_of, fill, wire

pytestmark = pytest.mark.kernel
NAMES = ["Modern", "Legacy", "Edition", "Example", "SequenceExample", "Event", "TypeProto"]


def codec_for(cls, form, **options):
    return TextCodec(cls, form, FileOptions(**options))


def lines_of(cls, payloads, form="jsonl", **options):
    return codec_for(cls, form, **options).encode(block_of(payloads), raise_error).payloads()


def records_of(cls, lines, form="jsonl", **options):
    lines = [line.encode() if isinstance(line, str) else line for line in lines]
    return codec_for(cls, form, **options).decode(block_of(lines), raise_error).payloads()


def samples(kinds, name, count=60):
    cls = getattr(protos, name, None) or kinds(name)
    rng = random.Random(name)
    return cls, [cls(id=1) if name == "Legacy" else cls()] + [
        fill(rng, cls()) for _ in range(count)
    ]


@pytest.mark.parametrize("name", NAMES)
def test_json_agrees_with_the_runtime_both_ways(kinds, name):
    if name == "Legacy" and runtime_version.MAJOR < 6:
        pytest.skip("this json_format misnames repeated extensions")
    cls, messages = samples(kinds, name)
    payloads = list(map(wire, messages))
    messages = list(map(cls.FromString, payloads))  # protobuf 6 lists an empty extension once read
    lines = lines_of(cls, payloads)
    theirs = list(map(json_format.MessageToDict, messages))
    for line, expected in zip(lines, theirs, strict=True):
        assert json.dumps(json.loads(line), sort_keys=True) == json.dumps(expected, sort_keys=True)
    assert records_of(cls, lines) == payloads
    others = [
        json_format.MessageToJson(m, True, indent=None, use_integers_for_enums=True)
        for m in messages
    ]
    assert records_of(cls, others) == payloads


@pytest.mark.parametrize("name", NAMES)
def test_text_format_round_trips(kinds, name):
    cls, messages = samples(kinds, name, 20)
    payloads = list(map(wire, messages))
    lines = lines_of(cls, payloads, "txtpb")
    assert not any(b"\n" in line or not line for line in lines)
    assert records_of(cls, lines, "txtpb") == payloads


@pytest.mark.filterwarnings("ignore:invalid .*escape sequence")  # from the text format parser
@pytest.mark.parametrize("form", ["jsonl", "txtpb"])
@pytest.mark.parametrize("name", ["Modern", "Legacy", "WellKnown", "SequenceExample"])
def test_damage_is_reported_or_converts_and_round_trips(kinds, name, form):
    rng = random.Random(name)
    if name == "WellKnown":
        cls = kinds(name)
        payloads = records_of(cls, map(json.dumps, WELL_KNOWN))
    else:
        cls, messages = samples(kinds, name, 15)
        payloads = list(map(wire, messages))
    codec = codec_for(cls, form, plain=True, drop_unknown=True)

    def damaged(items, alphabet):
        for item in filter(None, items * 8):
            at = rng.randrange(len(item))
            yield item[:at] + bytes([rng.choice(alphabet)]) + item[at + rng.randrange(2) :]

    faults, records = Faults(), block_of(list(damaged(payloads, range(256))))
    lines = codec.encode(records, faults).payloads()
    assert len(lines) + len(faults) == len(records)
    read = codec.decode(block_of(list(damaged(lines[:20], b'019-e."\\{}[],: \xff'))), faults)
    assert len(read)
    written = codec.encode(read, raise_error)
    again = codec.encode(codec.decode(written, raise_error), raise_error)
    assert again.payloads() == written.payloads()


def test_floats_print_as_the_runtime_prints_them():
    rng = random.Random(1)
    edges = [power << 23 for power in range(1, 255)] + [0x38D1B718, 0x49742400]
    bits = [edge + step for edge in edges for step in (-1, 0, 1)]
    bits += [rng.randrange(0x38000000, 0x4A000000) | rng.getrandbits(1) << 31 for _ in range(4000)]
    values = [*struct.unpack(f"{len(bits)}f", struct.pack(f"{len(bits)}I", *bits))]
    message = protos.FloatList(value=values + [n / 1000 for n in range(1000)] + [131072.25])
    expected = json.dumps(json_format.MessageToDict(message), separators=(",", ":"))
    assert lines_of(protos.FloatList, [wire(message)]) == [expected.encode()]


WELL_KNOWN = [
    {"timestamp": "2020-01-02T03:04:05.006Z", "duration": "-1.500s", "fieldMask": "aB,c.d"},
    {"timestamp": "1970-01-01T00:00:00Z", "duration": "0s", "fieldMask": "", "empty": {}},
    {"timestamp": "0001-01-01T00:00:00.000001Z", "duration": "315576000000s"},
    {"timestamp": "9999-12-31T23:59:59.999999999Z", "duration": "-0.000000001s"},
    {"struct": {"a": [1.5, None, {"b": True}, [], {}], "": "x"}, "value": None, "listValue": []},
    {"values": [None, 0.0, "", False], "nothing": None, "struct": {}},
    {"boolValue": False, "bytesValue": "", "stringValue": "", "doubleValue": 0.0},
    {"floatValue": 0.0, "int32Value": 0, "int64Value": "0", "uint32Value": 0, "uint64Value": "0"},
    {"boolValue": True, "bytesValue": "/w==", "floatValue": "NaN", "int64Value": "-1"},
    {"timestamp": "1969-12-31T23:59:59.5-05:30"},
    {"any": {}},
    {"any": {"@type": "x/kinds.Extra"}},
    {"any": {"@type": "x/kinds.Modern", "oneInt64": "5", "renamed": None}},
    {"any": {"@type": "x/google.protobuf.Duration", "value": "1s"}},
    {"any": {"@type": "x/google.protobuf.Any", "value": {"@type": "x/kinds.Extra", "text": ","}}},
    {"any": {"@type": "x/google.protobuf.Struct", "value": {"a": 1}}},
]


@pytest.mark.parametrize("value", WELL_KNOWN, ids=str)
def test_well_known_types(kinds, value):
    cls = kinds("WellKnown")
    pool = cls.DESCRIPTOR.file.pool
    line = json.dumps(value)
    message = json_format.Parse(line, cls(), descriptor_pool=pool)
    assert records_of(cls, [line]) == [wire(message)]
    [ours] = lines_of(cls, [wire(message)])
    assert json.loads(ours) == json_format.MessageToDict(message, descriptor_pool=pool)
    assert records_of(cls, lines_of(cls, [wire(message)], "txtpb"), "txtpb") == [wire(message)]


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ('{"one_int32": "-5", "oneUint32": 1e3}', {"one_int32": -5, "one_uint32": 1000}),
        ('{"oneInt64": "9007199254740993.0"}', {"one_int64": 9007199254740993}),
        ('{"oneUint64": 18446744073709551615}', {"one_uint64": 2**64 - 1}),
        (
            '{"oneFloat": "1.5", "oneDouble": -Infinity}',
            {"one_float": 1.5, "one_double": -math.inf},
        ),
        ('{"oneFloat": 3.4028235e38}', {"one_float": 3.4028234663852886e38}),
        ('{"manyBytes": ["-_8", "+/8="]}', {"many_bytes": [b"\xfb\xff"] * 2}),
        ('{"manyColor": ["CRIMSON", -1, "9"]}', {"many_color": [1, -1, 9]}),
        ('{"number": null, "nested": {}, "manyInt32": null}', {"nested": {}}),
        ('\ufeff {"other name": "\\ud83d\\ude00"} \r', {"renamed": "😀"}),
    ],
)
def test_other_spellings(kinds, line, fields):
    assert records_of(kinds("Modern"), [line]) == [wire(kinds("Modern")(**fields))]


@pytest.mark.parametrize(
    ("name", "line", "reason"),
    [
        ("Modern", "[]", "found a list; each line must hold one whole message"),
        ("Modern", '""', "expected an object"),
        ("Modern", "null", "found null"),
        ("Modern", '{"nested": []}', "nested: expected an object"),
        ("Modern", '{"oneInt23": 1}', "no field 'oneInt23' .did you mean 'oneInt32'"),
        ("Modern", '{"maybe": 1, "maybe": 2}', "duplicate key 'maybe'"),
        ("Modern", '{"oneInt32": 1, "one_int32": 2}', "duplicate key"),
        ("Modern", '{"byInt32": {"1": "a", "01": "b"}}', "duplicate key '01'"),
        ("Modern", '{"byBool": {"yes": ""}}', "true or false"),
        ("Modern", '{"number": 1, "nested": {}}', "oneof 'choice'"),
        ("Modern", '{"oneInt32": 2147483648}', "does not fit in int32"),
        ("Modern", '{"oneUint64": "-1"}', "does not fit in uint64"),
        ("Modern", '{"oneInt64": 9007199254740993.0}', "may have been rounded"),
        ("Modern", '{"oneInt64": "1_000"}', "expected an integer"),
        ("Modern", '{"oneInt64": 1.5}', "expected an integer"),
        ("Modern", '{"oneInt64": true}', "expected an integer, found true"),
        ("Modern", '{"oneInt64": %s}' % ("9" * 5000), "thousands of digits"),
        ("Modern", '{"oneFloat": true}', "expected a number"),
        ("Modern", '{"oneFloat": 1e39}', "too large"),
        ("Modern", '{"oneDouble": 1e999}', "too large"),
        ("Modern", '{"oneDouble": "1e999"}', "too large"),
        ("Modern", '{"oneBool": 1}', "true or false"),
        ("Modern", '{"oneBytes": "not base64!"}', "base64"),
        ("Modern", '{"oneString": "\\ud800"}', "lone surrogate"),
        ("Modern", '{"oneString": 5}', "expected a string"),
        ("Modern", '{"oneColor": "BLUE"}', "one of .*'RED'"),
        ("Modern", '{"oneColor": 1.5}', "expected an integer"),
        ("Modern", '{"manyInt32": 1}', "expected a list"),
        ("Modern", '{"children": [null]}', "found null"),
        ("Modern", '{"byString": {"k": {"maybe": []}}}', "byString.'k'.maybe: expected"),
        ("Modern", '{"nested":' * 150 + "{}" + "}" * 150, "nested too deeply"),
        ("Modern", "[" * 100_000, "nested too deeply"),
        ("Modern", "{", "pretty-printed"),
        ("Modern", '  "maybe": 1,', "pretty-printed"),
        ("Modern", "// note", "no comments"),
        ("WellKnown", '{"timestamp": "2020-01-01T00:00:00"}', "expected a Timestamp"),
        ("Modern", "{},", "and nothing else"),
        ("Modern", "{}\r{}", "CR alone"),
        ("Modern", "{}".encode("utf-16"), "save as UTF-8"),
        ("Modern", "{}".encode("utf-16-be"), "is not JSON"),
        ("Modern", '{"oneString": "é"}'.encode("latin-1"), "byte 16 is not UTF-8"),
        ("Legacy", '{"id": 1, "size": 5}', "closed enum"),
        ("Legacy", '{"id": 1, "next": {}}', "required next.id"),
        ("WellKnown", '{"timestamp": "yesterday"}', "timestamp: "),
        ("WellKnown", '{"timestamp": "2020-02-30T00:00:00Z"}', "timestamp: "),
        ("WellKnown", '{"timestamp": 5}', "expected a Timestamp"),
        ("WellKnown", '{"struct": {"a": 1, "a": 2}}', "duplicate key"),
        ("WellKnown", '{"any": {"@type": "x/no.Such"}}', "unknown type 'no.Such'"),
        ("WellKnown", '{"any": {"text": "a"}}', '"@type"'),
        ("WellKnown", '{"any": {"@type": "x/google.protobuf.Duration"}}', '"value"'),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_line_gives_its_number_and_the_cause(kinds, name, line, reason):
    with pytest.raises(DecodeError, match=f"line 3: .*{reason}"):
        records_of(kinds(name), ["", " \r", line])


def test_timestamps_as_other_tools_write_them(kinds):
    lines = [
        '{"timestamp": "1970-01-01 02:00:01+02:00"}',
        '{"timestamp": "1970-01-01T02:00:01+0200"}',
    ]
    cls = kinds("WellKnown")
    assert records_of(cls, lines) == [wire(cls(timestamp={"seconds": 1}))] * 2


def test_skipping_keeps_the_other_lines_and_their_origins(kinds):
    faults = Faults()
    lines = block_of([b'{"maybe": 1}', b"oops", b"", b"{}"], first=10)
    block = codec_for(kinds("Modern"), "jsonl").decode(lines, faults)
    assert block.payloads() == [wire(kinds("Modern")(maybe=1)), b""]
    assert list(block.origin.indices) == [10, 13]
    assert [(fault.index, fault.reason[:8]) for fault in faults] == [(11, "line 12:")]


@pytest.mark.parametrize("form", ["jsonl", "txtpb"])
def test_records_that_text_cannot_hold_are_refused(kinds, form):
    cls, faults = kinds("Legacy"), Faults()
    payloads = [b"\x08\x01", b"\xff", b"\x08\x01\x78\x01", b"", b"\x08\x02"]
    block = codec_for(cls, form).encode(block_of(payloads), faults)
    assert list(block.origin.indices) == [0, 4]
    for fault, reason in zip(faults, ["not parse", "number 15", "required id"], strict=True):
        assert reason in fault.reason
    lines = lines_of(cls, payloads[2:], form, drop_unknown=True, allow_partial=True)
    assert records_of(cls, lines, form, allow_partial=True) == [b"\x08\x01", b"", b"\x08\x02"]


def test_values_that_json_cannot_hold_are_refused(kinds):
    cls = kinds("WellKnown")
    with_unknown = cls(any={"type_url": "x/kinds.Extra", "value": b"\x78\x01"})
    for message, reason in [
        (with_unknown, "any: this Any has unknown fields"),
        (cls(any={"type_url": "x/kinds.Extra", "value": b"\xff"}), "does not hold"),
        (cls(value={"number_value": math.nan}), "NaN"),
        (cls(value={"null_value": 77}), "null_value"),
        (cls(timestamp={"seconds": 2**60}), "timestamp: "),
        (cls(timestamp={"nanos": -1}), "timestamp: "),
    ]:
        with pytest.raises(DecodeError, match=reason):
            lines_of(cls, [wire(message)])
    dropped = lines_of(cls, [wire(with_unknown)], drop_unknown=True)
    assert dropped == [b'{"any":{"@type":"x/kinds.Extra"}}']
    kept = lines_of(cls, [wire(with_unknown)], "txtpb")
    assert records_of(cls, kept, "txtpb") == [wire(with_unknown)]
    with pytest.raises(DecodeError, match="note: this string is not UTF-8"):
        lines_of(kinds("Legacy"), [b"\x08\x01\x12\x01\xff"])


def test_unusual_wire_bytes_print_as_their_meaning(kinds):
    twice = bytes.fromhex("1805 b80101 ba01020203 1800 f00207 fa02021801 fa02022002")
    assert lines_of(kinds("Modern"), [twice]) == [
        b'{"manyInt32":[1,2,3],"nested":{"oneInt32":1,"oneInt64":"2"}}'
    ]


def test_text_format_lines(kinds):
    cls = kinds("Modern")
    lines = ["\ufeff# a comment", "maybe: 1 # another\r", "", "# empty message\r"]
    assert records_of(cls, lines, "txtpb") == [wire(cls(maybe=1)), b""]
    for line, reason in [
        ("nested {", "pretty-printed"),
        ("maybe: 1 maybe: 2", "column 17: .*multiple"),
        ("maybe: 1 nope: 2", 'column 10: .*no field named "nope"'),
        ("maybe: 1\rnumber: 2", "CR alone"),
        ("maybe: 1".encode("utf-16"), "save as UTF-8"),
        ("nested {" * 2000 + "}" * 2000, "too deeply"),
        ("nested {" * 120 + "}" * 120, "too deeply"),
    ]:
        with pytest.raises(DecodeError, match=f"line 1: .*{reason}"):
            records_of(cls, [line], "txtpb")


def test_plain_examples():
    message = example({"b": b"\xff", "f": [1.0, 0.1], "i": 2**63 - 1, "k": None, "n": math.nan})
    message.features.feature["e"].int64_list.SetInParent()
    message.features.feature["t"].bytes_list.value.extend(["é".encode(), b"NaN"])
    [line] = lines_of(Example, [wire(message)], plain=True)
    assert line.decode() == (
        '{"b":{"bytes_list":{"value":["/w=="]}},"e":{"int64_list":{}},"f":[1.0,0.1],'
        '"i":[9223372036854775807],"k":null,"n":{"float_list":{"value":["NaN"]}},"t":["é","NaN"]}'
    )
    assert records_of(Example, [line], plain=True) == [wire(message)]


def test_large_floats_as_float32_writers_print_them():
    line = '{"x": [12345679000.0, 1.23456788e10, 12345678848.0, 3.4028235e38, 2e7]}'
    expected = example({"x": [12345678848.0] * 3 + [2.0**128 - 2.0**104, 2e7]})
    assert records_of(Example, [line], plain=True) == [wire(expected)]


def test_plain_sequence_examples():
    message = sequence_example({"id": 1}, {"none": [], "x": [[0.5], None]})
    line = b'{"context":{"id":[1]},"feature_lists":{"none":[],"x":[[0.5],null]}}'
    assert lines_of(SequenceExample, [wire(message)], plain=True) == [line]


@pytest.mark.parametrize("name", ["Example", "SequenceExample"])
def test_plain_loses_no_value_and_reads_both_forms(kinds, name):
    cls, messages = samples(kinds, name, 150)
    if cls is Example:  # `{}` cannot say whether an empty `features` was there
        messages = [message for message in messages if message.features.feature]
    payloads = list(map(wire, messages))
    assert records_of(cls, lines_of(cls, payloads, plain=True), plain=True) == payloads
    assert records_of(cls, lines_of(cls, payloads), plain=True) == payloads


def test_plain_lines_as_people_write_them():
    line = '{"a": 1, "b": "x", "c": [1, 2.5], "d": true, "e": [], "f": [NaN], "features": 1}'
    assert records_of(Example, [line], plain=True) == [wire(example(json.loads(line)))]
    assert len(records_of(Example, [line])) == 1
    for value, reason in [
        ('[1, "a"]', "mixes"),
        ("[[1]]", "flat list"),
        ("[1, null]", "holds null"),
        ("9223372036854775808", "int64"),
        ("1e999", "too large"),
        ("12345678901.0", "change the whole number"),
        ('{"y": 1}', "no field 'y'"),
        ('1, "x": 2', "duplicate"),
    ]:
        with pytest.raises(DecodeError, match=reason):
            records_of(Example, [f'{{"x": {value}}}'], plain=True)


def test_one_message_with_a_field_on_each_line_is_not_taken_for_records(tmp_path):
    cls, path = descriptor_pb2.FileDescriptorProto, tmp_path / "a.txtpb"
    path.write_text('name: "a"\ndependency: "b"\ndependency: "c"\n')
    with pytest.raises(pbstream.Error, match="one message with a field on each line"):
        list(pbstream.read(path, cls))
    assert len(list(pbstream.read(path, cls, framing="txtpb"))) == 3
    path.write_text('name: "a"\npackage: "b"\nname: "c"\n')
    assert len(list(pbstream.read(path, cls))) == 3
