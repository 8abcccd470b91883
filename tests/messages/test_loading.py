import subprocess
import sys

import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from pbstream import protos
from pbstream.core.errors import Error
from pbstream.messages import descriptors
from pbstream.messages.loading import message_type

MONEY = 'syntax = "proto3"; package shop; message Money { int64 cents = 1; }'
ORDER = """syntax = "proto3";
package shop;
import "shop/v1/money.proto";
import "google/protobuf/timestamp.proto";
message Order {
  message Line { Money price = 1; }
  repeated Line lines = 1;
  google.protobuf.Timestamp placed = 2;
}
"""


@pytest.fixture
def order(tmp_path):
    folder = tmp_path / "my protos" / "shop" / "v1"
    folder.mkdir(parents=True)
    (folder / "money.proto").write_text(MONEY)
    (folder / "order.proto").write_text(ORDER)
    return folder / "order.proto"


def protoc(*arguments):
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *map(str, arguments)], check=True)


def test_a_proto_file_with_imports(order, monkeypatch):
    cls = message_type("shop.Order", order)
    message = cls(lines=[cls.Line(price={"cents": 5})], placed={"seconds": 60})
    assert message.SerializeToString() == bytes.fromhex("0a040a020805 1202083c")
    assert message.placed.ToJsonString() == "1970-01-01T00:01:00Z"
    monkeypatch.chdir(order.parent)
    assert message_type("Order", "order.proto", include=["../.."]) is cls
    assert message_type("Order.Line", [order, "money.proto"]) is cls.Line


def test_an_edited_file_gives_a_new_class(tmp_path):
    path = tmp_path / "money.proto"
    path.write_text(MONEY)
    before = message_type("Money", path)
    path.write_bytes(("\ufeff" + MONEY.replace("cents", "pence").replace("; ", ";\r\n")).encode())
    assert message_type("Money", path)(pence=1).ByteSize() == before(cents=1).ByteSize() == 2


def test_descriptor_sets(order, tmp_path):
    root, output = order.parents[2], tmp_path / "set.binpb"
    protoc(f"-I{root}", f"-o{output}", "--include_source_info", order, order.parent / "money.proto")
    assert message_type("Order", output)(placed={"seconds": 1}).placed.seconds == 1
    protoc(f"-I{root}", f"-o{output}", order)
    with pytest.raises(Error, match=r"lacks shop/v1/money.proto.*--include_imports"):
        message_type("Order", output)
    for junk in (b"", MONEY.encode()):
        output.write_bytes(junk)
        with pytest.raises(Error, match="not a descriptor set"):
            message_type("Order", output)


def test_extensions_and_editions(kinds):
    legacy = kinds("Legacy").FromString(b"\x08\x01\xa2\x06\x01a")
    assert legacy.Extensions[legacy.DESCRIPTOR.file.pool.FindExtensionByName("kinds.label")] == "a"
    modern = kinds("Edition")(explicit=0, implicit=0, inner={}, expanded=[1, 2])
    assert modern.SerializeToString() == bytes.fromhex("0800 1b1c 2001 2002")


def test_mistakes_in_files(order, tmp_path):
    with pytest.raises(Error, match=r"did you mean shop\.Order\?"):
        message_type("shop.Ordr", order)
    with pytest.raises(Error, match=r"(?s)order\.proto:3:1: .*include="):
        message_type("Order", order, include=order.parent)
    with pytest.raises(Error, match="does not exist"):
        message_type("Order", order, include=tmp_path / "absent")
    with pytest.raises(Error, match="is not a file"):
        message_type("Order", tmp_path / "absent.proto")
    order.write_text(ORDER.replace("lines = 1;", "lines 1;"))
    with pytest.raises(Error, match=r"order\.proto:7:\d+: "):
        message_type("Order", order)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Example", protos.Example),
        ("tensorflow.Example", protos.Example),
        (".tensorflow.Summary.Value", protos.Summary.Value),
        ("onnx.TensorShapeProto", protos.OnnxTensorShapeProto),
        ("google.protobuf.Timestamp", Timestamp),
        ("google.protobuf.timestamp_pb2:Timestamp", Timestamp),
        ("pbstream.protos:TypeProto.Map", protos.TypeProto.Map),
    ],
)
def test_names_without_a_file(name, expected):
    assert message_type(name) is expected


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("example", r"did you mean tensorflow\.Example"),
        ("tf.train.Example", r"did you mean tensorflow\.Example"),
        ("Zzz", "proto="),
        ("DataType", "no message type"),
        ("Value", "could be google.protobuf.Value or tensorflow.Summary.Value"),
        ("no_such_module:A", "cannot import"),
        (":A", "cannot import"),
        ("google.protobuf.timestamp_pb2:TimeStamp", "did you mean Timestamp"),
        ("os:path", "not a protobuf message class"),
    ],
)
def test_mistakes_in_names(name, reason):
    with pytest.raises(Error, match=reason):
        message_type(name)


def test_shapes(kinds):
    types = [protos.Example, protos.SequenceExample, protos.Features, kinds("Legacy")]
    shapes = [cls.DESCRIPTOR for cls in types]
    assert list(map(descriptors.is_example, shapes)) == [True, False, False, False]
    assert list(map(descriptors.is_sequence_example, shapes)) == [False, True, False, False]
    assert list(map(descriptors.may_lack_required, shapes)) == [False, False, False, True]
    assert not descriptors.may_lack_required(protos.TypeProto.DESCRIPTOR)


def test_a_class_is_not_a_name():
    with pytest.raises(Error, match="takes a type's name"):
        message_type(message_type("Event"))
