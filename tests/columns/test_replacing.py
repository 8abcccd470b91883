"""`map` and `map_batches` with `columns`: what the function returns joins the rest of a record."""

import io

import pyarrow as pa
import pytest

import pbstream
from pbstream.protos import Event


def converted(records, **options):
    source, target, message_type = io.BytesIO(), io.BytesIO(), type(records[0])
    pbstream.write(source, records)
    pbstream.convert(io.BytesIO(source.getvalue()), target, message_type, **options)
    return list(pbstream.read(io.BytesIO(target.getvalue()), message_type))


@pytest.mark.parametrize(
    "function",
    [
        {"map": lambda event: Event(log_message={"message": "new"})},
        {"map_batches": lambda batch: {"log_message": [{"message": "new"}] * len(batch)}},
    ],
)
def test_a_member_of_a_oneof_that_is_shown_in_part_replaces_the_others(function):
    records = [
        Event(step=1, file_version="1"),
        Event(step=2, session_log={"msg": "old", "checkpoint_path": "path"}),
        Event(step=3, log_message={"level": "ERROR", "message": "old"}),
    ]
    assert converted(records, columns=["log_message.message", "session_log.msg"], **function) == [
        Event(step=1, log_message={"message": "new"}),
        Event(step=2, log_message={"message": "new"}),
        Event(step=3, log_message={"level": "ERROR", "message": "new"}),
    ]


@pytest.mark.parametrize("last", [None, {"msg": "new"}])
def test_a_null_clears_only_the_part_of_a_submessage_that_was_shown(last):
    records = [Event(session_log={"msg": "old", "checkpoint_path": "path"})] * 2
    returned = {"session_log": [None, last]}
    first, _ = converted(records, columns=["session_log.msg"], map_batches=lambda batch: returned)
    assert first == Event(session_log={"checkpoint_path": "path"})


@pytest.mark.parametrize(
    ("record", "column", "returned"),
    [
        (Event(step=1), "step", "1a01ff"),
        (pbstream.example({"x": 1}), "x", "0a0a0a080a017a12031a01ff"),
    ],
)
def test_returned_bytes_that_do_not_parse_fail_only_their_record(record, column, returned):
    other = type(record)()
    options = {
        "columns": [column],
        "map": lambda shown: bytes.fromhex(returned) if shown == record else shown,
    }
    with pytest.raises(pbstream.DecodeError, match=r"record 1, offset.*what map= returned"):
        converted([other, record], **options)
    assert converted([other, record], on_error=lambda error: None, **options) == [other]


def test_a_feature_list_can_come_back_under_the_name_that_columns_gave_it():
    record = pbstream.sequence_example({"id": 1}, {"y": [[3]]})
    returned = {"feature_lists.y": [[[7], [8]]]}
    [new] = converted([record], columns=["feature_lists.y"], map_batches=lambda batch: returned)
    assert new == pbstream.sequence_example({"id": 1}, {"y": [[7], [8]]})
    flat = converted([record], map_batches=lambda batch: pa.table(batch).flatten())
    assert flat == [record]
