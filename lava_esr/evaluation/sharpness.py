"""Sharpness after motion compensation: do a stream's events lie on the edges that the true stream's lie on?

The true stream is cut into patches of 32 pixels and 40 ms. In each, a search finds the velocity that makes
its events pile up most when they are moved to the patch's middle time. Any stream's sharpness is then the
chance that two different events of one polarity land on the same pixel, which does not grow with the
number of events.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lava_esr.events.array import ANY_SENSOR, MAX_SIDE, Events, Recording, as_events
from lava_esr.native.simd import kernel

PATCH_PIXELS = 32
PATCH_US = 40_000
MAX_TRAVEL = 24  # pixels in a patch's time
MIN_EVENTS = 200
MAX_PATCHES = 200


@kernel
def _pile_up(events: Events, travel_x: float, travel_y: float) -> float:
    """The chance that two events meet, once moved back along a travel given in pixels a patch's time."""
    side = PATCH_PIXELS + 2 * MAX_TRAVEL + 2
    image, own = np.zeros((2, side, side), np.float32), 0.0
    for event in events:
        back = 0.5 - event["t"] % PATCH_US / PATCH_US
        x = event["x"] % PATCH_PIXELS + MAX_TRAVEL + back * travel_x
        y = event["y"] % PATCH_PIXELS + MAX_TRAVEL + back * travel_y
        for row in range(int(y), int(y) + 2):
            for column in range(int(x), int(x) + 2):
                part = (1 - abs(x - column)) * (1 - abs(y - row))
                own += 2 * part * image[event["p"], row, column]
                image[event["p"], row, column] += part
    return own / max(1, len(events) * (len(events) - 1))


def _find_travel(events: Events) -> tuple[float, float]:
    """A search on three ever finer grids, with at most 2,000 of the events."""
    best, sample = (0.0, 0.0), events[:: -(-len(events) // 2000)].copy()
    for gap, reach in ((4.0, MAX_TRAVEL // 4), (1.0, 2), (0.25, 2)):
        offsets = gap * np.arange(-reach, reach + 1)
        best = max(
            ((best[0] + x, best[1] + y) for x in offsets for y in offsets), key=lambda v: _pile_up(sample, *v)
        )
    return best


def _patches(
    events: Events, first_us: int, wanted: NDArray[np.int64] | None = None
) -> Iterator[tuple[int, Events]]:
    """Each wanted patch's number and events. By default, an even choice of those with enough events."""
    period = events["t"] // PATCH_US - first_us // PATCH_US
    number = (period * MAX_SIDE + events["y"] // PATCH_PIXELS) * MAX_SIDE + events["x"] // PATCH_PIXELS
    order = np.argsort(number, kind="stable")
    number = number[order]
    if wanted is None:
        numbers, counts = np.unique(number, return_counts=True)
        wanted = numbers[counts >= MIN_EVENTS]
        wanted = wanted[:: max(1, -(-len(wanted) // MAX_PATCHES))]
    for each, start, end in zip(wanted, *np.searchsorted(number, [wanted, wanted + 1]), strict=True):
        yield each, events[order[start:end]]


class Sharpness:
    """Scores streams against one true recording, which itself scores 1. NaN if no patch has enough events."""

    def __init__(self, truth: Recording) -> None:
        events = as_events(truth.events, ANY_SENSOR)
        self._first_us = int(events["t"][0]) if len(events) else 0
        patches = dict(_patches(events, self._first_us))
        self._numbers = np.array(list(patches), np.int64)
        self._travels = [_find_travel(patch) for patch in patches.values()]
        self._true = self._total(events)

    def _total(self, events: Events) -> float:
        patches = _patches(events, self._first_us, self._numbers)
        return sum(
            _pile_up(patch, *travel) for (_, patch), travel in zip(patches, self._travels, strict=True)
        )

    def __call__(self, events: Events) -> float:
        return self._total(as_events(events, ANY_SENSOR)) / self._true if self._true else float("nan")
