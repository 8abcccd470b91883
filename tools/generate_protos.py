"""Make `pbstream/protos` from `protos/`: `python -m tools.generate_protos [--check]`.

Each `.proto` file stands alone, and becomes a serialized descriptor and a type stub.
"""

import argparse
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

ROOT = Path(__file__).parent.parent
SOURCES = ROOT / "protos"
PACKAGE = ROOT / "pbstream" / "protos"
SCRIPTS = Path(sysconfig.get_path("scripts"))
HEADER = "# Made by `python -m tools.generate_protos`. Do not edit.\n"
# TensorFlow has a message of the same short name.
RENAMED = {"onnx.TensorShapeProto": "OnnxTensorShapeProto"}


def generate() -> dict[str, bytes]:
    """The contents of each generated file, by name."""
    files: dict[str, bytes] = {}
    exports: dict[str, tuple[str, str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [
                *(sys.executable, "-m", "grpc_tools.protoc", f"-I{SOURCES}"),
                f"--plugin=protoc-gen-mypy={SCRIPTS / 'protoc-gen-mypy'}",
                f"--mypy_out=quiet:{folder}",
                f"--descriptor_set_out={folder}/set",
                *sorted(path.name for path in SOURCES.glob("*.proto")),
            ],
            check=True,
        )
        for file in FileDescriptorSet.FromString(Path(folder, "set").read_bytes()).file:
            family = file.name.removesuffix(".proto")
            files[f"{family}.binpb"] = file.SerializeToString(deterministic=True)
            stub = re.sub(r" *# noqa: .*", "", Path(folder, f"{family}_pb2.pyi").read_text())
            files[f"_{family}.pyi"] = tidy(f"{HEADER}# ruff: noqa\n{stub}", "pyi")
            for name in [x.name for x in file.message_type] + [x.name for x in file.enum_type]:
                full_name = f"{file.package}.{name}"
                exports[RENAMED.get(full_name, name)] = family, full_name
    exports = dict(sorted(exports.items()))
    imports = "".join(
        f"from pbstream.protos._{family} import {full_name.rpartition('.')[2]} as {name}\n"
        for name, (family, full_name) in exports.items()
    )
    stub = f"{HEADER}# ruff: noqa\n{imports}\n__all__ = {list(exports)}\n"
    files["__init__.pyi"] = tidy(stub, "pyi")
    files["_index.py"] = tidy(
        f"{HEADER}\n# Each public name's file and full name.\nEXPORTS = {exports}\n", "py"
    )
    return files


def tidy(source: str, suffix: str) -> bytes:
    command = [
        sys.executable,
        "-m",
        "ruff",
        "format",
        f"--stdin-filename={PACKAGE}/generated.{suffix}",
    ]
    return subprocess.run(command, input=source.encode(), stdout=subprocess.PIPE, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if out of date")
    check = parser.parse_args().check
    stale = {
        PACKAGE / name: content
        for name, content in generate().items()
        if not (PACKAGE / name).exists() or (PACKAGE / name).read_bytes() != content
    }
    if check and stale:
        names = ", ".join(path.name for path in stale)
        sys.exit(f"out of date: {names}. Run `python -m tools.generate_protos`.")
    for path, content in stale.items():
        path.write_bytes(content)


if __name__ == "__main__":
    main()
