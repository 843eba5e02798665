"""The rule that turns each event of a large pixel into the events that its sub-pixels would have sent."""

from dataclasses import dataclass

import numpy as np

from lava_esr.decoders.bucket_queue import TIME_SHIFT, BucketQueue, Buckets, address, cell_addresses, enter
from lava_esr.decoders.readout import QUAD, READOUT_ONE, Readout
from lava_esr.decoders.rows import EventsByRow
from lava_esr.events.array import Events, no_events
from lava_esr.native.simd import (
    Vector,
    astype,
    full,
    inline,
    item,
    kernel,
    load,
    magnitude,
    prefetch,
    store,
    to_float,
    to_int,
)
from lava_esr.network.layers import Integers
from lava_esr.network.model import Design

MAX_SPLIT = 3  # events that one input event can give one sub-pixel
BATCH_EVENTS = 64


@dataclass(frozen=True, eq=False)
class Split(Design):
    """Each event becomes several: the network says how many each sub-pixel sends, and when.

    With f(z) = z / (1 + |z|), the readout's first half gives each sub-pixel 1.5 * (1 + f) events, rounded, a
    step apart. The second half moves them from the input event's time by `reach_us` * f * |f|.
    """

    name = "split"

    readout: Readout
    reach_us: int

    def hold_us(self, step_us: int) -> int:
        """No output event is more than this earlier than the event that it came from."""
        return self.reach_us + step_us * (MAX_SPLIT - 1) // 2 + 1


@inline
def _softsign(values: Integers, offset: int) -> Vector:
    z = to_float(load(values, offset, QUAD))
    return z / (READOUT_ONE + magnitude(z))


@kernel
def _split(
    events: Events,
    rows: EventsByRow,
    values: Integers,
    scale: int,
    times: tuple[int, int, int, int],
    buckets: Buckets,
) -> None:
    """Enter the new events in a calendar whose days are steps, and start the hold before the input's do.

    `times` is the start of the input's first step, the step, the reach and the hold.
    """
    start_us, step_us, reach_us, hold_us = times
    cells, coming = scale * scale, rows.start.copy()
    places = cell_addresses(scale, 1)
    room, repeats = BATCH_EVENTS * cells * MAX_SPLIT + QUAD, load(np.arange(QUAD).astype(np.int32), 0, QUAD)
    numbers, first_days, first_keys = (
        np.empty(QUAD, np.int32),
        np.empty(QUAD, np.int32),
        np.empty(QUAD, np.int64),
    )
    days, keys = np.empty(room, np.int32), np.empty(room, np.int64)
    for first in range(0, len(events), BATCH_EVENTS):
        count = 0
        for event in events[first : first + BATCH_EVENTS]:
            k = item(coming, event["y"])
            store(coming, event["y"], k + 1)
            prefetch(values, 2 * (k + 2) * cells)
            step, own = item(rows.step, k), address(event["x"] * scale, event["y"] * scale, event["p"])
            own_us = event["t"] - start_us - step * step_us + hold_us
            for quad in range(0, cells, QUAD):
                number = to_int((1 + _softsign(values, 2 * k * cells + quad)) * (MAX_SPLIT / 2) + 0.5)
                shift = _softsign(values, (2 * k + 1) * cells + quad)
                first_us = (
                    own_us + to_int(shift * magnitude(shift) * reach_us) - ((number - 1) * step_us >> 1)
                )
                day = to_int(to_float(first_us) / step_us)  # exact, as the model's limits keep it below 2^23
                moment = astype(first_us - day * step_us, np.int64)
                store(numbers, 0, number)
                store(first_days, 0, day + step)
                store(first_keys, 0, (moment << TIME_SHIFT) + load(places, quad, QUAD) + own)
                for j in range(QUAD):  # every repeat is written, and only the wanted are kept: no branch
                    store(days, count, repeats + item(first_days, j))
                    store(keys, count, full(item(first_keys, j), QUAD))
                    count += item(numbers, j)
        for index in range(count):
            enter(buckets, item(days, index), item(keys, index))


class SplitRule:
    """See `Split`. New events are held until no later input can give an earlier one.

    Simultaneous ones are in the order of the events that they came from, and then of their sub-pixels. After
    that sorting, one that would come before the stream's first event gets that event's time.
    """

    def __init__(self, scale: int, step_us: int, split: Split, threads: int = 1) -> None:
        self._scale, self._step_us = scale, step_us
        self._reach_us, self._hold_us = split.reach_us, split.hold_us(step_us)
        self._queue, self._next_step = BucketQueue(step_us, threads), 0
        self._first_us: int | None = None

    @property
    def holding(self) -> bool:
        return not self._queue.empty

    def split(
        self, events: Events, rows: EventsByRow, values: Integers, first_step: int, steps: int
    ) -> Events:
        """Take the events of some steps with their readout, in the order of `rows`; give what is ready."""
        if self._first_us is None and len(events):
            self._first_us = int(events[0]["t"])
        days = steps + 2 * self._hold_us // self._step_us + 1
        buckets = self._queue.open(days, len(events) * MAX_SPLIT * self._scale**2)
        times = first_step * self._step_us, self._step_us, self._reach_us, self._hold_us
        _split(events, rows, values, self._scale, times, buckets)
        self._next_step = first_step
        return self._release(steps)

    def flush(self) -> Events:
        return self._release(self._queue.days)

    def _release(self, steps: int) -> Events:
        start_us = self._next_step * self._step_us - self._hold_us
        self._next_step += steps
        return no_events() if self._first_us is None else self._queue.take(steps, start_us, self._first_us)
