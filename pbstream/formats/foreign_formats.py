"""Say what a file that holds no records looks like."""

CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r\f\x1b"))
UTF8_MARK = b"\xef\xbb\xbf"
SIGNATURES = {
    b"\x93NUMPY": "a NumPy array",
    b"PK\x03\x04": "a zip archive",
    b"\x1f\x8b\x08": "gzip data",
    b"\x28\xb5\x2f\xfd": "zstd data",
    b"BZh": "bzip2 data",
    b"\xfd7zXZ": "xz data",
    b"\x04\x22\x4d\x18": "the lz4 command's frames, and not Hadoop's: decompress it first",
    b"ARROW1": "an Arrow file",
    b"Obj\x01": "an Avro file",
    b"\x89HDF": "an HDF5 file",
    b"\x89MCAP": "an MCAP file",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"\xff\xfe": "UTF-16 text: save it as UTF-8",
    b"\xfe\xff": "UTF-16 text: save it as UTF-8",
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
}


def is_text(sample: bytes) -> bool:
    head = sample[:4096]
    return len(head.translate(None, CONTROL_BYTES)) == len(head) and head[:64].isascii()


def is_json_lines(sample: bytes) -> bool:
    return sample[:4096].removeprefix(UTF8_MARK).lstrip().startswith(b"{")


def appearance(sample: bytes) -> str | None:
    for signature, description in SIGNATURES.items():
        if sample.startswith(signature):
            return description
    if is_text(sample.removeprefix(UTF8_MARK)):
        return "JSON, but not with one object on each line" if is_json_lines(sample) else "text"
    return None if sample.strip(b"\0") else "nothing but zero bytes"
