"""Whether a pixel's events come from motion, which alone tells one sub-pixel's time from another's.

They do not if none of its neighbours has fired of late, or if it flickers regularly and in step with them. A
moving grating flickers too, but reaches one pixel after another.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lava_esr.decoders.rows import EventsByRow
from lava_esr.events.array import MAX_TIME_US, Events
from lava_esr.native.memory import aligned_zeros
from lava_esr.native.simd import inline, item, load, store, to_bits

SUPPORT_US = 150_000  # how long a neighbour's event counts
MAX_PERIOD_US = 500_000  # of a light
JITTER_US = 120  # two periods agree within this, plus a sixteenth
IN_STEP_US = 2000  # neighbours that flicker within this of one another are in step
NEVER_US = -MAX_TIME_US - MAX_PERIOD_US

MOVING, FLICKERING, LONE, LONE_LIGHT = range(4)
_ONSET, _PERIOD, _REGULAR, _POLARITY = range(4)
_THREE_PIXELS, _BESIDE = 0b111111, 0b110011  # of eight times, two to a pixel
_ON_BITS = 0b101010


class MotionCues(NamedTuple):
    """An onset is an ON event that follows an OFF event.

    Each row keeps its own copy of the rows beside it, so that threads never read what another is writing.
    """

    flicker: NDArray[np.int64]  # (height, width, 4): last onset, its period, whether that repeats, polarity
    last_us: NDArray[np.int64]  # (height, 3 rows, width + 3, polarities): the last event; x is at x + 1

    @classmethod
    def at_start(cls, height: int, width: int) -> "MotionCues":
        flicker = aligned_zeros((height, width, 4), np.int64)
        flicker[..., _ONSET] = NEVER_US
        flicker[..., _PERIOD] = MAX_TIME_US
        return cls(flicker, np.full((height, 3, width + 3, 2), NEVER_US))


@inline
def note_event(cues: MotionCues, pixel: int, t: int, p: int) -> None:
    """Follow a pixel's own event. `pixel` counts row by row."""
    flicker, at = cues.flicker, 4 * pixel
    if p > item(flicker, at + _POLARITY):
        period = t - item(flicker, at + _ONSET)
        agrees = abs(period - item(flicker, at + _PERIOD)) <= JITTER_US + (period >> 4)
        store(flicker, at + _REGULAR, np.int64(agrees))
        store(flicker, at + _PERIOD, period)
        store(flicker, at + _ONSET, t)
    store(flicker, at + _POLARITY, np.int64(p))


@inline
def note_row(
    cues: MotionCues, events: Events, rows: EventsByRow, y: int, row: int, first: int, step: int
) -> int:
    """Tell row y of the events of `row` in one step, from `first` on, and give the index after them."""
    offset = (3 * y + row - y + 1) * 2 * cues.last_us.shape[2] + 2
    while first < rows.start[row + 1] and item(rows.step, first) == step:
        t = events[np.uint64(item(rows.origin, first))]["t"]
        store(cues.last_us, offset + 2 * item(rows.x, first) + item(rows.p, first), t)
        first += 1
    return first


@inline
def _neighbours_between(cues: MotionCues, y: int, x: int, after_us: int, before_us: int) -> int:
    """The last events of the eight neighbours that lie between two times: a bit each, odd ones for ON."""
    found = 0
    for row in range(3):
        times = load(cues.last_us, 2 * ((3 * y + row) * cues.last_us.shape[2] + x), 8)
        found |= (
            to_bits(times > after_us) & to_bits(times < before_us) & (_BESIDE if row == 1 else _THREE_PIXELS)
        )
    return found


@inline
def motion_at(cues: MotionCues, y: int, x: int, start_us: int) -> int:
    """MOVING, FLICKERING, LONE or LONE_LIGHT, in the step that starts at `start_us`."""
    at = 4 * (y * cues.flicker.shape[1] + x)
    period = item(cues.flicker, at + _PERIOD)
    blinks = (period <= MAX_PERIOD_US) & ((start_us - item(cues.flicker, at + _ONSET)) >> 1 < period)
    if not _neighbours_between(cues, y, x, start_us - SUPPORT_US, 2 * MAX_TIME_US):
        return LONE_LIGHT if blinks else LONE
    if not blinks & item(cues.flicker, at + _REGULAR):
        return MOVING
    own_us = cues.last_us[y, 1, x + 1, 1]
    earlier = _neighbours_between(cues, y, x, own_us - period + IN_STEP_US, own_us - IN_STEP_US)
    later = _neighbours_between(cues, y, x, own_us + IN_STEP_US, own_us + period - IN_STEP_US)
    return MOVING if (earlier | later) & _ON_BITS else FLICKERING
