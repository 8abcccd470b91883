"""Record boundaries in buffers, without I/O."""
