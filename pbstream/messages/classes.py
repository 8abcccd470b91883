"""What parsing a message can raise."""

from google.protobuf.message import DecodeError

# The pure-Python runtime raises the second for a string that is not UTF-8.
PARSE_ERRORS = (DecodeError, UnicodeDecodeError)
