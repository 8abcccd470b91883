"""Blocks from sources and blocks to targets: where storage meets framing."""
