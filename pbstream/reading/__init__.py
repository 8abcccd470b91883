"""From sources to blocks."""
