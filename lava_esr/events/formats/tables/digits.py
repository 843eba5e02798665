"""Compiled conversion between rows of numbers and text."""

import numpy as np
from numba import float64, int64, uint64
from numpy.typing import NDArray

from lava_esr.events.array import Events
from lava_esr.native.simd import inline, kernel

Bytes = NDArray[np.uint8]

TAB, NEWLINE, RETURN, SPACE, QUOTE, HASH, PERCENT, PLUS, COMMA, MINUS, POINT, SLASH, ZERO = (
    b'\t\n\r "#%+,-./0'
)
POWERS_OF_TEN = 10.0 ** np.arange(309)
TRUE, FALSE, ON, OFF = (int.from_bytes(word, "big") for word in (b"true", b"false", b"on", b"off"))
MAX_ROW_BYTES = 48


@inline
def _at(text: Bytes, i: int) -> int:
    return int64(text[uint64(i)])


@inline
def _is_digit(byte: int) -> bool:
    return uint64(byte - ZERO) < uint64(10)


@inline
def _digits(text: Bytes, i: int, value: int) -> tuple[int, int, int]:
    """Append a run of digits to `value`. Return the new place, the value and how many digits fitted."""
    kept = 0
    while _is_digit(_at(text, i)):
        if value < 9 * 10**17:
            value, kept = value * 10 + _at(text, i) - ZERO, kept + 1
        i += 1
    return i, value, kept


@kernel
def _number(text: Bytes, i: int, mark: int) -> tuple[int, float]:
    """Read a number or a truth word, with a point or `mark` before its decimals. NaN if there is neither."""
    sign = -1.0 if _at(text, i) == MINUS else 1.0
    start = i + (_at(text, i) == MINUS or _at(text, i) == PLUS)
    i, value, kept = _digits(text, start, 0)
    exponent = i - start - kept
    if _at(text, i) == POINT or _at(text, i) == mark:
        i, value, decimals = _digits(text, i + 1, value)
        exponent, kept = exponent - decimals, kept + decimals
    if kept == 0:
        word = 0
        while 97 <= _at(text, i) | 32 <= 122:
            word, i = word << 8 | _at(text, i) | 32, i + 1
        if word in (TRUE, ON):
            return i, 1.0
        return i, 0.0 if word in (FALSE, OFF) else np.nan
    if _at(text, i) | 32 == 101:  # e or E
        down = _at(text, i + 1) == MINUS
        i, power, kept = _digits(text, i + 1 + (down or _at(text, i + 1) == PLUS), 0)
        exponent += -power if down else power
    if kept == 0 or abs(exponent) > 250:
        return i, np.nan
    return i, sign * (value / POWERS_OF_TEN[-exponent] if exponent < 0 else value * POWERS_OF_TEN[exponent])


@inline
def _skip_blanks(text: Bytes, i: int, separator: int) -> int:
    while _at(text, i) == SPACE or (_at(text, i) == TAB and separator != TAB):
        i += 1
    return i


@inline
def _ends_line(byte: int) -> bool:
    return (byte == NEWLINE) | (byte == RETURN)


@kernel
def _is_comment(text: Bytes, i: int) -> bool:
    """A spreadsheet's error, such as #DIV/0! or #N/A, is a faulty row and not a comment."""
    if _at(text, i) == HASH and 65 <= _at(text, i + 1) <= 90:
        return not (65 <= _at(text, i + 2) <= 90 or _at(text, i + 2) == SLASH)
    return _at(text, i) in (HASH, PERCENT)


@kernel
def _field(text: Bytes, i: int, separator: int) -> tuple[int, float, bool]:
    """Read any field up to its separator. Return the place, its value or NaN, and whether it has text."""
    i = start = _skip_blanks(text, i, separator)
    quoted = _at(text, i) == QUOTE
    i = _skip_blanks(text, i + 1, separator) if quoted else i
    inside = i
    i, value = _number(text, i, COMMA if quoted or separator != COMMA else POINT)
    filled = i > inside
    while not _ends_line(_at(text, i)):
        byte = _at(text, i)
        if not quoted and (byte == separator or (separator == SPACE and byte == TAB)):
            break
        if byte == QUOTE and _at(text, start) == QUOTE:
            quoted = not quoted
        elif byte != SPACE and byte != TAB:
            value, filled = np.nan, True
        i += 1
    return i, value, filled


@kernel
def parse_rows(
    text: Bytes, separator: int, needed: NDArray[np.bool_], out: NDArray[np.float64]
) -> tuple[int, int]:
    """Fill `out[column, row]` from whole lines, skipping empty rows and comments.

    A `separator` of SPACE means any run of blanks. Return the rows read and the place reached, which is the
    start of a line that lacks a needed number or has a field too many, or else the end.
    """
    i = rows = 0
    wanted = needed.sum()
    while i < len(text) and rows < out.shape[1]:
        line, column, found, filled = i, 0, 0, False
        while True:
            # The usual field is unsigned digits, perhaps with decimals, directly before its separator.
            j, digits, count = _digits(text, i, 0)
            value = float64(digits)
            if _at(text, j) == POINT:
                j, digits, decimals = _digits(text, j + 1, digits)
                value = digits / POWERS_OF_TEN[min(decimals, 20)] if count + decimals <= 17 else np.nan
            if 0 < count <= 17 and value == value and (_at(text, j) == separator or _ends_line(_at(text, j))):
                i, has_text = j, True
            elif column == 0 and _is_comment(text, _skip_blanks(text, i, separator)):
                while not _ends_line(_at(text, i)):
                    i += 1
                break
            else:
                i, value, has_text = _field(text, i, separator)
            if column < len(needed):
                out[uint64(column), uint64(rows)] = value
                found += needed[uint64(column)] and value == value
            elif has_text:
                return rows, line
            column, filled = column + 1, filled or has_text
            if _ends_line(_at(text, i)):
                break
            i += 1
        if filled and found < wanted:
            return rows, line
        i += 1 + (i + 1 < len(text) and _at(text, i + 1) == NEWLINE)
        rows += filled
    return rows, i


@inline
def _prepend(out: Bytes, end: int, value: int, least_digits: int) -> int:
    while value or least_digits > 0:
        end -= 1
        out[end], value, least_digits = ZERO + value % 10, value // 10, least_digits - 1
    return end


@kernel
def format_rows(events: Events, separator: int, seconds: bool, out: Bytes) -> int:
    """Write rows of t, x, y and p so that they end where `out` does, and return where they start."""
    end = len(out)
    for i in range(len(events) - 1, -1, -1):
        event = events[i]
        out[end - 3], out[end - 2], out[end - 1] = separator, ZERO + event["p"], NEWLINE
        end = _prepend(out, end - 3, int64(event["y"]), 1) - 1
        out[end] = separator
        end = _prepend(out, end, int64(event["x"]), 1) - 1
        out[end], t = separator, abs(event["t"])
        if seconds:
            end = _prepend(out, end, t % 10**6, 6) - 1
            out[end], t = POINT, t // 10**6
        end = _prepend(out, end, t, 1)
        if event["t"] < 0:
            end -= 1
            out[end] = MINUS
    return end
