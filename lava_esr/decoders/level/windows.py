"""The level design's input: each pixel's ON minus OFF events in windows of past steps, sent as changes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lava_esr.events.array import Events, Size
from lava_esr.native.memory import aligned_zeros
from lava_esr.native.simd import clip, inline, item, kernel, load, stay_rolled, store, take_ticket, to_int
from lava_esr.native.threads import Tickets
from lava_esr.network.encoding import Encoder
from lava_esr.network.messages import GradedMessages
from lava_esr.network.outbox import (
    BAND_ROWS,
    GROUP,
    Outbox,
    OutboxBuffer,
    RowScratch,
    list_touched,
    offer,
    room,
    send,
)

MIN_THREAD_EVENTS = 2048


class WindowRule(NamedTuple):
    ages: NDArray[np.int64]  # in steps, at which an event enters each window and then leaves the last
    max_count: int
    unit: int  # the message for one event
    ticks_per_step: int


class _History(NamedTuple):
    """Recent events by step and row: those of step s and row y are from `starts[s * height + y]` on."""

    events: NDArray[np.int16]  # twice the column, plus the polarity
    starts: NDArray[np.int64]


@kernel
def _append(events: Events, first_us: int, step_us: int, height: int, history: _History, first: int) -> None:
    """Sort events into `history`, whose `starts` are zero after the index `first`."""
    starts = history.starts
    for placing in (False, True):
        group, end_us = first + 1, first_us + step_us
        for event in events:
            while event["t"] >= end_us:
                group, end_us = group + height, end_us + step_us
            if placing:
                history.events[starts[group + event["y"]]] = 2 * event["x"] + event["p"]
            starts[group + event["y"]] += 1
        total = starts[first]
        for index in range(first + 1, 0 if placing else len(starts)):
            starts[index], total = total, total + starts[index]


@inline
def _cross_edges(
    rule: WindowRule,
    history: _History,
    group: int,
    height: int,
    changes: NDArray[np.int16],
    scratch: RowScratch,
) -> bool:
    """Move the events that are now as old as an edge to the next window, and say whether there were any.

    `group` is the row's newest step in `history`.
    """
    lanes = changes.shape[1]
    windows = len(rule.ages) - 1
    busy = False
    for edge in range(windows + 1):
        old = group - rule.ages[edge] * height
        entering, leaving = min(edge, windows - 1), max(edge - 1, 0)
        for index in range(item(history.starts, old), item(history.starts, old + 1)):
            stay_rolled()
            x, sign = item(history.events, index) >> 1, 2 * (item(history.events, index) & 1) - 1
            place = x * lanes
            store(
                changes, place + entering, np.int16(item(changes, place + entering) + sign * (edge < windows))
            )
            store(changes, place + leaving, np.int16(item(changes, place + leaving) - sign * (edge > 0)))
            store(scratch.touched, x, np.uint8(1))
            busy = True
    return busy


@kernel
def _encode(
    rule: WindowRule,
    history: _History,
    counts: NDArray[np.int16],
    changes: NDArray[np.int16],
    scratch: RowScratch,
    outbox: Outbox,
    tickets: Tickets,
) -> None:
    height, width, lanes = counts.shape
    steps = outbox.spans.shape[1] // rule.ticks_per_step
    while True:
        top = take_ticket(tickets) * BAND_ROWS
        if top >= height:
            return
        for y in range(top, min(top + BAND_ROWS, height)):
            for step in range(outbox.done[y], steps):
                if room(outbox) < len(scratch.values):
                    return
                if _cross_edges(rule, history, (rule.ages[-1] + step) * height + y, height, changes, scratch):
                    group = 0
                    for index in range(list_touched(scratch, 1)):
                        x = item(scratch.pixels, index)
                        for lane in range(0, lanes, GROUP):
                            stay_rolled()
                            change = load(changes, x * lanes + lane, GROUP)
                            before = load(counts, (y * width + x) * lanes + lane, GROUP)
                            store(counts, (y * width + x) * lanes + lane, before + change)
                            store(changes, x * lanes + lane, change & 0)
                            seen = clip(before + change, rule.max_count) - clip(before, rule.max_count)
                            group = offer(scratch, group, x, lane, to_int(seen) * rule.unit)
                    send(scratch, group, outbox, y, step * rule.ticks_per_step)
                outbox.done[y] = step + 1


class WindowEncoder(Encoder):
    """A window's sum is kept in 16 bits. One that overflows is wrong only until its events have left."""

    slab_events = 1 << 17

    def __init__(self, rule: WindowRule, step_us: int, size: Size, threads: int) -> None:
        width, height = size
        self._rule = rule
        self._step_us = step_us
        self._shape = len(rule.ages) - 1, height, width
        lanes = -(-self._shape[0] // GROUP) * GROUP
        self._counts = aligned_zeros((height, width, lanes), np.int16)
        self._changes = [aligned_zeros((width, lanes), np.int16) for _ in range(threads)]
        self._scratch = [RowScratch.of(width, lanes) for _ in range(threads)]
        self._history = _History(np.empty(0, np.int16), np.zeros(rule.ages[-1] * height + 1, np.int64))
        self._out = OutboxBuffer(height)

    def encode(self, events: Events, first_step: int, steps: int) -> GradedMessages:
        height = self._shape[1]
        past = self._history
        history = _History(
            np.concatenate([past.events, np.empty(len(events), np.int16)]),
            np.concatenate([past.starts, np.zeros(steps * height, np.int64)]),
        )
        _append(events, first_step * self._step_us, self._step_us, height, history, len(past.starts) - 1)

        def work(thread: int, outbox: Outbox, tickets: Tickets) -> None:
            changes, scratch = self._changes[thread], self._scratch[thread]
            _encode(self._rule, history, self._counts, changes, scratch, outbox, tickets)

        self._out.begin(steps * self._rule.ticks_per_step)
        threads = min(len(self._scratch), 1 + len(history.events) // MIN_THREAD_EVENTS)
        self._out.fill(work, range(steps), threads)
        kept = history.starts[steps * height :]
        self._history = _History(history.events[kept[0] :], kept - kept[0])
        return self._out.messages(self._shape)

    @property
    def at_rest(self) -> bool:
        return len(self._history.events) == 0
