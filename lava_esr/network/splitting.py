"""The rule that turns each event of a large pixel into the events that its sub-pixels would have sent."""

import numpy as np

from lava_esr.events.array import Events, no_events
from lava_esr.network.calendar_queue import TIME_SHIFT, Book, Calendar, address, cell_addresses, enter
from lava_esr.network.layers import Integers
from lava_esr.network.model import MAX_SPLIT, READOUT_ONE, Split
from lava_esr.network.readout import QUAD
from lava_esr.network.rows import Rows
from lava_esr.simd import (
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

BATCH_EVENTS = 64


@inline
def _softsign(values: Integers, offset: int) -> Vector:
    z = to_float(load(values, offset, QUAD))
    return z / (READOUT_ONE + magnitude(z))


@kernel
def _split(
    events: Events, rows: Rows, values: Integers, scale: int, times: tuple[int, int, int, int], book: Book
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
            enter(book, item(days, index), item(keys, index))


class SplitRule:
    """See `Split`. New events are held until no later input can give an earlier one.

    Simultaneous ones are in the order of the events that they came from, and then of their sub-pixels. After
    that sorting, one that would come before the stream's first event gets that event's time.
    """

    def __init__(self, scale: int, step_us: int, split: Split, threads: int = 1) -> None:
        self._scale, self._step_us = scale, step_us
        self._reach_us, self._hold_us = split.reach_us, split.hold_us(step_us)
        self._calendar, self._next_step = Calendar(step_us, threads), 0
        self._first_us: int | None = None

    @property
    def holding(self) -> bool:
        return not self._calendar.empty

    def split(self, events: Events, rows: Rows, values: Integers, first_step: int, steps: int) -> Events:
        """Take the events of some steps with their readout, in the order of `rows`; give what is ready."""
        if self._first_us is None and len(events):
            self._first_us = int(events[0]["t"])
        days = steps + 2 * self._hold_us // self._step_us + 1
        book = self._calendar.open(days, len(events) * MAX_SPLIT * self._scale**2)
        times = first_step * self._step_us, self._step_us, self._reach_us, self._hold_us
        _split(events, rows, values, self._scale, times, book)
        self._next_step = first_step
        return self._release(steps)

    def flush(self) -> Events:
        return self._release(self._calendar.days)

    def _release(self, steps: int) -> Events:
        start_us = self._next_step * self._step_us - self._hold_us
        self._next_step += steps
        return no_events() if self._first_us is None else self._calendar.take(steps, start_us, self._first_us)
