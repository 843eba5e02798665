"""Compiled single passes over a contiguous event array. NumPy needs a strided pass for each field."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from lava_esr.events.lanes import LANES, load_fields, load_rounded, load_whole, store_fields
from lava_esr.native.simd import Vector, full, inline, kernel, store, to_bits, where

MAX_TIME_US = 4 * 10**18
TILE_EVENTS = 2048  # surveyed while they are in the first-level cache

Array = NDArray[Any]


@inline
def put(events: Array, index: int, t: int, x: int, y: int, p: int) -> None:
    event = events[uint64(index)]  # unsigned, to spare the test for a negative index
    event["t"], event["x"], event["y"], event["p"] = t, x, y, p


@inline
def get(events: Array, index: int) -> tuple[int, int, int, int]:
    event = events[uint64(index)]
    return event["t"], int64(event["x"]), int64(event["y"]), int64(event["p"])


@kernel
def unpack(events: Array, t: Array, x: Array, y: Array, p: Array, start: int) -> None:
    """Copy the fields into four columns, from their row `start` on."""
    whole = len(events) - len(events) % LANES
    for i in range(0, whole, LANES):
        ts, xs, ys, ps = load_fields(events, i)
        store(t, start + i, ts)
        store(x, start + i, xs)
        store(y, start + i, ys)
        store(p, start + i, ps)
    for i in range(whole, len(events)):
        t[start + i], x[start + i], y[start + i], p[start + i] = get(events, i)


@kernel
def move(events: Array, pixels: int) -> None:
    """Add `pixels` to every x and y."""
    for i in range(len(events)):
        event = events[uint64(i)]
        event["x"] += pixels
        event["y"] += pixels


class Extent(NamedTuple):
    """The pixels that events span, and what else one pass over them shows.

    They are `sound` if each polarity is 0 or 1 and each time is within `MAX_TIME_US`.
    """

    left: int
    top: int
    right: int
    bottom: int
    sound: bool
    ascending: bool

    def fits(self, width: int, height: int) -> bool:
        return self.sound and min(self.left, self.top) >= 0 and self.right < width and self.bottom < height


def extent_of(events: Array) -> Extent:
    return Extent(*_extent(np.ascontiguousarray(events)))


@kernel
def _extent(events: Array) -> tuple[int, int, int, int, bool, bool]:
    lefts = tops = full(np.int16(0x7FFF), LANES)
    rights = bottoms = full(np.int16(0), LANES)
    unsound = falls = 0
    whole = max(len(events) - 1, 0) // LANES * LANES  # a vector is compared with the events one later
    for i in range(0, whole, LANES):
        ts, xs, ys, ps = load_fields(events, i)
        lefts, rights = where(xs < lefts, xs, lefts), where(xs > rights, xs, rights)
        tops, bottoms = where(ys < tops, ys, tops), where(ys > bottoms, ys, bottoms)
        unsound |= to_bits(((ps & -2) != 0) | (ts < -MAX_TIME_US) | (ts > MAX_TIME_US))
        falls |= to_bits(load_fields(events, i + 1)[0] < ts)
    sides = np.empty((4, LANES), np.int16)
    for side, vector in enumerate((lefts, tops, rights, bottoms)):
        store(sides, side * LANES, vector)
    left, top, right, bottom = 0x7FFF, 0x7FFF, 0, 0
    for i in range(LANES):
        left, top = min(left, sides[0, i]), min(top, sides[1, i])
        right, bottom = max(right, sides[2, i]), max(bottom, sides[3, i])
    for i in range(whole, len(events)):
        t, x, y, p = get(events, i)
        left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
        unsound |= p not in (0, 1) or not -MAX_TIME_US <= t <= MAX_TIME_US
        falls |= get(events, min(i + 1, len(events) - 1))[0] < t
    return left, top, right, bottom, unsound == 0, falls == 0


def pack(columns: Sequence[Array], unit_us: float | None, offset_us: int, out: Array) -> Extent:
    """Fill `out` from at least LANES rows of t, x, y and p, of any number types, and survey it on the way.

    A time becomes `rint(t * unit_us) + offset_us`; with no unit, t must be whole. The result is not `sound`
    if a value did not fit its field. Polarity is 0 and 1, or -1 and 1.
    """
    t, x, y, p = columns
    rounded, unit_us = unit_us is not None and t.dtype.kind == "f", unit_us or 1
    return Extent(*_pack(t, x, y, p, (rounded, float(unit_us), offset_us), out))


@kernel
def _pack(
    t: Array, x: Array, y: Array, p: Array, clock: tuple[bool, float, int], out: Array
) -> tuple[int, int, int, int, bool, bool]:
    left, top, right, bottom, sound, ascending = 0x7FFF, 0x7FFF, 0, 0, True, True
    wrong = zeros = negatives = 0
    for tile in range(0, len(out), TILE_EVENTS):
        end = min(tile + TILE_EVENTS, len(out))
        for start in range(tile, end, LANES):
            i = min(start, len(out) - LANES)
            ts, wrong_t = _load_times(t, i, *clock)
            xs, wrong_x = load_whole(x, i, np.int16)
            ys, wrong_y = load_whole(y, i, np.int16)
            ps, wrong_p = load_whole(p, i, np.int8)
            wrong |= to_bits(wrong_t | wrong_x | wrong_y | wrong_p | (ps < -1))
            zeros, negatives = zeros | to_bits((ps | 1) != ps), negatives | to_bits(ps < 0)
            store_fields(out, i, ts, xs, ys, where(ps < 0, 0, ps))
        part = _extent(out[max(tile - 1, 0) : end])
        left, top, right, bottom = (
            min(left, part[0]),
            min(top, part[1]),
            max(right, part[2]),
            max(bottom, part[3]),
        )
        sound, ascending = sound and part[4], ascending and part[5]
    return left, top, right, bottom, sound and wrong == 0 and not (zeros and negatives), ascending


@inline
def _load_times(t: Array, index: int, rounded: bool, unit_us: float, offset_us: int) -> tuple[Vector, Vector]:
    """Microseconds, and the lanes that have none. Whole numbers are kept exact."""
    if rounded:
        ts, wrong = load_rounded(t, index, unit_us)
        return ts + offset_us, wrong
    ts, wrong = load_whole(t, index, np.int64)
    limit = int64(min(MAX_TIME_US / unit_us, 9e18))  # so that nothing overflows
    wrong = wrong | (ts < -limit) | (ts > limit)
    if unit_us < 1:  # nanoseconds; the division rounds toward zero
        ts = where(ts < -500, ts - 499, ts + 500) / 1000
    elif unit_us > 1:
        ts = ts * int64(unit_us)
    return ts + offset_us, wrong
