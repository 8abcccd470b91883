"""Wire bytes to Arrow and back, and the filters that run on columns."""
