import functools
import tempfile
from pathlib import Path

from pbstream.core.block import Block
from pbstream.core.errors import raise_error
from pbstream.messages.loading import message_type
from pbstream.protos import Example, SequenceExample
from pbstream.where import Where

VISIT = """
syntax = "proto3";
package shop;
import "google/protobuf/duration.proto";
import "google/protobuf/empty.proto";
import "google/protobuf/timestamp.proto";

message Visit {
  enum Kind { UNSET = 0; VIEW = 1; TAP = 2; PURCHASE = 3; }
  message Device { string os = 1; uint32 width = 2; optional sint64 serial = 3; }
  message Item { int64 price = 1; repeated string words = 2; Device device = 3; }
  int64 id = 1;
  fixed64 key = 2;
  int32 label = 3;
  optional double price = 4;
  float score = 5;
  string url = 6;
  bytes blob = 7;
  bool paid = 8;
  Kind kind = 9;
  Device device = 10;
  repeated sint32 offsets = 11;
  repeated Item items = 12;
  map<string, string> tags = 13;
  map<int32, Device> screens = 14;
  google.protobuf.Timestamp time = 15;
  google.protobuf.Timestamp end = 16;
  google.protobuf.Duration stay = 17;
  Visit previous = 18;
  repeated Visit later = 19;
  oneof origin { string from = 20; int32 campaign = 21; }
  google.protobuf.Empty mark = 22;
  repeated Kind history = 23;
}
"""


@functools.cache
def visit_type():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "visit.proto")
        path.write_text(VISIT)
        return message_type("shop.Visit", path)


def fill(feature, values):
    """None is a feature with no kind, and an empty list is of integers."""
    feature.SetInParent()
    if values is not None:
        values = values if isinstance(values, list) else [values]
        kind = {bytes: "bytes_list", float: "float_list"}.get(type(values[0]) if values else int)
        getattr(feature, kind or "int64_list").value.extend(values)


def example(**features):
    message = Example()
    for name, values in features.items():
        fill(message.features.feature[name], values)
    return message


def sequence_example(context, **feature_lists):
    message = SequenceExample()
    for name, values in context.items():
        fill(message.context.feature[name], values)
    for name, steps in feature_lists.items():
        message.feature_lists.feature_list[name].SetInParent()
        for step in steps:
            fill(message.feature_lists.feature_list[name].feature.add(), step)
    return message


def block_of(messages):
    return Block.of([message.SerializeToString() for message in messages])


def outcomes(expression, messages):
    """For each message True, False, None for unknown, or "fails"."""
    block, failed, results = block_of(messages), [], []
    where = Where(expression, type(messages[0]))
    whole = where.apply(block, lambda error, payload: failed.append(error.index))
    for row in range(len(block)):
        if row in failed:
            results.append("fails")
        else:
            alone = where.apply(block.take(slice(row, row + 1)), raise_error)
            results.append(None if alone.unknown else bool(len(alone.block)))
    assert whole.block.payloads() == [block.payload(r) for r, x in enumerate(results) if x is True]
    assert whole.unknown == results.count(None)
    return results
