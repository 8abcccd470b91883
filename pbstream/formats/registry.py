"""Every format, by name, and the suffixes that ask for each."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import NamedTuple

from pbstream.compression.registry import compression_by_suffix
from pbstream.core.errors import Error
from pbstream.formats.base import Format, Layout
from pbstream.storage.inputs import Input
from pbstream.storage.names import SHARD_MARK, Name, own_link


class Entry(NamedTuple):
    """`place` is a class as `module:name`, which is imported when it is first needed."""

    place: str
    suffixes: tuple[str, ...] = ()
    is_written: bool = True
    annotates: bool = False


_FRAMED = "pbstream.formats.framed.format:Framed"
# Detection asks them in this order.
FORMATS = {
    "tfrecord": Entry(_FRAMED, ("tfrecord", "tfrec", "tfrecords")),
    "delimited": Entry(_FRAMED, ("pb", "binpb", "delimited")),
    "fixed32le": Entry(_FRAMED, ("osi",)),
    "fixed32be": Entry(_FRAMED),
    "fixed64le": Entry(_FRAMED),
    "single": Entry(_FRAMED),
    "parquet": Entry("pbstream.formats.parquet.format:Parquet", ("parquet",)),
    "array_record": Entry("pbstream.formats.riegeli.format:ArrayRecord", ("array_record",)),
    "riegeli": Entry("pbstream.formats.riegeli.format:Riegeli", ("riegeli",)),
    "txtpb": Entry("pbstream.formats.text.format:TextFormat", ("txtpb",)),
    "jsonl": Entry("pbstream.formats.text.format:JsonLines", ("jsonl", "ndjson")),
    "csv": Entry("pbstream.formats.csv.format:Csv", ("csv",), is_written=False, annotates=True),
    "tsv": Entry("pbstream.formats.csv.format:Csv", ("tsv",), is_written=False, annotates=True),
    "memory": Entry("pbstream.formats.memory:Memory", is_written=False),
}
DEFAULT_FORMAT = "tfrecord"

# Records under one of these names would be a file that its usual readers cannot open.
FOREIGN_SUFFIXES = frozenset(
    "7z arrow avro br feather h5 hdf5 html json lzo mcap npy npz "  # noqa: SIM905
    "orc pbtxt pickle pkl pq sqlite tar textproto tgz xlsx xml yaml yml "
    "zip".split()
)


@cache
def format_named(name: str) -> Format:
    module, _, attribute = FORMATS[name].place.partition(":")
    format: Format = getattr(import_module(module), attribute)(name)
    return format


def format_of(layout: Layout | None) -> Format:
    """An empty or foreign file counts as the default format."""
    return format_named((layout and layout.framing) or DEFAULT_FORMAT)


def framing_named(name: str | None) -> str | None:
    """The canonical spelling of a format's name."""
    if name is not None and str(name).lower() not in FORMATS:
        raise Error(f"unknown framing {name!r}: choose from {', '.join(FORMATS)}")
    return name and name.lower()


def suffixes_of(path: str) -> tuple[str | None, str | None]:
    """The suffix that stands for a format, if any, and the compression that a name asks for."""
    name = Name.parse(own_link(path))
    suffixes = SHARD_MARK.sub("", name.prefix + name.suffix).lower().split(".")[1:]
    compression = compression_by_suffix(suffixes[-1]) if suffixes else None
    if compression:
        suffixes.pop()
    return suffixes[-1] if suffixes else None, compression


def annotate(inputs: list[Input]) -> None:
    """Give their notes to the files of one source whose formats have some."""
    for name, entry in FORMATS.items():
        for suffix in entry.suffixes if entry.annotates else ():
            # Parsing each of many names would take long.
            maybe = [at for at, input in enumerate(inputs) if f".{suffix}" in input.name.lower()]
            own = [at for at in maybe if framing_by_name(inputs[at].name) == name]
            if own := [at for at in own if inputs[at].size and inputs[at].notes is None]:
                noted = format_named(name).annotate([inputs[at] for at in own])
                for at, input in zip(own, noted, strict=True):
                    inputs[at] = input


def framing_by_name(path: str) -> str | None:
    suffix = suffixes_of(path)[0]
    return next((name for name, entry in FORMATS.items() if suffix in entry.suffixes), None)
