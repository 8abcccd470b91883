"""Names, compression and atomic files."""
