"""Blocks from a source: all of it, a share, or a file that is still growing."""

from __future__ import annotations

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from pbstream.core.block import Block
from pbstream.core.errors import Error, NoMatchError, RecordError, Report, raise_error
from pbstream.formats.opening import Reading, Split, read_splits
from pbstream.formats.options import ReadOptions
from pbstream.reading.sources import Source, resolve
from pbstream.storage.chunks import POLL_SECONDS
from pbstream.storage.filesystem import Locator, locate
from pbstream.storage.inputs import Input


def read_blocks(source: Source, options: ReadOptions, report: Report) -> Generator[Block]:
    """Every block of `source`. Names are looked up at once; files are opened as they are needed."""
    recover = report is not raise_error
    if options.shard is not None or options.shuffle is not None:
        from pbstream.reading.shares import read_share

        return reported(read_share(source, options, recover), report)
    if options.follow:
        return reported(_follow(source, options, recover), report)
    return reported(read_splits(map(Split.of, resolve(source)), options, recover), report)


def reported(items: Generator[Block | RecordError], report: Report) -> Generator[Block]:
    """The blocks among `items`; the errors go to `report`."""
    with closing(items):
        for item in items:
            if isinstance(item, Block):
                yield item
            else:
                report(item, None)


def _follow(source: Source, options: ReadOptions, recover: bool) -> Generator[Block | RecordError]:
    input = _wait_for(source)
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
