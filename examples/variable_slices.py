"""Print the slices of partitioned variables: `python variable_slices.py saved_model.pb`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pbstream
from pbstream.protos import VariableDef

SavedModel = pbstream.message_type("SavedModel", Path(__file__).parent / "protos/saved_model.proto")


def variables(path: str) -> Iterator[VariableDef]:
    for model in pbstream.read(path, SavedModel, framing="single"):
        for graph in model.meta_graphs:
            yield from map(VariableDef.FromString, graph.collections["variables"].serialized.value)


def main(path: str) -> None:
    for variable in variables(path):
        if variable.HasField("save_slice_info_def"):
            part = variable.save_slice_info_def
            spans = zip(part.var_offset, part.var_shape, strict=True)
            index = ", ".join(f"{start}:{start + size}" for start, size in spans)
            print(
                f"{variable.variable_name} = {part.full_name}[{index}] of {list(part.full_shape)}"
            )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
