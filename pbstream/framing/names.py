"""The framings, by name and by the number that kernels know them by."""

FRAMINGS = ("tfrecord", "delimited", "fixed32le", "fixed32be", "fixed64le", "single")
UNCHECKSUMMED = ("delimited", "fixed32le", "fixed32be", "fixed64le")

# "field" makes records the elements of a repeated field 1. Text has a record on each line.
CODES = {name: code for code, name in enumerate((*FRAMINGS, "field", "lines"))}

LARGEST_RECORD = 2**31 - 1  # protobuf's own limit, which Java holds a length prefix to
HEADER_SIZE = 12
TRAILER_SIZE = 4
