"""The frames between two wide frames.

Both neighbours are moved to the wanted time twice: along straight paths, and to where the events put them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from engram_host.events.counts import DARK, from_log, per_wide_pixel, to_log
from engram_host.images import Canvas, downsample, to_blocks
from engram_host.motion.flow import align, dense_flow, grid, warp
from engram_host.observations import Array
from engram_host.synthesis.fuser import FuserInputs
from engram_host.synthesis.layers import UNIT, WarpedLayer

EVENT_CUES = (
    20  # how each end differs from the estimated wide frame, then the 18 of `Interpolator._integrate`
)


class Endpoint(NamedTuple):
    """A wide frame (luma, Cr, Cb), and the output made from it."""

    wide: Array
    canvas: Canvas

    @property
    def luma(self) -> Array:
        return np.ascontiguousarray(self.wide[..., 0])


def _splat(travel: Array, share: float) -> Array:
    """Carry each vector `share` of the way along itself. Where two land together, the faster is in front."""
    height, width = travel.shape[:2]
    order = np.argsort(np.abs(travel).sum(-1), axis=None)
    x, y = np.rint(grid(height, width) + share * travel).reshape(-1, 2)[order].astype(int).T
    landed = travel.copy()
    landed[y.clip(0, height - 1), x.clip(0, width - 1)] = travel.reshape(-1, 2)[order]
    return cv2.merge([cv2.medianBlur(plane, 3) for plane in cv2.split(landed)])


class Interpolator:
    """Prepares the frames between two ends. `counts` has an image for each, and `step` is the contrast."""

    def __init__(self, first: Endpoint, last: Endpoint, counts: Array | None, step: float | None) -> None:
        self._ends = (first, last)
        self._scale = first.canvas.scale
        self._step = step
        self._still = np.zeros((*first.wide.shape[:2], 2), np.float32)
        self._onward, self._backward = (
            align(a.luma, b.canvas, [self._still, dense_flow(a.luma, b.luma) * self._scale]) / self._scale
            for a, b in ((first, last), (last, first))
        )
        self._counts = None if step is None else counts

    def frames(self, rate: int) -> Iterator[tuple[FuserInputs, Array]]:
        """The network's inputs and the estimated wide frame, at 1 / rate, 2 / rate... of the interval."""
        shape, scale = self._still.shape, self._scale
        inputs, layer = FuserInputs.empty(shape, scale, EVENT_CUES), WarpedLayer(shape, scale)
        for number in range(1, rate):
            share = number / rate
            straight = self._straight_paths(share)
            before, after = (warp(end.wide, path) for end, path in zip(self._ends, straight, strict=True))
            wide = before + share * (after - before)
            from_events = list[Array | float]()
            if self._counts is not None:
                wide[..., 0], from_events = self._integrate(number, share, wide[..., 0].copy())
            inputs.observe(wide, scale)
            self._draw_ends(inputs, layer, wide, straight)
            speed, change = np.abs(straight[1] - straight[0]).sum(-1), after[..., 0] - before[..., 0]
            inputs.set_context(speed / (speed + 1), 2 * share - 1, change / UNIT, self._counts is not None)
            from_ends = [(end.luma - wide[..., 0]) / UNIT for end in self._ends]
            for channel, plane in enumerate([*from_ends, *from_events], -EVENT_CUES):
                inputs.cues[..., channel] = plane
            yield inputs, wide

    def _draw_ends(
        self, inputs: FuserInputs, layer: WarpedLayer, wide: Array, straight: tuple[Array, Array]
    ) -> None:
        """The first two layers are the ends moved along straight paths. The others are the ends aligned
        with the wide frame that events give, or unmoved if there are no events."""
        luma, scale = np.ascontiguousarray(wide[..., 0]), self._scale
        for side, (end, path) in enumerate(zip(self._ends, straight, strict=True)):
            aligned = self._still
            if self._counts is not None:
                guesses = [self._still, path * scale, dense_flow(luma, end.luma) * scale]
                aligned = align(luma, end.canvas, guesses)
            for slot, field in ((side, path * scale), (side + 2, aligned)):
                layer.clear()
                layer.draw(luma, end.canvas, field)
                inputs.add(slot, layer, wide, corrected=False)

    def _straight_paths(self, share: float) -> tuple[Array, Array]:
        """From each pixel to both ends, in wide pixels, along the path whose ends look most alike."""
        first, last = (end.luma for end in self._ends)
        travels = np.array(
            [self._still, _splat(self._onward, share), -_splat(self._backward, 1 - share)], np.float32
        )
        costs = [
            cv2.blur(np.abs(warp(first, -share * t) - warp(last, (1 - share) * t)), (3, 3)) for t in travels
        ]
        costs[0] += 2  # a fast object leaves the same background at both ends
        travel = np.take_along_axis(travels, np.argmin(costs, 0)[None, ..., None], 0)[0]
        return -share * travel, (1 - share) * travel

    def _integrate(self, number: int, share: float, guess: Array) -> tuple[Array, list[Array | float]]:
        """The wide luma by events from both ends, trusting the end with fewer, and cues for the network."""
        assert self._counts is not None and self._step is not None
        sides = (self._counts[:number], self._step), (self._counts[number:], -self._step)
        estimates, variances, quarters, nearest = [], [], [], []
        for side, (end, (counts, step)) in enumerate(zip(self._ends, sides, strict=True)):
            cells = per_wide_pixel(counts.sum(0), guess.shape, 2)
            signed, total = downsample(cells, 2).transpose(2, 0, 1)
            estimates.append(from_log(to_log(end.luma) + step * signed))
            variances.append(abs(step) * total + 0.1 * (share, 1 - share)[side])
            within = to_blocks(cells[..., 0], 2).transpose(2, 0, 1) - signed  # what a finer sensor adds
            quarters += list(np.tanh(within * (step / 2)) * ((guess + DARK) / (2 * UNIT)))
            adjacent = counts[0 if side else -1]  # the events that are closest in time
            nearest.append(np.tanh(step * per_wide_pixel(adjacent, guess.shape)[..., 0]))
        luma = (estimates[0] * variances[1] + estimates[1] * variances[0]) / (variances[0] + variances[1])
        # A change below one threshold fires nothing, so within that band the straight paths know more.
        band = 0.4 * abs(self._step) * (luma + DARK)
        luma += np.clip(guess - luma, -band, band)
        others = [(other - luma) / UNIT for other in (*estimates, guess)]
        is_finer = self._counts.shape[2] > guess.shape[1]
        sensor = [band / 8, 4 * abs(self._step), is_finer]
        return luma, [*quarters, *nearest, *map(np.tanh, variances), *others, *sensor]
