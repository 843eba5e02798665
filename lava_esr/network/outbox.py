"""How kernels on several threads write lists by row and tick, whose lengths are not known beforehand.

Each thread fills a part of one buffer. A thread whose part is too small for a row's next tick stops, and
`OutboxBuffer` runs the kernel again with more room. So a kernel has this shape:

    while (top := take_ticket(tickets) * BAND_ROWS) < height:
        for y in the band's rows:
            for tick in range(outbox.done[y], ticks):
                if room(outbox) < the most that this tick can give: return
                write from `outbox.part[0]` on, and then `close_span`
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lava_esr.native.memory import aligned_empty
from lava_esr.native.simd import (
    LIST_SLACK,
    Vector,
    full,
    inline,
    item,
    list_bits,
    load,
    stay_rolled,
    store,
    to_bits,
)
from lava_esr.native.threads import Tickets, share_work
from lava_esr.network.messages import ENTRY_DTYPE, GradedMessages, Spans
from lava_esr.network.raster import Shape

BAND_ROWS = 4
GROUP = 16  # channels whose messages are offered at once, at most
FLAGS = 64  # that are read at once
FIRST_PART = 1 << 16


class Outbox(NamedTuple):
    """One thread's view of the output."""

    spans: Spans
    entries: NDArray[np.int64]
    done: NDArray[np.int64]  # for each row, the ticks that are finished
    part: NDArray[np.int64]  # where this thread writes next, and where its part ends


class RowScratch(NamedTuple):
    """One thread's memory for one row in one tick."""

    touched: NDArray[np.uint8]  # for each pixel; zero between uses
    pixels: NDArray[np.int32]  # those that were touched
    values: NDArray[np.int32]  # (groups, GROUP): the groups that have a message
    heads: NDArray[np.int32]  # for each group, the column and channel of its first entry
    flags: NDArray[np.uint16]  # for each group, a bit for each value that is not zero
    words: NDArray[np.int64]  # the same memory
    places: NDArray[np.int32]  # of those values

    @classmethod
    def of(cls, pixels: int, channels: int = 0, taps: int = 1) -> "RowScratch":
        groups = pixels * -(-channels // GROUP) + 1
        words = np.empty(groups * GROUP // FLAGS + 2, np.int64)
        return cls(
            np.zeros(pixels + taps + FLAGS, np.uint8),
            np.zeros(pixels + LIST_SLACK, np.int32),
            aligned_empty((groups * GROUP,), np.int32),
            np.empty(groups, np.int32),
            words.view(np.uint16),
            words,
            np.empty(groups * GROUP + LIST_SLACK, np.int32),
        )


@inline
def room(outbox: Outbox) -> int:
    return int(outbox.part[1] - outbox.part[0])


@inline
def close_span(outbox: Outbox, y: int, tick: int, end: int) -> None:
    """Record what the thread has written up to `end` as a row's entries in a tick."""
    outbox.spans[y, tick, 0] = outbox.part[0]
    outbox.spans[y, tick, 1] = outbox.part[0] = end


@inline
def list_touched(scratch: RowScratch, taps: int) -> int:
    """List and count the touched pixels, and clear their flags. A flag marks the last of `taps` pixels."""
    count = 0
    for left in range(0, len(scratch.pixels) - LIST_SLACK, FLAGS):
        bits = 0
        for tap in range(taps):
            bits |= to_bits(load(scratch.touched, left + tap, FLAGS) != 0)
        if bits:
            count = list_bits(bits, left, scratch.pixels, count)
            store(scratch.touched, left, full(np.uint8(0), FLAGS))
    return count


@inline
def offer(scratch: RowScratch, groups: int, x: int, channel: int, values: Vector) -> int:
    """Note the messages of some channels, from `channel` on, after `groups` others; give the new count."""
    bits = to_bits(values != 0)
    store(scratch.values, groups * GROUP, values)
    store(scratch.heads, groups, np.int32(x | channel << 16))
    store(scratch.flags, groups, np.uint16(bits))
    return int(groups + (bits != 0))


@inline
def send(scratch: RowScratch, groups: int, outbox: Outbox, y: int, tick: int) -> None:
    """Write the offered messages that are not zero as entries of `GradedMessages`."""
    store(scratch.flags, groups, np.int64(0))
    count = 0
    for first in range(0, groups * GROUP, FLAGS):
        stay_rolled()
        count = list_bits(item(scratch.words, first >> 6), first, scratch.places, count)
    start = outbox.part[0]
    for index in range(count):
        stay_rolled()
        place = item(scratch.places, index)
        head = item(scratch.heads, place >> 4) + ((place & GROUP - 1) << 16)
        store(outbox.entries, start + index, head | np.int64(item(scratch.values, place)) << 32)
    close_span(outbox, y, tick, start + count)


class OutboxBuffer:
    """The memory behind an `Outbox`, used again by each run."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._entries = np.empty(0, np.int64)
        self.begin(0)

    def begin(self, ticks: int) -> None:
        """Start a run of ticks. The last run's entries are no longer valid."""
        self.spans = np.zeros((self._rows, ticks, 2), np.int64)
        self._used = 0

    def fill(self, work: Callable[[int, Outbox, Tickets], Any], ticks: range, threads: int) -> None:
        """Call `work(thread, outbox, tickets)` on each thread, until every row has run `ticks`."""
        done = np.full(self._rows, ticks.start)
        while True:
            size = (len(self._entries) - self._used) // threads
            parts = [np.array([0, size]) + (self._used + thread * size) for thread in range(threads)]
            outboxes = [Outbox(self.spans, self._entries, done, part) for part in parts]
            share_work(lambda i, tickets, boxes=outboxes: work(i, boxes[i], tickets), threads)  # type: ignore[misc]
            self._used = int(parts[-1][0])
            if done.min() >= ticks.stop:
                return
            grown = np.empty(self._used + max(2 * len(self._entries), threads * FIRST_PART), np.int64)
            grown[: self._used] = self._entries[: self._used]
            self._entries = grown

    @property
    def entries(self) -> NDArray[np.int64]:
        return self._entries

    def messages(self, shape: Shape) -> GradedMessages:
        return GradedMessages(shape, self.spans, self._entries.view(ENTRY_DTYPE), trusted=True)
