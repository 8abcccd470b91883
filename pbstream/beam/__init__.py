"""Apache Beam transforms, on the same core and with the same options as the local functions."""

# ruff: noqa: E402

from importlib.util import find_spec

from pbstream.core.errors import Error


class MissingBeamError(Error, ImportError):
    """Apache Beam is not installed."""


if find_spec("apache_beam") is None:
    raise MissingBeamError(
        'this needs Apache Beam: run `pip install ".[beam]"` in a clone of pbstream'
    )

from pbstream.beam.converting import Convert
from pbstream.beam.launching import run_convert
from pbstream.beam.reading import ReadAllRecords, ReadBatches, ReadRecords
from pbstream.beam.shipping import package_staged
from pbstream.beam.writing import WriteBatches, WriteRecords

__all__ = [
    "Convert",
    "ReadAllRecords",
    "ReadBatches",
    "ReadRecords",
    "WriteBatches",
    "WriteRecords",
    "package_staged",
    "run_convert",
]
