"""Events grouped by row, which is how decoders share them out among threads."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lava_esr.events.array import Events
from lava_esr.native.simd import kernel
from lava_esr.network.layers import Integers

MIN_THREAD_EVENTS = 1024


class EventsByRow(NamedTuple):
    """Events grouped by row, which keeps a pixel's data in cache, and in time order within a row."""

    start: NDArray[np.int64]  # row y is [start[y], start[y + 1])
    origin: Integers  # the place in the original array
    step: Integers  # counted from a given step
    x: NDArray[np.int16]
    p: NDArray[np.int8]

    @classmethod
    def of(cls, events: Events, height: int, first_step: int, step_us: int) -> "EventsByRow":
        columns: list[Any] = [np.empty(len(events), kind) for kind in (np.int32, np.int32, np.int16, np.int8)]
        rows = cls(np.zeros(height + 2, np.int64), *columns)
        _group(events, first_step * step_us, step_us, rows)
        return rows._replace(start=rows.start[:-1])

    def threads(self, most: int) -> int:
        return max(1, min(most, len(self.x) // MIN_THREAD_EVENTS))


@kernel
def _group(events: Events, first_us: int, step_us: int, rows: EventsByRow) -> None:
    start = rows.start
    for event in events:
        start[event["y"] + 2] += 1
    for y in range(2, len(start)):
        start[y] += start[y - 1]
    step, end_us = 0, first_us + step_us
    for index, event in enumerate(events):
        while event["t"] >= end_us:
            step, end_us = step + 1, end_us + step_us
        k = start[event["y"] + 1]
        start[event["y"] + 1] += 1
        rows.origin[k], rows.step[k], rows.x[k], rows.p[k] = index, step, event["x"], event["p"]
