# mypy: disable-error-code="valid-type, untyped-decorator, no-any-return, misc"
"""Find, check and lay out chunks among the block headers that interrupt them.

`raw` is a stretch of the file that starts at offset `base`. Other positions are in the file.
"""

from array import array
from typing import Any

import cython

from pbstream.formats.riegeli.hash_inline import highway, store64
from pbstream.formats.riegeli.layout_inline import (
    BAD_BLOCK,
    BAD_DATA,
    BEGIN,
    BLOCK,
    BLOCK_HEADER,
    BODY,
    CHUNK_HEADER,
    COUNT,
    DECODED,
    END,
    KIND,
    MOST_RECORDS,
    SIZE,
    WIDTH,
)
from pbstream.wire.bytes_inline import copy_bytes, load64

SIZE_BITS = cython.declare(cython.const[cython.int], 48)  # no real size has more
MOST_WALKED = cython.declare(cython.const[cython.int], 8192)
RECORD_OVERHEAD = cython.declare(cython.const[cython.int], 48)  # in a block


def hash_of(data: bytes) -> int:
    return highway(data, 0, len(data))


@cython.ccall
@cython.nogil
@cython.exceptval(check=False)
def after(begin: cython.longlong, size: cython.longlong) -> cython.longlong:
    """The position after the first `size` bytes of a chunk."""
    room: cython.longlong = BLOCK - BLOCK_HEADER
    return begin + size + (size + (begin + room - 1) % BLOCK) // room * BLOCK_HEADER


@cython.ccall
@cython.nogil
@cython.exceptval(check=False)
def chunk_end(
    begin: cython.longlong, size: cython.longlong, count: cython.longlong
) -> cython.longlong:
    """A chunk spans a byte or more for each record, and does not end in a block header."""
    least: cython.longlong = begin + count
    if 0 < least % BLOCK <= BLOCK_HEADER:
        least += BLOCK_HEADER + 1 - least % BLOCK
    return max(after(begin, CHUNK_HEADER + size), least)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _gather(
    out: cython.p_uchar,
    to: cython.Py_ssize_t,
    raw: cython.p_const_uchar,
    base: cython.longlong,
    at: cython.longlong,
    size: cython.longlong,
) -> cython.longlong:
    """Copy `size` bytes from `at` on, less the block headers. Returns the position after them."""
    while size:
        if at % BLOCK == 0:
            at += BLOCK_HEADER
        step: cython.longlong = min(size, BLOCK - at % BLOCK)
        to = copy_bytes(out, to, raw, at - base, step)
        at += step
        size -= step
    return at


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _read_header(
    row: cython.p_longlong, raw: cython.p_const_uchar, base: cython.longlong, at: cython.longlong
) -> cython.bint:
    """Fill a row of a table, if the header at `at` is sound. `raw` holds all of the header."""
    header = cython.declare(cython.uchar[40])
    _gather(header, 0, raw, base, at, CHUNK_HEADER)
    if (load64(header, 8) | load64(header, 32)) >> SIZE_BITS or load64(header, 24) >> 8 >> 31:
        return False
    row[BEGIN], row[KIND], row[COUNT] = at, header[24], load64(header, 24) >> 8
    row[SIZE], row[DECODED], row[BODY] = load64(header, 8), load64(header, 32), 0
    row[END] = chunk_end(at, row[SIZE], row[COUNT])
    return highway(header, 8, CHUNK_HEADER - 8) == load64(header, 0)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _read_body(
    out: cython.p_uchar, row: cython.p_longlong, raw: cython.p_const_uchar, base: cython.longlong
) -> cython.longlong:
    """Copy out a chunk's body. Returns its kind, or that which says what is wrong with it."""
    header = cython.declare(cython.uchar[40])
    at: cython.longlong = _gather(header, 0, raw, base, row[BEGIN], CHUNK_HEADER)
    _gather(out, row[BODY], raw, base, at, row[SIZE])
    at = (row[BEGIN] + BLOCK - 1) // BLOCK * BLOCK
    while at < row[END]:
        if (
            highway(raw, at - base + 8, BLOCK_HEADER - 8) != load64(raw, at - base)
            or load64(raw, at - base + 8) != cython.cast(cython.ulonglong, at - row[BEGIN])
            or load64(raw, at - base + 16) != cython.cast(cython.ulonglong, row[END] - at)
        ):
            return BAD_BLOCK
        at += BLOCK
    return row[KIND] if highway(out, row[BODY], row[SIZE]) == load64(header, 16) else BAD_DATA


def walk(
    data: bytes,
    base: cython.longlong,
    at: cython.longlong,
    start: cython.longlong,
    stop: cython.longlong,
    budget: cython.longlong,
) -> tuple[Any, int, int]:
    """Follow the headers from `at`, for about `budget` bytes of records.

    Returns:
        The table of the whole chunks that end after `start` and begin before `stop`; where the
        next begins; and how far `data` must reach to go on, or -1 if that one's header is damaged.
    """
    raw: cython.p_const_uchar = data
    held: cython.longlong = base + len(data)
    most: cython.Py_ssize_t = min(len(data) // CHUNK_HEADER + 1, MOST_WALKED) * WIDTH
    table = array("q", (0,)) * most
    cells: cython.longlong[::1] = table
    row = cython.declare(cython.longlong[7])
    filled: cython.Py_ssize_t = 0
    column: cython.Py_ssize_t
    needed: cython.longlong = 0
    with cython.nogil:
        while at < stop and filled < most and not needed:
            if after(at, CHUNK_HEADER) > held:
                needed = after(at, CHUNK_HEADER)
            elif not _read_header(row, raw, base, at):
                needed = -1
            elif row[END] <= start:
                at = row[END]
            elif row[END] > held:
                needed = row[END]
            else:
                budget -= row[DECODED] + row[COUNT] * RECORD_OVERHEAD
                if filled and budget < 0:
                    break
                for column in range(WIDTH):
                    cells[filled + column] = row[column]
                filled += WIDTH
                at = row[END]
    return table[:filled], at, needed


def header_at(data: bytes, base: cython.longlong, at: cython.longlong) -> Any:
    """The table of the one chunk at `at`; None if its header is damaged or not all there."""
    row = cython.declare(cython.longlong[7])
    if at < base or after(at, CHUNK_HEADER) > base + len(data) or 0 < at % BLOCK <= BLOCK_HEADER:
        return None
    if not _read_header(row, data, base, at):
        return None
    return array("q", [row[column] for column in range(WIDTH)])


def unblocked(data: bytes, base: cython.longlong, stop: cython.longlong) -> bytes:
    """The bytes from `base`, where a chunk begins, up to `stop`, less the block headers."""
    stop = min(stop, base + len(data))
    first: cython.longlong = base - min(base % BLOCK, BLOCK_HEADER) - base // BLOCK * BLOCK_HEADER
    last: cython.longlong = stop - min(stop % BLOCK, BLOCK_HEADER) - stop // BLOCK * BLOCK_HEADER
    out = bytearray(max(last - first, 0))
    _gather(out, 0, data, base, base, len(out))
    return bytes(out)


def bodies_of(data: bytes, base: cython.longlong, table: Any) -> bytearray:
    """The bodies of the chunks that `walk` found. One that fails a check has its kind changed."""
    cells: cython.longlong[::1] = table
    raw: cython.p_const_uchar = data
    row = cython.declare(cython.longlong[7])
    total: cython.longlong = 0
    chunk: cython.Py_ssize_t
    column: cython.Py_ssize_t
    for chunk in range(len(cells) // WIDTH):
        cells[chunk * WIDTH + BODY] = total
        total += cells[chunk * WIDTH + SIZE]
    bodies = bytearray(total)
    out: cython.p_uchar = bodies
    with cython.nogil:
        for chunk in range(len(cells) // WIDTH):
            for column in range(WIDTH):
                row[column] = cells[chunk * WIDTH + column]
            cells[chunk * WIDTH + KIND] = _read_body(out, row, raw, base)
    return bodies


def lone_body(data: bytes, base: cython.longlong, kind: cython.int) -> Any:
    """The body and decoded size, if `data` is exactly one sound chunk of one record; else None."""
    row = cython.declare(cython.longlong[7])
    end: cython.longlong = base + len(data)
    if after(base, CHUNK_HEADER) > end or not _read_header(row, data, base, base):
        return None
    if row[END] != end or row[COUNT] != 1:
        return None
    body = bytearray(row[SIZE])
    return (body, row[DECODED]) if _read_body(body, row, data, base) == kind else None


def keys_of(
    begins: cython.const[cython.longlong][::1],
    ends: cython.const[cython.longlong][::1],
    counts: cython.const[cython.longlong][::1],
) -> Any:
    """A key for each record, spread evenly over its chunk, and then the last chunk's end."""
    total: cython.Py_ssize_t = 0
    chunk: cython.Py_ssize_t
    number: cython.longlong
    for chunk in range(len(counts)):
        if not 0 <= counts[chunk] <= min(ends[chunk] - begins[chunk], MOST_RECORDS):
            raise ValueError("a chunk is too short for its records")
        total += counts[chunk]
    result = array("q", (ends[len(ends) - 1] if len(ends) else 0,)) * (total + 1)
    keys: cython.longlong[::1] = result
    total = 0
    for chunk in range(len(counts)):
        span: cython.longlong = ends[chunk] - begins[chunk]
        count: cython.longlong = counts[chunk]
        if count == 1:
            keys[total] = begins[chunk]
        else:
            for number in range(count):
                keys[total + number] = (
                    begins[chunk] + number * (span // count) + number * (span % count) // count
                )
        total += count
    return result


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _scatter(
    out: cython.p_uchar,
    base: cython.longlong,
    at: cython.longlong,
    data: cython.p_const_uchar,
    size: cython.longlong,
) -> cython.longlong:
    """The reverse of `_gather`: it leaves room for the block headers."""
    done: cython.longlong = 0
    while done < size:
        if at % BLOCK == 0:
            at += BLOCK_HEADER
        step: cython.longlong = min(size - done, BLOCK - at % BLOCK)
        copy_bytes(out, at - base, data, done, step)
        at += step
        done += step
    return at


def laid_out(
    base: cython.longlong, kind: cython.int, bodies: list[bytes], counts: Any, decoded: Any
) -> tuple[bytearray, Any]:
    """Chunks as they lie in a file from `base` on, and where each begins."""
    header = cython.declare(cython.uchar[40])
    begins = array("q", (0,)) * len(bodies)
    begin: cython.longlong = base
    chunk: cython.Py_ssize_t
    for chunk in range(len(bodies)):
        begins[chunk] = begin
        begin = chunk_end(begin, len(bodies[chunk]), counts[chunk])
    result = bytearray(begin - base)
    out: cython.p_uchar = result
    begin = base
    for chunk in range(len(bodies)):
        body: bytes = bodies[chunk]
        count: cython.ulonglong = counts[chunk]
        end: cython.longlong = chunk_end(begin, len(body), count)
        store64(header, 8, len(body))
        store64(header, 16, highway(body, 0, len(body)))
        store64(header, 24, count << 8 | kind)
        store64(header, 32, decoded[chunk])
        store64(header, 0, highway(header, 8, CHUNK_HEADER - 8))
        _scatter(out, base, _scatter(out, base, begin, header, CHUNK_HEADER), body, len(body))
        at: cython.longlong = (begin + BLOCK - 1) // BLOCK * BLOCK
        while at < end:
            store64(out, at - base + 8, at - begin)
            store64(out, at - base + 16, end - at)
            store64(out, at - base, highway(out, at - base + 8, BLOCK_HEADER - 8))
            at += BLOCK
        begin = end
    return result, begins
