"""Message types: loading, parsing, and carrying them between processes."""
