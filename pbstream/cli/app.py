"""The verbs put together as one program."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import typer
from typer.models import OptionInfo

import pbstream
from pbstream.cli import failures
from pbstream.cli.help import Program, Verb
from pbstream.cli.terminal import out, prepare_streams

# Each verb's module. Only the one that is asked for is loaded.
VERBS = {
    "head": "view",
    "cat": "view",
    "count": "count",
    "schema": "describe",
    "stats": "describe",
    "convert": "convert",
    "split": "split",
    "verify": "check",
    "repair": "check",
    "index": "index",
}
_JOB_VERBS = ("convert", "split")
_READING_VERBS = ("head", "cat", "count", "schema", "stats", "verify")


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    prepare_streams()
    verb = arguments[0] if arguments and arguments[0] in VERBS else None
    words = list(arguments[1:])
    if verb in _READING_VERBS and words and not any(word.startswith("-") for word in words):
        # With no option there is nothing to parse, and typer's parser is most of the start-up time.
        return _command(_function(verb))(sources=words)
    if verb in _JOB_VERBS:
        arguments = [re.sub(r"^--overwrite=", "--overwrite-as=", word) for word in arguments]
    command = typer.main.get_command(_application([verb] if verb else list(VERBS)))
    try:
        status = command.main(list(arguments) or ["--help"], "pbstream", standalone_mode=False)
    except Exception as error:
        return failures.explain(error, verb)
    return int(status or 0) if arguments else failures.USAGE


def _application(verbs: list[str]) -> typer.Typer:
    application = typer.Typer(
        cls=Program, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    application.callback()(_program)
    for verb in verbs:
        settings = {"ignore_unknown_options": verb in _JOB_VERBS}  # they may be Beam's
        application.command(verb, cls=Verb, context_settings=settings)(_command(_function(verb)))
    return application


def _function(verb: str) -> Any:
    return getattr(import_module(f"pbstream.cli.{VERBS[verb]}"), verb)


def _command(function: Callable[..., int]) -> Callable[..., int]:
    """A verb as typer needs it: each dataclass parameter is spread out into its options."""
    own = inspect.signature(function).parameters
    groups = {
        name: inspect.signature(parameter.annotation).parameters
        for name, parameter in own.items()
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)
    }

    parameters = [
        _with_flag(parameter)
        for name in own
        for parameter in (groups[name].values() if name in groups else [own[name]])
    ]

    def command(**given: Any) -> int:
        try:
            for parameter in (each for each in parameters if each.name not in given):
                given[parameter.name] = parameter.default.default
            for name, members in groups.items():
                given[name] = own[name].annotation(**{key: given.pop(key) for key in members})
            status = function(**given)
            sys.stdout.flush()
        except (Exception, SystemExit) as error:  # typer has its own way with a closed pipe
            return failures.explain(error, function.__name__)
        return status

    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__doc__ = function.__doc__
    return command


def _with_flag(parameter: inspect.Parameter) -> inspect.Parameter:
    """An option with no long flag gets that of its name. Typer would add a --no- form too."""
    option = copy(parameter.default)
    if isinstance(option, OptionInfo):
        flags = option.param_decls or ()
        if not any(flag.startswith("--") for flag in flags):
            option.param_decls = (f"--{parameter.name.replace('_', '-')}", *flags)
    return parameter.replace(kind=parameter.KEYWORD_ONLY, default=option)


def _show_version(wanted: bool) -> None:
    if not wanted:
        return
    package = Path(pbstream.__file__).parent
    paths = (path.relative_to(package.parent) for path in package.rglob("*_kernel.py"))
    kernels = [import_module(".".join(path.with_suffix("").parts)) for path in paths]
    slow = sum(not hasattr(kernel, "SOURCE_DIGEST") for kernel in kernels)
    state = "kernels compiled"
    if slow:
        state = f"{slow} of {len(kernels)} kernels not compiled, so slow: install with a C compiler"
    out(f"pbstream {pbstream.__version__} ({state})")
    raise typer.Exit


def _program(
    version: bool = typer.Option(
        False,
        "--version",
        callback=_show_version,
        is_eager=True,
        help="Show the version, and whether the kernels are compiled.",
    ),
) -> None:
    """Look inside, convert and repair TFRecord and length-delimited protobuf files.

    Examples:
      pbstream head train.tfrecord.gz
      pbstream stats 'train-*'
      pbstream convert 'train-*' small.parquet --where 'label < 5'
      pbstream repair cut.tfrecord.gz saved.tfrecord.gz

    Exit status: 0 clean, 1 failure, 2 usage, 3 damage found or skipped.
    """
