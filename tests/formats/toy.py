"""A format as docs/architecture.md says to add one: a mark, then a record in hex on each line."""

from pbstream.core.block import Block, Origin
from pbstream.formats.base import Format

MARK = b"TOY\n"


class Toy(Format):
    def sniff(self, head, input):
        return head.startswith(MARK)

    def read(self, reading):
        lines = reading.seekable_file().read().splitlines()[1:]
        first = reading.split.start
        records = [bytes.fromhex(line.decode()) for line in lines[first : reading.split.stop]]
        yield Block.of(records, Origin.of_rows(reading.split.input.name, first, len(records)))

    def extent(self, whole, options):
        with whole.input.open() as file:
            return file.read().count(b"\n") - 1

    def assembler(self, blocks, message_type, options):
        return write


def write(blocks, file):
    file.write(MARK)
    for block in blocks:
        file.write(b"".join(record.hex().encode() + b"\n" for record in block.payloads()))
