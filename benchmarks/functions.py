"""The user's functions. Workers import this module, so like a user's script it imports little."""

from typing import Any


def bump_example(example: Any) -> Any:
    example.features.feature["label"].int64_list.value[0] += 1
    return example


def bump_dict(row: dict[str, Any]) -> dict[str, Any]:
    row["label"][0] += 1
    return row


def bump_field(message: Any) -> Any:
    message.label += 1
    return message


def is_low(example: Any) -> bool:
    return bool(example.features.feature["label"].int64_list.value[0] < 5)


def bump_batch(batch: Any) -> Any:
    import pyarrow.compute as pc

    return {"label": pc.add(pc.list_flatten(batch["label"]), 1)}
