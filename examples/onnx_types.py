"""Print the types of an ONNX model's inputs and outputs: `python onnx_types.py model.onnx`."""

import sys
from pathlib import Path

import pbstream
from pbstream.protos import TypeProto

Model = pbstream.message_type("Model", Path(__file__).parent / "protos/onnx_model.proto")

ELEMENTS = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "string",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}


def element(code: int) -> str:
    return ELEMENTS.get(code, f"type{code}")


def describe_tensor(tensor: TypeProto.Tensor | TypeProto.SparseTensor) -> str:
    if not tensor.HasField("shape"):
        return f"{element(tensor.elem_type)}[...]"
    sizes = [
        str(dim.dim_value) if dim.HasField("dim_value") else dim.dim_param or "?"
        for dim in tensor.shape.dim
    ]
    return f"{element(tensor.elem_type)}[{', '.join(sizes)}]"


def describe(of: TypeProto) -> str:
    match of.WhichOneof("value"):
        case "tensor_type":
            return describe_tensor(of.tensor_type)
        case "sparse_tensor_type":
            return f"sparse({describe_tensor(of.sparse_tensor_type)})"
        case "sequence_type":
            return f"sequence({describe(of.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({describe(of.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(of.map_type.key_type)}, {describe(of.map_type.value_type)})"
        case "opaque_type":
            return f"opaque({of.opaque_type.name})"
    return "unknown"


def main(path: str) -> None:
    for model in pbstream.read(path, Model, framing="single"):
        for role, values in ("input", model.graph.inputs), ("output", model.graph.outputs):
            for value in values:
                print(f"{role} {value.name}: {describe(TypeProto.FromString(value.type))}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
