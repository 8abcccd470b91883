"""LZ4 as Hadoop and Spark write it. The `lz4` command has another layout."""

from __future__ import annotations

from pbstream.compression.blocks import BlockCodec

GREATEST_RATIO = 255


class Lz4(BlockCodec):
    def pack(self, data: memoryview) -> bytes:
        import cramjam

        return bytes(cramjam.lz4.compress_block(data, store_size=False))

    def unpack(self, block: bytes, most: int) -> bytes:
        import cramjam

        output = bytearray(min(most, GREATEST_RATIO * len(block)))
        try:
            size = cramjam.lz4.decompress_block_into(block, output, output_len=len(output))
        except cramjam.DecompressionError as failure:
            raise ValueError(failure) from None
        return bytes(memoryview(output)[:size])
