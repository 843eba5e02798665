"""Blocks of a file's events. Each is surveyed once, while it is in the cache, for all later checks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lava_esr.events.array import ANY_SENSOR, EVENT_DTYPE, Block, Events, as_events, copy_into
from lava_esr.events.kernels import extent_of
from lava_esr.native.memory import aligned_empty
from lava_esr.native.threads import Job, Result, map_on_threads, thread_count

BLOCK_EVENTS = 1 << 16  # small enough to stay in the cache between decoding and checking
LOADED_EVENTS = 1 << 18  # with smaller blocks, threads lose more time at the interpreter lock than they gain
MAX_THREADS = 4
HUGE_PAGE_BYTES = 1 << 21

Fill = Callable[[int, Events], Block]  # (start, out) stores and surveys the events from number `start` on


def surveyed(events: Events) -> Block:
    """Refuse events that no sensor gives, and turn a polarity of -1 into 0 in place."""
    extent = extent_of(events)
    if not extent.fits(*ANY_SENSOR):
        copy_into(events, 0, as_events(events, ANY_SENSOR))
        extent = extent_of(events)
    return Block(events, extent)


def map_on_cores(
    function: Callable[[Job], Result], jobs: Sequence[Job], together: bool = True
) -> list[Result]:
    """`function` of each job, in order. Unless they may run `together`, this thread runs them all."""
    return map_on_threads(function, jobs, min(thread_count(None), MAX_THREADS) if together else 1)


def _on_huge_pages(count: int) -> Events:
    """An empty array. The ragged ends of a large one would cost some hundred faults of small pages."""
    if count * EVENT_DTYPE.itemsize < 8 * HUGE_PAGE_BYTES:
        return np.empty(count, EVENT_DTYPE)
    events: Events = aligned_empty((count,), EVENT_DTYPE, HUGE_PAGE_BYTES)
    return events


@dataclass(frozen=True)
class Rows:
    """Events whose number is known in advance, so that they can be read straight into their final place.

    Several threads may call the `Fill` that `open` gives, in any order, unless the file is `sequential`.
    A pass fills each event once, and its first block is of `BLOCK_EVENTS`.
    """

    count: int
    open: Callable[[], AbstractContextManager[Fill]]
    sequential: bool = False

    def __call__(self) -> Iterator[Events]:
        """The events in chunks, in flat memory."""
        with self.open() as fill:
            for start in range(0, self.count, BLOCK_EVENTS):
                yield fill(start, np.empty(min(BLOCK_EVENTS, self.count - start), EVENT_DTYPE)).events

    def load(self) -> tuple[Events, list[Block]]:
        """All events in one array, and the blocks that it consists of."""
        events = _on_huge_pages(self.count)
        edges = [0, *range(BLOCK_EVENTS, self.count, LOADED_EVENTS), self.count]
        together = not self.sequential and self.count > LOADED_EVENTS
        with self.open() as fill:
            spans = list(pairwise(edges))
            return events, map_on_cores(
                lambda span: fill(span[0], events[span[0] : span[1]]), spans, together
            )
