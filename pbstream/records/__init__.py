"""Records and messages, one at a time."""
