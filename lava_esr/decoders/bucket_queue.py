"""A calendar queue: events go in out of order, and come out sorted, a day at a time.

Each day is a chain of pages. An event is written once and read once, and a day is sorted within the cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from lava_esr.events.array import EVENT_DTYPE, Events
from lava_esr.events.kernels import put
from lava_esr.native.simd import inline, item, kernel, prefetch, store, take_ticket
from lava_esr.native.threads import Tickets, share_work

# An event as one integer: its microsecond within its day, then its address.
Keys = NDArray[np.int64]
Y_SHIFT, TIME_SHIFT = 15, 29

PAGE = 128
LINK = PAGE - 1  # a page's last entry is where the next starts
NONE = -1
MIN_THREAD_EVENTS = 8192
_HEAD, _TAIL, _PAGES = range(3)
_FREED, _UNUSED = range(2)


class Buckets(NamedTuple):
    pages: Keys
    days: NDArray[np.int64]  # (days, 3): where its first page starts, where its next key goes, and its pages
    spare: NDArray[np.int64]  # where the chain of freed pages starts, and where those never used do


@register_jitable(forceinline=True)
def address(x: Any, y: Any, p: Any) -> Any:
    """Row, column and polarity as one integer, in a kernel or of tensors. A sum of addresses adds each."""
    return (y << Y_SHIFT) + (x << 1) + p


@register_jitable(forceinline=True)
def located(key: Any) -> tuple[Any, Any, Any]:
    """The x, y and p of a key or an address."""
    return key >> 1 & 0x3FFF, key >> Y_SHIFT & 0x3FFF, key & 1


@register_jitable
def cell_addresses(scale: int, polarities: int) -> Keys:
    """Of the sub-pixels of pixel (0, 0): row by row, for each polarity in turn."""
    return np.array([address(j % scale, j // scale, p) for p in range(polarities) for j in range(scale**2)])


@inline
def enter(buckets: Buckets, day: int, key: int) -> None:
    place = item(buckets.days, 3 * day + _TAIL)
    if place & LINK == LINK:
        page = buckets.spare[_FREED]
        if page == NONE:
            page = buckets.spare[_UNUSED]
            buckets.spare[_UNUSED] += PAGE
        else:
            buckets.spare[_FREED] = item(buckets.pages, page + LINK)
        if place == NONE:
            buckets.days[day, _HEAD] = page
        else:
            store(buckets.pages, place, page)
        buckets.days[day, _PAGES] += 1
        place = page
    store(buckets.pages, place, key)
    store(buckets.days, 3 * day + _TAIL, place + 1)


@kernel
def _close_days(buckets: Buckets, starts: NDArray[np.int64]) -> None:
    """Count the first days' events into `starts`, and free their pages, which stay readable until reused."""
    for day in range(len(starts) - 1):
        head, tail, pages = buckets.days[day]
        starts[day + 1] = starts[day] + (pages - 1) * LINK + (tail & LINK)
        if pages:
            buckets.pages[tail | LINK], buckets.spare[_FREED] = buckets.spare[_FREED], head


@kernel
def _sort_days(
    buckets: Buckets, starts: NDArray[np.int64], times: tuple[int, int, int], events: Events, tickets: Tickets
) -> None:
    """A stable counting sort of each day. `times` is the first day's start, a day's length, and the least."""
    first_us, day_us, least_us = times
    coming = np.empty(day_us, np.int64)
    while True:
        day = take_ticket(tickets)
        if day >= len(starts) - 1:
            return
        start, end = starts[day], starts[day + 1]
        if start == end:
            continue
        coming[:] = 0
        page = buckets.days[day, _HEAD]
        for first in range(start, end, LINK):
            for index in range(min(LINK, end - first)):
                moment = item(buckets.pages, page + index) >> TIME_SHIFT
                store(coming, moment, item(coming, moment) + 1)
                prefetch(events, first + index)
            page = item(buckets.pages, page + LINK)
        total = start
        for moment in range(day_us):
            coming[moment], total = total, total + coming[moment]
        page = buckets.days[day, _HEAD]
        for first in range(start, end, LINK):
            for index in range(min(LINK, end - first)):
                key = item(buckets.pages, page + index)
                place, t = item(coming, key >> TIME_SHIFT), first_us + day * day_us + (key >> TIME_SHIFT)
                store(coming, key >> TIME_SHIFT, place + 1)
                x, y, p = located(key)
                put(events, place, max(t, least_us), x, y, p)
            page = item(buckets.pages, page + LINK)


class BucketQueue:
    """Day 0 is the earliest that has not been taken out."""

    def __init__(self, day_us: int, threads: int = 1) -> None:
        self._day_us, self._threads = day_us, threads
        self._buckets = Buckets(
            np.empty(0, np.int64), np.empty((0, 3), np.int64), np.array([NONE, 0], np.int64)
        )

    @property
    def days(self) -> int:
        return len(self._buckets.days)

    @property
    def empty(self) -> bool:
        return not self._buckets.days[:, _PAGES].any()

    def open(self, days: int, events: int) -> Buckets:
        """The buckets for `enter`, with room for that many more events within that many days."""
        pages, known, spare = self._buckets
        blank = np.full((max(0, days - len(known)), 3), (NONE, NONE, 0), np.int64)
        needed = PAGE * (int(known[:, _PAGES].sum()) + events // LINK + min(days, events))
        if needed > len(pages):
            pages = np.empty(2 * needed, np.int64)
            pages[: spare[_UNUSED]] = self._buckets.pages[: spare[_UNUSED]]
        self._buckets = Buckets(pages, np.concatenate([known, blank]), spare)
        return self._buckets

    def take(self, days: int, first_us: int, least_us: int) -> Events:
        """Take out the first days, which start at `first_us`. Earlier times are raised to `least_us`."""
        buckets, starts = self._buckets, np.zeros(days + 1, np.int64)
        _close_days(buckets, starts)
        events, times = np.empty(starts[-1], EVENT_DTYPE), (first_us, self._day_us, least_us)
        threads = max(1, min(self._threads, days, len(events) // MIN_THREAD_EVENTS))
        share_work(lambda _, tickets: _sort_days(buckets, starts, times, events, tickets), threads)
        self._buckets = buckets._replace(days=buckets.days[days:])
        return events
