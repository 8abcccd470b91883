"""Records to Arrow batches."""
