"""The gain over copying: how much closer to a finer sensor's frames a method comes than plain copies do.

Frames are each fine pixel's ON minus OFF events in a window of 20 ms, and one starts every 5 ms. The gain
is 10 log10 of copying's squared error over the method's.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from lava_esr.backends import BackendName
from lava_esr.evaluation.frames import (
    ChangeFrames,
    Windows,
    bicubic,
    copied,
    event_frames,
    model_frames,
)
from lava_esr.evaluation.pairs import Pair
from lava_esr.events.array import Events, Recording, in_order
from lava_esr.network import Model

WINDOW_US = 20_000
STRIDE_US = 5_000
STRIDES = WINDOW_US // STRIDE_US
LEAD_IN_US = 60_000
TAIL_US = 25_000
BORDER = 3  # input pixels
BATCH_VALUES = 1 << 24  # a longer recording is scored in batches of windows


def window_starts(truth: Recording) -> range:
    """From 60 ms into the recording until 25 ms before its end; both margins shrink under 240 ms."""
    if len(truth) == 0:
        return range(0)
    first_us = int(truth["t"][0]) // WINDOW_US * WINDOW_US
    spare_us = int(truth["t"][-1]) // WINDOW_US * WINDOW_US - first_us
    lead_in_us, tail_us = (
        margin_us * min(spare_us, 220_000) // 220_000 // STRIDE_US * STRIDE_US
        for margin_us in (LEAD_IN_US, TAIL_US)
    )
    return range(first_us + lead_in_us, first_us + spare_us - tail_us + 1, STRIDE_US)


class GainOverCopying:
    """Scores methods on one pair of recordings, in dB. Copying itself scores 0.

    A score is NaN if both copying and the method make no error.

    Args:
        pair: What a coarse and a fine sensor saw, on one clock.
        scale: How many times as wide the coarse pixels are.

    Raises:
        InputError: The sizes do not differ by `scale`, or an event lies outside its sensor.

    Example:
        >>> gain = GainOverCopying(Pair(coarse, fine), 2)
        >>> gain.of_events(lava_esr.upscale(coarse).events) - gain.of_bicubic()
    """

    def __init__(self, pair: Pair, scale: int) -> None:
        self._pair = pair.checked(scale)
        self._scale = scale
        self._output_size = pair.coarse.width * scale, pair.coarse.height * scale
        width, height = map(min, self._output_size, pair.truth.size)
        border = min(BORDER * scale, min(width, height) // 4)
        self._inside = np.s_[:, border : height - border, border : width - border]
        self._copying = self._error(lambda windows: copied(event_frames(self._pair.coarse, windows), scale))

    def _batches(self) -> Iterator[Windows]:
        """Runs of 5 ms windows. A batch in which neither sensor sent an event is left out."""
        starts = window_starts(self._pair.truth)
        most = max(STRIDES, BATCH_VALUES // math.prod(self._output_size))
        times_us = np.concatenate([self._pair.coarse["t"], self._pair.truth["t"]]) - starts.start
        # An event also counts in the windows that start up to 15 ms before its own.
        busy = np.unique(np.concatenate([times_us, times_us - WINDOW_US + STRIDE_US]) // (most * STRIDE_US))
        for number in busy[busy >= 0].tolist():
            if batch := starts[number * most : (number + 1) * most]:
                yield Windows(batch.start, STRIDE_US, len(batch) + STRIDES - 1)

    def _error(self, frames: Callable[[Windows], ChangeFrames]) -> float:
        total = 0.0
        for windows in self._batches():
            error = frames(windows)[self._inside] - event_frames(self._pair.truth, windows)[self._inside]
            sums = np.lib.stride_tricks.sliding_window_view(error, STRIDES, axis=0).sum(-1)
            total += np.square(sums).sum(dtype=np.float64)
        return total

    def of_frames(self, frames: Callable[[Windows], ChangeFrames]) -> float:
        """The gain of a function that gives (windows, height, width) frames on the finer grid."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(10 * np.log10(np.divide(self._copying, self._error(frames))))

    def of_events(self, events: Events) -> float:
        """The gain of a stream on the finer grid."""
        output = Recording(in_order(events, self._output_size), self._output_size)
        return self.of_frames(partial(event_frames, output))

    def of_bicubic(self) -> float:
        """The gain of the input's frames, resized."""
        return self.of_frames(lambda windows: bicubic(event_frames(self._pair.coarse, windows), self._scale))

    def of_model_frames(self, model: Model, backend: BackendName = "cpu") -> float:
        """The gain of a model's frames, which may hold fractions of events."""
        return self.of_frames(lambda windows: model_frames(self._pair.coarse, model, windows, backend))
