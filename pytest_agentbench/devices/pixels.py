"""Reading a plain server's screenshots, which are JSON: `{"pixels":[[[r,g,b],...],...]}`, 36 MB for one phone screen.

A JSON parser would build ten million Python objects from that. Here NumPy converts the digits straight from the bytes,
in pieces that fit the processor's cache, and a row that repeats the one above it is read only once.
"""

import json

import numpy as np
from numpy.typing import NDArray

from pytest_agentbench.core.pictures import Picture, from_array

MAX_SIDE = 8192

Pixels = NDArray[np.uint8]

_HEAD, _TAIL = b'{"pixels":[', b"]]}"
_ROW_END = b"]]"
_PIECE_BYTES = 1 << 17
_SHORTEST_PIXEL, _LONGEST_PIXEL = len(b"[0,0,0],"), len(b"[255,255,255],")


class _NotCompact(Exception):
    """The answer is not in the compact RGB form, though it may still hold a picture."""


def read_pixels(body: bytes | bytearray) -> Picture:
    """Decode the server's answer. Raises ValueError unless it holds a picture."""
    try:
        return from_array(_read_compact(body))
    except _NotCompact:
        return from_array(_read_any(body)).convert("RGB")


def _check_size(*sides: int) -> None:
    if max(sides) > MAX_SIDE:
        raise ValueError(f"a side is over the limit of {MAX_SIDE} pixels")


def _read_compact(body: bytes | bytearray) -> Pixels:
    if not (body.startswith(_HEAD + b"[[") and body.endswith(b"]" + _TAIL)):
        raise _NotCompact
    width = body.count(b"]", 0, body.find(_ROW_END) + 1)
    rows, repeats = _distinct_rows(body, width)
    step = max(1, _PIECE_BYTES // len(rows[0]))
    decoded = np.concatenate([_read_rows(rows[first : first + step], width) for first in range(0, len(rows), step)])
    return np.repeat(decoded, repeats, axis=0)


def _distinct_rows(body: bytes | bytearray, width: int) -> tuple[list[memoryview], list[int]]:
    """Split the answer into rows, each with the byte that follows it, and count how often each is repeated."""
    rows: list[memoryview] = []
    repeats: list[int] = []
    view, start, stop = memoryview(body), len(_HEAD), len(body) - 1
    shortest, longest = width * _SHORTEST_PIXEL, width * _LONGEST_PIXEL
    height = 0
    while start < stop:
        height += 1
        _check_size(width, height)
        if rows and body.startswith(rows[-1], start):
            repeats[-1] += 1
        else:
            end = body.find(_ROW_END, start + shortest - 1, start + longest + 1) + len(_ROW_END) + 1
            if end <= start or (end < stop and body[end - 1] != ord(",")):
                raise _NotCompact
            rows.append(view[start:end])
            repeats.append(1)
        start += len(rows[-1])
    return rows, repeats


def _read_rows(rows: list[memoryview], width: int) -> Pixels:
    text = np.frombuffer(b"".join(rows), np.uint8)
    digits = text - np.uint8(ord("0"))
    is_digit = digits < 10
    digits *= is_digit
    # Index i of these arrays stands for the number whose last digit is text[i + 2].
    has_tens = is_digit[2:] & is_digit[1:-1]
    hundreds = digits[:-2] * has_tens
    below_hundred = digits[2:] + digits[1:-1] * np.uint8(10)
    ends = np.flatnonzero(is_digit[2:-1] > is_digit[3:])
    too_large = (hundreds + (below_hundred > 55) > 2).any() or (has_tens[2:] & has_tens[:-2]).any()
    if too_large or len(ends) != len(rows) * width * 3:
        raise _NotCompact
    _check_layout(text, is_digit, ends.reshape(len(rows), width, 3), rows)
    values: Pixels = below_hundred + hundreds * np.uint8(100)
    return values.take(ends).reshape(len(rows), width, 3)


def _check_layout(text: Pixels, is_digit: NDArray[np.bool_], ends: NDArray[np.intp], rows: list[memoryview]) -> None:
    """Check that rows end at their last pixel, pixels have three numbers, and no byte is left for a sign or point."""
    pixels = ends.shape[0] * ends.shape[1]
    fits = (
        np.array_equal(ends[:, -1, 2] + len(b"[[0]],"), np.cumsum([len(row) for row in rows]))
        and (text[3:].take(ends[:, :, 2]) == ord("]")).all()
        and len(text) - np.count_nonzero(is_digit) == pixels * len(b"[,,],") + len(rows) * len(b"[]")
    )
    if not fits:
        raise _NotCompact


def _read_any(body: bytes | bytearray) -> Pixels:
    """Read other servers' forms: spaces, more keys, grey or RGBA pixels, and shares from 0 to 1."""
    try:
        values = np.asarray(json.loads(body)["pixels"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ValueError("it has no rows of pixels") from None
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[:, :, 0]
    if values.dtype.kind not in "if" or values.ndim < 2 or values.shape[2:] not in ((), (3,), (4,)) or not values.size:
        raise ValueError("its pixels are not grey, RGB or RGBA numbers")
    _check_size(*values.shape)
    if not 0 <= values.min() <= values.max() <= 255:
        raise ValueError("its pixels are not between 0 and 255")
    if values.dtype.kind == "f":
        values = np.rint(values * 255 if values.max() <= 1 else values)
    return values.astype(np.uint8)
