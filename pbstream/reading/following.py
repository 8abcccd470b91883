"""Blocks from a file that is still growing."""

from __future__ import annotations

import time
from collections.abc import Generator
from dataclasses import replace

from pbstream.core.block import Item, Position
from pbstream.core.errors import Error, NoMatchError
from pbstream.formats.base import Split
from pbstream.formats.opening import Reading
from pbstream.formats.options import ReadOptions
from pbstream.reading.sources import Source, resolve
from pbstream.reading.splits import read_splits
from pbstream.storage.chunks import POLL_SECONDS
from pbstream.storage.inputs import Input
from pbstream.storage.locating import Locator, locate


def follow(
    source: Source, options: ReadOptions, recover: bool, start: Position | None
) -> Generator[Item]:
    input = _wait_for(source)
    if start and start.path != input.name:
        raise Error(f"start is a position in {start.path}, which is not among the source's files")
    input = input._replace(start=start or input.start)
    if input.size is None:  # a pipe is followed by nature
        yield from read_splits([Split.of(input)], replace(options, follow=False), recover)
        return
    if not (filesystem := input.filesystem) or not filesystem.is_local:
        raise Error(f"{input.name}: only local files can be followed")
    while True:
        with Reading(Split.of(input), options, recover=recover) as reading:
            yield from reading
            reading.wait_until_replaced()
        input = _wait_for(input.name, lambda path: (filesystem, path))


def _wait_for(source: Source, locator: Locator = locate) -> Input:
    while True:
        try:
            inputs = resolve(source, locator)
        except NoMatchError:
            if isinstance(source, str) and not locator(source)[0].is_local:
                raise
            time.sleep(POLL_SECONDS)
            continue
        if len(inputs) > 1:
            raise Error(f"follow takes one file, not {len(inputs)}: {inputs[0].name} and more")
        return inputs[0]
