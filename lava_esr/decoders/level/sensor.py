"""The virtual sensor, which turns each sub-pixel's level into events. `firing` has its rule."""

from typing import NamedTuple

import numpy as np

from lava_esr.decoders.bucket_queue import BucketQueue, Buckets, Keys, cell_addresses, enqueue
from lava_esr.decoders.level.corrections import (
    MAX_CORRECTION,
    QUAD,
    Corrections,
    LevelDecoder,
    LevelOutput,
    advance,
    gather,
)
from lava_esr.decoders.level.firing import NONE, PixelScratch, StepEvents, SubPixels, fire, thresholds
from lava_esr.decoders.level.motion import MotionCues, note_row
from lava_esr.decoders.rows import EventsByRow
from lava_esr.events.array import Events, no_events
from lava_esr.native.memory import aligned_zeros
from lava_esr.native.simd import inline, item, kernel, load, magnitude, store, take_ticket, to_bits, to_float
from lava_esr.native.threads import Tickets
from lava_esr.network.layers import Integers
from lava_esr.network.messages import GradedMessages, Spans
from lava_esr.network.model import Model
from lava_esr.network.outbox import (
    BAND_ROWS,
    Outbox,
    OutboxBuffer,
    RowScratch,
    close_span,
    list_touched,
    room,
)


class _SensorScratch(NamedTuple):
    """One thread's memory for one row in one step."""

    changes: Integers  # (width, sub-pixels); zero between uses
    net: Integers  # (width): ON minus OFF input events; zero between uses
    first: Integers  # (width): the first of them; NONE between uses
    row: RowScratch
    pixel: PixelScratch


@inline
def _first_in_step(rows: EventsByRow, y: int, step: int) -> int:
    first = rows.start[y]
    while first < rows.start[y + 1] and item(rows.step, first) < step:
        first += 1
    return int(first)


@inline
def _link_events(given: StepEvents, first: int, end: int, scratch: _SensorScratch) -> None:
    """Make a list of each pixel's input events."""
    for k in range(end - 1, first - 1, -1):
        x = item(given.rows.x, k)
        store(given.following, k, item(scratch.first, x))
        store(scratch.first, x, np.int32(k))
        store(scratch.net, x, np.int32(item(scratch.net, x) + 2 * item(given.rows.p, k) - 1))
        store(scratch.row.touched, x, np.uint8(1))


@inline
def _raise_levels(
    corrections: Corrections, pixels: SubPixels, scratch: _SensorScratch, row: int, x: int, cells: int
) -> bool:
    """Take a pixel's levels to the end of the step, and say whether a sub-pixel has crossed a threshold."""
    net, crossed = item(scratch.net, x), 0
    for quad in range(0, cells, QUAD):
        place = row + x * cells + quad
        before, after = advance(corrections, scratch.changes, row, x * cells + quad)
        owed, last = load(pixels.owed, place, QUAD), to_float(load(pixels.last, place, QUAD))
        end = to_float(owed + net) + after
        store(pixels.owed, place, owed + net)
        store(scratch.pixel.start, quad, to_float(owed) + before)
        store(scratch.pixel.end, quad, end)
        store(scratch.pixel.last, quad, last)
        crossed |= to_bits(magnitude(end) > thresholds(last, end))
    return crossed != 0


@inline
def _run_row(
    corrections: Corrections,
    pixels: SubPixels,
    output: LevelOutput,
    given: StepEvents,
    scratch: _SensorScratch,
    outbox: Outbox,
    y: int,
    cells: int,
) -> bool:
    """Whether there was room for all of its steps."""
    rows, cues = given.rows, pixels.cues
    height, width, _ = pixels.owed.shape
    upper, lower = max(y - 1, 0), min(y + 1, height - 1)
    done = outbox.done[y]
    above, own, below = (
        _first_in_step(rows, upper, done),
        _first_in_step(rows, y, done),
        _first_in_step(rows, lower, done),
    )
    for step in range(done, outbox.spans.shape[1]):
        start_us = output.start_us + step * output.step_us
        if upper < y:
            above = note_row(cues, given.events, rows, y, upper, above, step)
        if lower > y:
            below = note_row(cues, given.events, rows, y, lower, below, step)
        first, own = own, note_row(cues, given.events, rows, y, y, own, step)
        if room(outbox) < ((own - first) * 3 + width * (2 * MAX_CORRECTION + 4)) * cells:
            return False
        outbox.done[y] = step + 1
        if not (gather(corrections, output, y, step, scratch.changes, scratch.row, cells) or own > first):
            continue
        _link_events(given, first, own, scratch)
        count = outbox.part[0]
        for index in range(list_touched(scratch.row, 1)):
            x = item(scratch.row.pixels, index)
            event = item(scratch.first, x)
            crossed = _raise_levels(corrections, pixels, scratch, y * width * cells, x, cells)
            if (crossed | (event != NONE)) & (step >= output.lead_steps):
                count = fire(
                    pixels,
                    given,
                    event,
                    scratch.pixel,
                    outbox.entries,
                    count,
                    y,
                    x,
                    start_us,
                    output.step_us,
                    cells,
                )
                store(scratch.net, x, np.int32(0))
                store(scratch.first, x, np.int32(NONE))
        close_span(outbox, y, step, count)
    return True


@kernel
def _run_rows(
    corrections: Corrections,
    pixels: SubPixels,
    output: LevelOutput,
    given: StepEvents,
    scratch: _SensorScratch,
    outbox: Outbox,
    tickets: Tickets,
) -> None:
    height, _, cells = pixels.owed.shape
    while True:
        top = take_ticket(tickets) * BAND_ROWS
        if top >= height:
            return
        for y in range(top, min(top + BAND_ROWS, height)):
            if cells == QUAD:  # with a constant, the loops over sub-pixels vanish
                finished = _run_row(corrections, pixels, output, given, scratch, outbox, y, QUAD)
            else:
                finished = _run_row(corrections, pixels, output, given, scratch, outbox, y, cells)
            if not finished:
                return


@kernel
def _enqueue_steps(spans: Spans, keys: Keys, buckets: Buckets) -> None:
    for step in range(spans.shape[1]):
        for y in range(len(spans)):
            for index in range(spans[y, step, 0], spans[y, step, 1]):
                enqueue(buckets, step, item(keys, index))


class VirtualSensor(LevelDecoder):
    """No output event is earlier than the stream's first event, or later than the step of its last."""

    def __init__(self, model: Model, corrections: Corrections, threads: int) -> None:
        super().__init__(model, corrections, threads)
        height, width, cells = corrections.sums.shape
        self._pixels = SubPixels(
            aligned_zeros((height, width, cells), np.int32),
            aligned_zeros((height, width, cells), np.int8),
            cell_addresses(model.scale, 1),
            model.scale,
            MotionCues.at_start(height, width),
        )
        self._scratch = [
            _SensorScratch(
                aligned_zeros((width, cells), np.int32),
                np.zeros(width, np.int32),
                np.full(width, NONE, np.int32),
                RowScratch.of(width),
                PixelScratch(*(aligned_zeros((cells,), kind) for kind in (*[np.float32] * 4, np.int64))),
            )
            for _ in range(threads)
        ]
        self._keys = OutboxBuffer(height)
        self._queue = BucketQueue(model.step_us, threads)
        self._first_us: int | None = None

    def decode(self, events: Events, output: GradedMessages, first_step: int) -> Events:
        level_output, rows, threads = self.prepare(events, output, first_step)
        steps = output.ticks // level_output.ticks_per_step
        inputs = StepEvents(events, rows, np.empty(len(events), np.int32))

        def work(thread: int, outbox: Outbox, tickets: Tickets) -> None:
            _run_rows(
                self.corrections, self._pixels, level_output, inputs, self._scratch[thread], outbox, tickets
            )

        self._keys.begin(steps)
        self._keys.fill(work, range(steps), threads)
        if self._first_us is None and len(events):
            self._first_us = int(events[0]["t"])
        if self._first_us is None:
            return no_events()
        spans = self._keys.spans
        _enqueue_steps(spans, self._keys.entries, self._queue.reserve(steps, int(np.diff(spans).sum())))
        return self._queue.take(steps, level_output.start_us, self._first_us)
