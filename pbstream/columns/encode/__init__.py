"""Arrow batches to records."""
