"""A message on each line: JSON Lines, and protobuf's text format."""
