"""Every codec, by name, and the suffixes that ask for each."""

from __future__ import annotations

from functools import cache
from importlib import import_module

from pbstream.compression.base import Codec
from pbstream.core.errors import Error

# A class as `module:name`, and its suffixes. Detection asks them in this order.
CODECS = {
    "none": ("pbstream.compression.base:Codec", ()),
    "gzip": ("pbstream.compression.deflate:Gzip", ("gz", "gzip")),
    "zlib": ("pbstream.compression.deflate:Zlib", ("zlib", "deflate")),
    "zstd": ("pbstream.compression.zstd:Zstd", ("zst", "zstd")),
    "bzip2": ("pbstream.compression.bzip2:Bzip2", ("bz2",)),
    "xz": ("pbstream.compression.xz:Xz", ("xz",)),
    "snappy": ("pbstream.compression.snappy:Snappy", ("snappy",)),
    "lz4": ("pbstream.compression.lz4:Lz4", ("lz4",)),
}


@cache
def codec_named(name: str) -> Codec:
    module, _, attribute = CODECS[name][0].partition(":")
    codec: Codec = getattr(import_module(module), attribute)(name)
    return codec


def compression_named(name: str | None) -> str | None:
    """The canonical spelling. As in TensorFlow, the empty name means none."""
    if name is None:
        return None
    canonical = str(name).lower() or "none"
    if canonical not in CODECS:
        raise Error(f"unknown compression {name!r}: choose from {', '.join(CODECS)}")
    return canonical


def compression_by_suffix(suffix: str) -> str | None:
    return next((name for name, (_, suffixes) in CODECS.items() if suffix in suffixes), None)
