"""The virtual sensor's rule for one pixel in one step.

A sub-pixel is *behind* by its level less the net events that it has sent. The level is linear within a step.

- It fires each time that it is half an event behind, or a little more if that reverses its last event.
- Every input event goes out at its own time. It takes the place of the nearest such firing in its pixel and
  step. If there is none, it goes to the sub-pixel that is furthest behind.
- Input events that are early or late in their step draw the pixel's other firings along.
- Where nothing shows motion, a sub-pixel fires only together with an input event of the same polarity.
- A lone pixel tells nothing of where in it an event was, so its sub-pixels share one correction. If it blinks
  they have none, as the network would take it for noise.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lava_esr.decoders.bucket_queue import TIME_SHIFT, Keys, address
from lava_esr.decoders.level.corrections import QUAD
from lava_esr.decoders.level.motion import LONE, MOVING, MotionCues, motion_at, note_event
from lava_esr.decoders.rows import EventsByRow
from lava_esr.events.array import Events
from lava_esr.native.simd import (
    Vector,
    astype,
    full,
    inline,
    item,
    load,
    magnitude,
    stay_rolled,
    store,
    to_bits,
    to_float,
    to_int,
    where,
)
from lava_esr.network.layers import Integers

THRESHOLD = 0.5
REVERSAL = 0.55
PULL = 0.7  # of how early or late a step's one input event is; less if there are more
DITHER = (
    0.3  # a random sub-pixel's head start for an event that no firing waits for, so that none is favoured
)
NONE = -1

Floats = NDArray[np.float32]


class SubPixels(NamedTuple):
    owed: Integers  # (height, width, sub-pixels): the pixel's net input events, less the sub-pixel's output
    last: NDArray[np.int8]  # the same shape: the sign of its last event
    addresses: Keys  # of the sub-pixels of pixel (0, 0)
    scale: int
    cues: MotionCues


class StepEvents(NamedTuple):
    events: Events
    rows: EventsByRow
    following: Integers  # in the order of `rows`: the same pixel's next event in the step, or NONE


class PixelScratch(NamedTuple):
    """For each sub-pixel."""

    start: Floats  # how far it is behind at the start of the step
    end: Floats  # and at its end, were it not to fire
    last: Floats
    scores: Floats
    keys: Keys


@inline
def thresholds(last: Vector, sign: Vector) -> Vector:
    """For firing in the direction of `sign`."""
    return where(last * sign < 0, full(np.float32(REVERSAL), QUAD), THRESHOLD)


@inline
def _crossing(start: Vector, end: Vector, level: Vector) -> Vector:
    """The share of the step after which a line from `start` to `end` has reached `level`, if it does."""
    return where(level > start, (level - start) / (end - start), 0)


@inline
def _choose(scratch: PixelScratch, cells: int, sign: int, moment: np.float32, lucky: int) -> int:
    """The sub-pixel for an input event, which comes after the share `moment` of the step."""
    for quad in range(0, cells, QUAD):
        start, end = load(scratch.start, quad, QUAD) * sign, load(scratch.end, quad, QUAD) * sign
        level = thresholds(load(scratch.last, quad, QUAD), sign)
        nearness = 4 - magnitude(_crossing(start, end, level) - moment)
        store(scratch.scores, quad, where(end > level, nearness, end))
    best, best_score = 0, np.float32(-np.inf)
    for cell in range(cells):
        score = item(scratch.scores, cell)
        score += np.float32(DITHER) * np.float32((cell == lucky) & (score < 1))
        best, best_score = (cell if score > best_score else best), max(score, best_score)
    return best


@inline
def _look_for_motion(cues: MotionCues, given: StepEvents, first: int, y: int, x: int, start_us: int) -> int:
    while first != NONE:
        t = given.events[item(given.rows.origin, first)]["t"]
        note_event(cues, y * cues.flicker.shape[1] + x, t, item(given.rows.p, first))
        first = item(given.following, first)
    return motion_at(cues, y, x, start_us)


@inline
def _level_out(owed: Integers, first_cell: int, scratch: PixelScratch, cells: int, keeps_mean: bool) -> None:
    """Give every sub-pixel the mean of their corrections, or none."""
    mean = np.float32(0)
    for cell in range(cells * keeps_mean):
        mean += (item(scratch.end, cell) - np.float32(item(owed, first_cell + cell))) / np.float32(cells)
    for quad in range(0, cells, QUAD):
        behind = to_float(load(owed, first_cell + quad, QUAD)) + mean
        store(scratch.start, quad, behind)
        store(scratch.end, quad, behind)


@inline
def fire(
    pixels: SubPixels,
    given: StepEvents,
    first: int,
    scratch: PixelScratch,
    keys: Keys,
    count: int,
    y: int,
    x: int,
    start_us: int,
    step_us: int,
    cells: int,
) -> int:
    """Append a pixel's events to `keys[:count]`, and give the new count. `first` is its first input event."""
    pixel = y * pixels.owed.shape[1] + x
    corner = address(x * pixels.scale, y * pixels.scale, 0)
    motion = _look_for_motion(pixels.cues, given, first, y, x, start_us)
    still = motion != MOVING
    if motion >= LONE:
        _level_out(pixels.owed, pixel * cells, scratch, cells, motion == LONE)
    on_us = off_us = NONE  # within the step, the last input event of each polarity
    inputs = lateness_us = 0
    while first != NONE:
        t, p = given.events[item(given.rows.origin, first)]["t"], item(given.rows.p, first)
        own_us, sign = t - start_us, 2 * p - 1
        on_us, off_us = (own_us, off_us) if p else (on_us, own_us)
        inputs += 1
        lateness_us += own_us - step_us // 2
        lucky = (own_us + 7919 * pixel) * 0x1E3779B97F4A7C15 >> 48 & cells - 1
        cell = _choose(scratch, cells, sign, np.float32(own_us) / np.float32(step_us), lucky)
        store(keys, count, (own_us << TIME_SHIFT) + corner + item(pixels.addresses, cell) + p)
        count += 1
        for quad in range(0, cells, QUAD):
            taken = where(
                load(pixels.addresses, quad, QUAD) != item(pixels.addresses, cell),
                0,
                full(np.float32(sign), QUAD),
            )
            store(scratch.start, quad, load(scratch.start, quad, QUAD) - taken)
            store(scratch.end, quad, load(scratch.end, quad, QUAD) - taken)
            store(scratch.last, quad, where(taken != 0, taken, load(scratch.last, quad, QUAD)))
            store(
                pixels.owed,
                pixel * cells + quad,
                load(pixels.owed, pixel * cells + quad, QUAD) - to_int(taken),
            )
        first = item(given.following, first)
    pull_us = np.float32(PULL) * np.float32(lateness_us) / np.float32(max(inputs * inputs, 1))
    for quad in range(0, cells, QUAD):
        last, end = load(scratch.last, quad, QUAD), load(scratch.end, quad, QUAD)
        signs = where(end > 0, full(np.float32(1), QUAD), -1)
        start, end, level = load(scratch.start, quad, QUAD) * signs, end * signs, thresholds(last, signs)
        # With no motion, it fires with an input event or not at all. A reversal comes after what it reverses.
        own = where(signs > 0, full(np.int32(on_us), QUAD), off_us)
        other = where(signs > 0, full(np.int32(off_us), QUAD), on_us)
        earliest = own if still else where(last * signs < 0, where(other > 0, other, 0), 0)
        latest = own if still else full(np.int32(step_us - 1), QUAD)
        firings = where(end > level, where(latest < 0, 0, to_int(end - level) + 1), 0)
        store(
            pixels.owed,
            pixel * cells + quad,
            load(pixels.owed, pixel * cells + quad, QUAD) - firings * to_int(signs),
        )
        store(pixels.last, pixel * cells + quad, astype(where(firings > 0, signs, last), np.int8))
        places = load(pixels.addresses, quad, QUAD) + corner + astype(to_int(signs) + 1 >> 1, np.int64)
        firing = to_bits(firings > 0)
        while firing:
            stay_rolled()
            moments = to_int(_crossing(start, end, level) * step_us + pull_us)
            moments = where(moments < earliest, earliest, where(moments > latest, latest, moments))
            store(scratch.keys, 0, (astype(moments, np.int64) << TIME_SHIFT) + places)
            for lane in range(QUAD):  # every key is written, and only the wanted are kept: no branch
                store(keys, count, item(scratch.keys, lane))
                count += firing >> lane & 1
            level, firings = level + 1, firings - 1
            firing = to_bits(firings > 0)
    return count
