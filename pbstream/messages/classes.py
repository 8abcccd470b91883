"""What parsing a message can raise."""

from google.protobuf.message import DecodeError

# The second is the pure-Python runtime's word for a bad string.
PARSE_ERRORS = (DecodeError, UnicodeDecodeError)
