"""Codecs: streams to decompress, and segments to compress."""
