"""Print the scalars of TensorBoard event files as CSV: `python event_scalars.py FILE...`."""

import csv
import struct
import sys
from collections.abc import Iterator

import pbstream
from pbstream.protos import DataType, Event, Summary

# For each type of tensor: how `tensor_content` packs one value, and the list used otherwise.
LAYOUTS = {
    DataType.DT_FLOAT: ("<f", "float_val"),
    DataType.DT_DOUBLE: ("<d", "double_val"),
    DataType.DT_INT32: ("<i", "int_val"),
    DataType.DT_INT64: ("<q", "int64_val"),
}


def scalar(value: Summary.Value) -> float | None:
    """The number in a summary value. TensorFlow 1 wrote floats; 2 writes tensors of rank 0."""
    if value.HasField("simple_value"):
        return value.simple_value
    tensor = value.tensor
    if tensor.dtype not in LAYOUTS or tensor.tensor_shape.dim:
        return None
    layout, field = LAYOUTS[tensor.dtype]
    if tensor.tensor_content:
        return float(struct.unpack(layout, tensor.tensor_content)[0])
    return float(next(iter(getattr(tensor, field)), 0))


def scalars(paths: list[str]) -> Iterator[tuple[str, int, float]]:
    for event in pbstream.read(paths, Event):
        for value in event.summary.value:
            if (number := scalar(value)) is not None:
                yield value.tag, event.step, number


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["tag", "step", "value"])
    table.writerows(scalars(sys.argv[1:]))
