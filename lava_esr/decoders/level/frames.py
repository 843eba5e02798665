"""Frames straight from the levels, with the fractions of events that a stream has to round away."""

import numpy as np
from numpy.typing import NDArray

from lava_esr.decoders.level.corrections import QUAD, Corrections, LevelDecoder, LevelOutput, advance, gather
from lava_esr.decoders.rows import EventsByRow
from lava_esr.events.array import Events
from lava_esr.native.memory import aligned_zeros
from lava_esr.native.simd import inline, item, kernel, store, take_ticket
from lava_esr.native.threads import Tickets, share_work
from lava_esr.network.layers import Integers
from lava_esr.network.messages import GradedMessages
from lava_esr.network.model import FrameGrid, FramePiece, Model
from lava_esr.network.outbox import RowScratch, list_touched

# An input event moves its pixel's level by this share at its own time, and by the rest evenly over its step.
# It shows how the level runs within a step, but is itself only a rounded reading.
INSTANT_SHARE = 0.5

Frames = NDArray[np.float32]


@inline
def _add(frames: Frames, window: int, y: int, x: int, scale: int, values: Frames, share: float) -> None:
    for row in range(scale):
        for column in range(scale):
            frames[window, y * scale + row, x * scale + column] += values[row * scale + column] * share


@kernel
def _add_rows(
    corrections: Corrections,
    output: LevelOutput,
    events: Events,
    rows: EventsByRow,
    grid: FrameGrid,
    frames: Frames,
    changes: Integers,
    scratch: RowScratch,
    tickets: Tickets,
) -> None:
    """`grid` starts with the first of `frames`. What lies before that is dropped."""
    height, width, cells = corrections.sums.shape
    scale = frames.shape[1] // height
    ones, slopes = np.ones(cells, np.float32), np.empty(cells, np.float32)
    net = np.zeros(width, np.float32)
    while True:
        y = take_ticket(tickets)
        if y >= height:
            return
        k = rows.start[y]
        for step in range(output.spans.shape[1] // output.ticks_per_step):
            busy = gather(corrections, output, y, step, changes, scratch, cells)
            while k < rows.start[y + 1] and rows.step[k] == step:
                x, sign = rows.x[k], 2 * rows.p[k] - 1
                since_us = events[rows.origin[k]]["t"] - grid.start_us
                if since_us >= 0:
                    _add(frames, since_us // grid.window_us, y, x, scale, ones, sign * INSTANT_SHARE)
                net[x] += sign * (1 - INSTANT_SHARE)
                scratch.touched[x] = busy = True
                k += 1
            start_us = output.start_us + step * output.step_us - grid.start_us
            end_us = start_us + output.step_us
            windows = range(max(start_us, 0) // grid.window_us, -(-end_us // grid.window_us))
            for index in range(list_touched(scratch, 1) if busy else 0):
                x = item(scratch.pixels, index)
                for quad in range(0, cells, QUAD):
                    before, after = advance(corrections, changes, y * width * cells, x * cells + quad)
                    store(slopes, quad, after - before + net[x])
                net[x] = 0
                if step >= output.lead_steps:
                    for window in windows:
                        edge_us = window * grid.window_us
                        overlap_us = min(end_us, edge_us + grid.window_us) - max(start_us, edge_us)
                        _add(frames, window, y, x, scale, slopes, overlap_us / output.step_us)


class LevelFrames(LevelDecoder):
    """Like a decoder, but `decode` gives a `FramePiece`."""

    def __init__(self, model: Model, corrections: Corrections, threads: int, grid: FrameGrid) -> None:
        super().__init__(model, corrections, threads)
        height, width, cells = corrections.sums.shape
        self._grid = grid
        self._shape = height * model.scale, width * model.scale
        self._changes = [aligned_zeros((width, cells), np.int32) for _ in range(threads)]
        self._scratch = [RowScratch.of(width) for _ in range(threads)]

    def decode(self, events: Events, output: GradedMessages, first_step: int) -> FramePiece:
        given, rows, threads = self.prepare(events, output, first_step)
        end_us = given.start_us + output.ticks // given.ticks_per_step * given.step_us
        piece, grid = self._grid.blank(given.start_us, end_us, self._shape)

        def work(thread: int, tickets: Tickets) -> None:
            changes, scratch = self._changes[thread], self._scratch[thread]
            _add_rows(self.corrections, given, events, rows, grid, piece.frames, changes, scratch, tickets)

        share_work(work, threads)
        return piece
