"""The `split` design: each event of a large pixel becomes the events that its sub-pixels would have sent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lava_esr.decoders.bucket_queue import TIME_SHIFT, BucketQueue, Buckets, address, cell_addresses, enqueue
from lava_esr.decoders.counting import CountingDesign
from lava_esr.decoders.readout import QUAD, READOUT_ONE, Readout, ReadoutFilter
from lava_esr.decoders.rows import EventsByRow
from lava_esr.events.array import Events, Size, no_events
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
from lava_esr.network.model import Decoder, Model, check_setting
from lava_esr.network.raster import Raster

MAX_SPLIT = 3  # events that one input event can give one sub-pixel
BATCH_EVENTS = 64


@dataclass(frozen=True, eq=False)
class Split(CountingDesign):
    """Each event becomes several: the network says how many each sub-pixel sends, and when.

    With f(z) = z / (1 + |z|), the readout's first half gives each sub-pixel 1.5 * (1 + f) events, rounded, a
    step apart. The second half moves them from the input event's time by `reach_us` * f * |f|.
    """

    name = "split"
    format_version = 1
    multiplies_events = True

    readout: Readout
    reach_us: int

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Split":
        return cls(Readout.from_settings(settings), int(settings["reach_us"]))

    def settings(self) -> dict[str, Any]:
        return vars(self.readout) | {"reach_us": self.reach_us}

    def check(self, model: Model) -> None:
        super().check(model)
        self.readout.check(model, outputs=2 * model.scale**2)
        check_setting("reach_us", self.reach_us, 0, 1_000_000)

    def decoder(self, model: Model, size: Size, threads: int) -> Decoder:
        return SplitDecoder(model, self, size, threads)

    def hold_us(self, step_us: int) -> int:
        """No output event is more than this earlier than the event that it came from."""
        return self.reach_us + step_us * (MAX_SPLIT - 1) // 2 + 1


class _SplitTimes(NamedTuple):
    start_us: int  # of the first input step
    step_us: int
    reach_us: int
    hold_us: int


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
    times: _SplitTimes,
    buckets: Buckets,
) -> None:
    """Queue output events in one bucket per step, starting `hold_us` before the first input step."""
    cells = scale * scale
    step_us = times.step_us
    next_in_row = rows.start.copy()
    places = cell_addresses(scale, 1)
    repeats = load(np.arange(QUAD).astype(np.int32), 0, QUAD)
    numbers = np.empty(QUAD, np.int32)
    first_buckets = np.empty(QUAD, np.int32)
    first_keys = np.empty(QUAD, np.int64)
    batch_buckets = np.empty(BATCH_EVENTS * cells * MAX_SPLIT + QUAD, np.int32)
    batch_keys = np.empty(len(batch_buckets), np.int64)
    for first in range(0, len(events), BATCH_EVENTS):
        count = 0
        for event in events[first : first + BATCH_EVENTS]:
            k = item(next_in_row, event["y"])
            store(next_in_row, event["y"], k + 1)
            prefetch(values, 2 * (k + 2) * cells)
            step = item(rows.step, k)
            own = address(event["x"] * scale, event["y"] * scale, event["p"])
            own_us = event["t"] - times.start_us - step * step_us + times.hold_us
            for quad in range(0, cells, QUAD):
                number = to_int((1 + _softsign(values, 2 * k * cells + quad)) * (MAX_SPLIT / 2) + 0.5)
                shift = _softsign(values, (2 * k + 1) * cells + quad)
                middle_us = own_us + to_int(shift * magnitude(shift) * times.reach_us)
                first_us = middle_us - ((number - 1) * step_us >> 1)
                bucket = to_int(to_float(first_us) / step_us)  # exact: the model's limits keep it below 2^23
                moment = astype(first_us - bucket * step_us, np.int64)
                store(numbers, 0, number)
                store(first_buckets, 0, bucket + step)
                store(first_keys, 0, (moment << TIME_SHIFT) + load(places, quad, QUAD) + own)
                for j in range(QUAD):  # every repeat is written, and only the wanted are kept: no branch
                    store(batch_buckets, count, repeats + item(first_buckets, j))
                    store(batch_keys, count, full(item(first_keys, j), QUAD))
                    count += item(numbers, j)
        for index in range(count):
            enqueue(buckets, item(batch_buckets, index), item(batch_keys, index))


class SplitDecoder(Decoder):
    """New events are held until no later input can give an earlier one.

    Simultaneous ones are in the order of the events that they came from, and then of their sub-pixels. After
    that sorting, one that would come before the stream's first event gets that event's time.
    """

    def __init__(self, model: Model, split: Split, size: Size, threads: int) -> None:
        self._filter = ReadoutFilter(split.readout, model.network(size).shapes[-1], threads)
        self._scale = model.scale
        self._times = _SplitTimes(0, model.step_us, split.reach_us, split.hold_us(model.step_us))
        self._queue = BucketQueue(model.step_us, threads)
        self._next_step = 0
        self._first_us: int | None = None

    def decode(self, events: Events, output: Raster, first_step: int) -> Events:
        height, steps, _, _ = output.shape
        times = self._times._replace(start_us=first_step * self._times.step_us)
        if self._first_us is None and len(events):
            self._first_us = int(events[0]["t"])
        rows = EventsByRow.of(events, height, first_step, times.step_us)
        most_events = len(events) * MAX_SPLIT * self._scale**2
        buckets = self._queue.reserve(steps + 2 * times.hold_us // times.step_us + 1, most_events)
        _split(events, rows, self._filter.read(rows, output, first_step), self._scale, times, buckets)
        self._next_step = first_step
        return self._release(steps)

    @property
    def at_rest(self) -> bool:
        return self._queue.empty

    def flush(self) -> Events:
        return self._release(self._queue.bucket_count)

    def _release(self, steps: int) -> Events:
        start_us = self._next_step * self._times.step_us - self._times.hold_us
        self._next_step += steps
        return no_events() if self._first_us is None else self._queue.take(steps, start_us, self._first_us)
