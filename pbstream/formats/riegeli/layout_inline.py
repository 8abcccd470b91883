"""The sizes and codes of a Riegeli file, and the columns of a table of its chunks."""

from typing import Final

BLOCK: Final = 65536  # a block header lies at each multiple of this, interrupting any chunk
BLOCK_HEADER: Final = 24
CHUNK_HEADER: Final = 40
MOST_RECORDS: Final = 2147483647  # in one chunk

# Kinds of chunk, which are letters. The last two stand for a chunk that failed a check.
SIGNATURE: Final = 115
METADATA: Final = 109
PADDING: Final = 112
SIMPLE: Final = 114
TRANSPOSED: Final = 116
BAD_DATA: Final = 256
BAD_BLOCK: Final = 257

# Codecs, which are letters too.
PLAIN: Final = 0
BROTLI: Final = 98
SNAPPY: Final = 115
ZSTD: Final = 122

# A table of chunks is one array, with a row of `WIDTH` numbers for each.
BEGIN: Final = 0
END: Final = 1
KIND: Final = 2
COUNT: Final = 3
DECODED: Final = 4  # the records' sizes, added up
SIZE: Final = 5  # of the body: what the header's hash of the data covers
BODY: Final = 6  # where the body starts among those of the table
WIDTH: Final = 7
