"""File formats: what they are called, how they are recognised, read and written."""
