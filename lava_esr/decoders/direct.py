"""The rule that makes an event of each output spike, and gives it a time within its step."""

from dataclasses import dataclass

import numpy as np

from lava_esr.decoders.bucket_queue import TIME_SHIFT, BucketQueue, Buckets, address, cell_addresses, enter
from lava_esr.decoders.rows import EventsByRow
from lava_esr.events.array import Events
from lava_esr.native.simd import kernel, load, lowest_bit, to_bits
from lava_esr.network.model import POLARITIES, Design
from lava_esr.network.raster import PITCH_WORDS, WORD_BITS, Raster, count_spikes

NO_EVENT = -1


@dataclass(frozen=True)
class Direct(Design):
    """Each output spike is an event. Its channel is (polarity * scale + row) * scale + column."""

    name = "direct"


@kernel
def _enter_spikes(
    events: Events, rows: EventsByRow, spikes: Raster, scale: int, times: tuple[int, int], buckets: Buckets
) -> None:
    """`times` is the start of the first step, and the step."""
    (height, steps, words, pitch), (start_us, step_us) = spikes.shape, times
    places = cell_addresses(scale, POLARITIES)
    moments = np.full((pitch, POLARITIES), NO_EVENT, np.int64)  # of each input's first event in the step
    for y in range(height):
        end = rows.start[y]
        for step in range(steps):
            first = end
            while end < rows.start[y + 1] and rows.step[end] == step:
                end += 1
            for k in range(end - 1, first - 1, -1):
                moments[rows.x[k], rows.p[k]] = events[rows.origin[k]]["t"] - start_us - step * step_us
            for word in range(words):
                for left in range(0, pitch, PITCH_WORDS):
                    sent = ((y * steps + step) * words + word) * pitch + left
                    columns = to_bits(load(spikes, sent, PITCH_WORDS) != 0)
                    while columns:
                        x = left + lowest_bit(columns)
                        bits, columns = np.int64(spikes[y, step, word, x]), columns & columns - 1
                        while bits:
                            place, bits = places[word * WORD_BITS + lowest_bit(bits)], bits & bits - 1
                            own, other = moments[x, place & 1], moments[x, 1 - (place & 1)]
                            moment = max(other, 0) if own == NO_EVENT else own
                            pixel = address(x * scale, y * scale, 0)
                            enter(buckets, step, (moment << TIME_SHIFT) + pixel + place)
            for k in range(first, end):
                moments[rows.x[k], rows.p[k]] = NO_EVENT


class TimingRule:
    """See `Direct`. A spike takes the time of its pixel's first input event in the step, or the step's start.

    An input event of the spike's own polarity is preferred.
    """

    def __init__(self, scale: int, step_us: int, threads: int = 1) -> None:
        self._scale, self._step_us, self._queue = scale, step_us, BucketQueue(step_us, threads)

    def time(self, events: Events, rows: EventsByRow, spikes: Raster, first_step: int) -> Events:
        steps, start_us = spikes.shape[1], first_step * self._step_us
        buckets = self._queue.open(steps, count_spikes(spikes))
        _enter_spikes(events, rows, spikes, self._scale, (start_us, self._step_us), buckets)
        return self._queue.take(steps, start_us, start_us)
