"""Primitives of the protobuf wire format that several kernels inline."""
