"""Small files, for which opening a `Reading` would cost more than the records do."""

from pbstream.core.block import Block
from pbstream.formats.base import Split
from pbstream.formats.options import ReadOptions
from pbstream.framing.deframer import whole_tfrecord
from pbstream.storage.disk import LOCAL

SMALL_FILE = 1 << 16


def read_small(split: Split, options: ReadOptions) -> Block | None:
    """The records of a small local file of good TFRecord. None for any other file."""
    input, largest = split.input, min(SMALL_FILE, options.block_size)
    if input.stated or not input.is_local or not 0 < (input.size or 0) <= largest:
        return None
    is_plain = options.framing in (None, "tfrecord") and options.compression in (None, "none")
    if split.start or split.stop is not None or options.follow or not is_plain:
        return None
    data = LOCAL.read_unchanged(input.absolute_name, input.size or 0, input.version)
    block = whole_tfrecord(data, input.name, options.max_record_size)
    if block and options.meter:
        options.meter(len(data))
    return block
