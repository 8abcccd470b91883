"""Get pbstream, and the user's own modules, to workers that start from Beam's container."""

from __future__ import annotations

import hashlib
import pickle
import sys
import sysconfig
import zipfile
from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import apache_beam as beam
import cloudpickle
from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    PortableOptions,
    SetupOptions,
    SparkRunnerOptions,
    WorkerOptions,
)

from pbstream.core.errors import Error
from pbstream.jobs.dependencies import is_own

T = TypeVar("T")

PACKAGE = Path(__file__).parents[1]
WORKERS_PLATFORM = "linux-x86_64"


@contextmanager
def package_staged(pipeline: beam.Pipeline) -> Iterator[None]:
    """Run `pipeline` in this block, and its workers install the pbstream that is installed here.

    Nothing is added if the workers run here, or if the options already provide for them.
    """
    if not _starts_stock_container(pipeline) or _brings_pbstream(pipeline):
        yield
        return
    machine = pipeline.options.view_as(WorkerOptions).machine_type or ""
    is_arm = machine.partition("-")[0] in ("t2a", "c4a", "n4a")
    if sysconfig.get_platform() != WORKERS_PLATFORM or is_arm:
        raise Error(
            "the workers need pbstream, and this machine's copy is compiled for another platform. "
            "Build a wheel on theirs, by `pip wheel . --no-deps` in a clone, and pass "
            "--extra_package=WHEEL; or name an image that has pbstream by --sdk_container_image"
        )
    setup = pipeline.options.view_as(SetupOptions)
    with TemporaryDirectory(prefix="pbstream-") as folder:
        # First, since the user's packages may depend on it.
        setup.extra_packages = [str(installed_wheel(Path(folder))), *(setup.extra_packages or ())]
        yield


def _starts_stock_container(pipeline: beam.Pipeline) -> bool:
    options, runner = pipeline.options, type(pipeline.runner).__name__
    portable = options.view_as(PortableOptions)
    if options.view_as(WorkerOptions).sdk_container_image or portable.environment_config:
        return False
    if portable.lookup_environment_option("docker_container_image"):
        return False
    if portable.environment_type:
        return bool(portable.environment_type == "DOCKER")
    if runner == "FlinkRunner":
        return options.view_as(FlinkRunnerOptions).flink_master not in ("[auto]", "[local]")
    if runner == "SparkRunner":
        return not options.view_as(SparkRunnerOptions).spark_master_url.startswith("local")
    return runner in ("DataflowRunner", "PortableRunner")


def _brings_pbstream(pipeline: beam.Pipeline) -> bool:
    packages = pipeline.options.view_as(SetupOptions).extra_packages or ()
    return any(Path(package).name.startswith("pbstream-") for package in packages)


def installed_wheel(folder: Path) -> Path:
    """Pack the running pbstream as a wheel in `folder`, with its kernels as they were compiled."""
    installed = metadata.distribution("pbstream")
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    tag = f"{python}-{python}{sys.abiflags}-{sysconfig.get_platform().replace('-', '_')}"
    stem = f"pbstream-{installed.version}"
    files = {
        path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(PACKAGE.rglob("*"))
        if path.is_file() and path.suffix not in (".pyc", ".c")
    }
    about = {
        "METADATA": installed.read_text("METADATA") or installed.read_text("PKG-INFO") or "",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: pbstream\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    files |= {f"{stem}.dist-info/{name}": text.encode() for name, text in about.items()}
    record = f"{stem}.dist-info/RECORD"
    lines = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()
    wheel = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


def _digest(data: bytes) -> str:
    return urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def packed_for_workers(
    pack: Callable[[], T], functions: Iterable[object], pipeline: beam.Pipeline
) -> T:
    """Call `pack`, so that its pickles carry what they use of the user's own modules.

    If that cannot be pickled, they only name the modules, provided that workers may have them.
    """
    if type(pipeline.runner).__name__ == "FnApiRunner":
        return pack()
    try:
        with _own_modules_by_value(functions):
            return pack()
    except (Error, TypeError, pickle.PicklingError) as error:
        setup = pipeline.options.view_as(SetupOptions)
        is_provided = setup.setup_file or setup.extra_packages or setup.requirements_file
        if is_provided or not _starts_stock_container(pipeline):
            return pack()
        raise Error(
            f"the function's module cannot be sent to workers ({error.__cause__ or error}). Make "
            "it a package, and pass --setup_file=setup.py or --extra_package=WHEEL"
        ) from error


@contextmanager
def _own_modules_by_value(functions: Iterable[object]) -> Iterator[None]:
    """Those that are not installed, and that lie in the same tree as a function's module."""
    roots = set(filter(None, map(_root, functions)))
    known = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in (sys.modules.copy().items() if roots else ())
        if is_own(module) and name == module.__name__ and name not in known
        if _is_source(Path(vars(module)["__file__"]), roots)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _root(function: object) -> Path | None:
    """The folder that its module was imported from, if that is the user's own."""
    name = getattr(getattr(function, "func", function), "__module__", None) or ""
    if not ((module := sys.modules.get(name)) and is_own(module)):
        return None
    file = Path(vars(module)["__file__"]).absolute()
    return file.parents[name.count(".") + (file.stem == "__init__")]


def _is_source(file: Path, roots: set[Path]) -> bool:
    """Not generated protobuf code, whose classes travel as descriptors."""
    is_plain = file.suffix == ".py" and not file.stem.endswith("_pb2")
    return is_plain and not roots.isdisjoint(file.absolute().parents)
