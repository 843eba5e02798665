"""Putting a file's events in time order: counters wrap, neighbours swap, and clocks are reset."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lava_esr.errors import InputError, option
from lava_esr.events.array import (
    MAX_TIME_US,
    Events,
    Size,
    check_events,
    concatenate,
    in_order,
    index_at,
    sort_by_time,
)
from lava_esr.native.simd import kernel

DISORDER_US = 50_000
MAX_EVENTS_PER_S = 500_000_000
COUNTER_PERIODS_US = (1 << 23, 1 << 24, 1 << 31, 1 << 32)

OnReset = Literal["refuse", "join", "sort"]
log = logging.getLogger(__name__)


def longest_silence_us(period_us: int) -> int:
    """The longest gap across which a format's own counter counts as wrapped and not as reset."""
    return min(period_us // 2, 60_000_000)


def in_time_order(
    chunks: Iterable[Events], size: Size, period_us: int | None = None, on_reset: OnReset = "refuse"
) -> Iterator[Events]:
    """Check chunks against the sensor, and sort them with no event lost and none held for long.

    `period_us` is where the format's own counter wraps, if it has one.
    """
    if on_reset == "sort":
        yield from filter(len, [in_order(concatenate(chunks), size)])
        return
    clock = Clock(period_us, on_reset)
    held: deque[Events] = deque()
    count = 0
    for chunk in filter(len, chunks):
        chunk, ascending = clock.unwrap(*check_events(chunk, size))
        count += len(chunk)
        held.append(chunk if ascending else _merge(held, chunk))
        while held[0]["t"][-1] < clock.newest_us - DISORDER_US:
            count -= len(held[0])
            yield held.popleft()
        if count - len(held[0]) > MAX_EVENTS_PER_S * DISORDER_US // 10**6:
            raise InputError(
                f"it exceeds the limit of {MAX_EVENTS_PER_S // 10**6} M events/s; check {option('time_unit')}"
            )
    yield from held


def _merge(held: deque[Events], chunk: Events) -> Events:
    """Sort `chunk` together with the held events that are later than its earliest, which leave `held`."""
    earliest, parts = int(chunk["t"].min()), [chunk]
    while held and held[-1]["t"][-1] > earliest:
        last = held.pop()
        cut = index_at(last, earliest + 1)
        parts.append(last[cut:])
        if cut:
            held.append(last[:cut])
    return sort_by_time(concatenate(reversed(parts)))


class Clock:
    """Turns a file's times into ones that never fall more than `DISORDER_US` behind the newest."""

    def __init__(self, period_us: int | None, on_reset: OnReset) -> None:
        # An export may come from any counter, but then only a jump from its very end counts as a wrap.
        self.wraps = np.array(
            [
                (period, longest_silence_us(period) if period == period_us else min(period // 64, 10**6))
                for period in COUNTER_PERIODS_US
            ]
        )
        self.on_reset = on_reset
        self.count = self.resets = self.newest_us = self.offset_us = self.period_us = 0

    def unwrap(self, chunk: Events, ascending: bool) -> tuple[Events, bool]:
        """Return a checked chunk on the continuous clock, and whether it follows the last one in order."""
        first_us, last_us = int(chunk["t"][0]), int(chunk["t"][-1])
        if self.count == 0:
            self.newest_us = first_us
        if ascending and self.offset_us == 0 and first_us >= self.newest_us:
            self.newest_us = last_us
        else:
            chunk, done = concatenate([chunk]), 0
            before_us = self.newest_us
            while done < len(chunk):
                done, self.newest_us, self.offset_us, self.period_us = _follow(
                    chunk, done, self.newest_us, self.offset_us, self.period_us, self.wraps
                )
                if done < len(chunk):
                    self._reset(self.count + done, int(chunk["t"][done]))
            ascending = bool((np.diff(chunk["t"], prepend=before_us) >= 0).all())
        self.count += len(chunk)
        return chunk, ascending

    def _reset(self, index: int, t_us: int) -> None:
        jump = f"time jumps back from {self.newest_us - self.offset_us} to {t_us} µs at event {index + 1}"
        if self.on_reset == "refuse":
            raise InputError(
                f"{jump}; pass {option('on_reset', 'join')} if the clock was reset there, "
                f"or {option('on_reset', 'sort')} if the events are not in time order"
            )
        self.offset_us, self.period_us = self.newest_us + 1 - t_us, 0
        if abs(self.offset_us) > MAX_TIME_US:
            raise InputError(f"{jump}, too far to join; correct or remove that event")
        self.resets += 1
        log.warning("%s; the rest follows on from there", jump)


@kernel
def _follow(
    events: Events, start: int, newest: int, offset: int, period: int, wraps: NDArray[np.int64]
) -> tuple[int, int, int, int]:
    """Add the offset in place, raising it at each wrap. Stop at a jump that no wrap explains."""
    for i in range(start, len(events)):
        t = events[i]["t"] + offset
        if t < newest - DISORDER_US:
            wrap = 0
            for k in range(len(wraps)):
                if newest - offset < wraps[k, 0] and 0 < t + wraps[k, 0] - newest <= wraps[k, 1]:
                    wrap = wraps[k, 0]
            if wrap == 0:
                return i, newest, offset, period
            t, offset, period = t + wrap, offset + wrap, wrap
        elif period and newest - DISORDER_US <= t - period <= newest:
            t -= period  # a straggler from before the wrap
        events[i]["t"] = t
        newest = max(newest, t)
    return len(events), newest, offset, period
