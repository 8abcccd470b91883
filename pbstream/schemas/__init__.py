"""Message types: loading them, carrying them between processes, and their text forms."""
