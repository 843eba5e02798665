"""Frames of brightness change: each pixel's ON minus OFF events in consecutive windows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import correlate1d

from lava_esr.backends import BackendName
from lava_esr.evaluation.baselines import cubic_taps
from lava_esr.events.array import Recording, between
from lava_esr.events.stream import EventStream
from lava_esr.frames import upscale_frame_stream
from lava_esr.network import Model

ChangeFrames = NDArray[np.float32]  # (windows, height, width)

MEMORY_US = 200_000  # a model is given this much input from before the windows that it is asked for


class Windows(NamedTuple):
    """`number` windows of `length_us` in a row, from `start_us` on the recording's clock."""

    start_us: int
    length_us: int
    number: int = 1

    @property
    def end_us(self) -> int:
        return self.start_us + self.number * self.length_us


def event_frames(recording: Recording, windows: Windows) -> ChangeFrames:
    """Sum a recording's events, which are sorted and on its sensor."""
    events = between(recording.events, windows.start_us, windows.end_us)
    shape = windows.number, recording.height, recording.width
    window = (events["t"] - windows.start_us) // windows.length_us
    places = np.ravel_multi_index((window, events["y"], events["x"]), shape)
    return np.bincount(places, 2.0 * events["p"] - 1, np.prod(shape)).reshape(shape).astype(np.float32)


def bicubic(frames: ChangeFrames, scale: int) -> ChangeFrames:
    """Resize the last two axes as OpenCV and torch do."""
    for axis in (frames.ndim - 2, frames.ndim - 1):
        phases = [correlate1d(frames, taps, axis, mode="nearest") for taps in cubic_taps(scale)]
        frames = np.stack(phases, axis + 1).reshape(*frames.shape[:axis], -1, *frames.shape[axis + 1 :])
    return frames


def copied(frames: ChangeFrames, scale: int) -> ChangeFrames:
    """The frames that copying each event to all of its sub-pixels gives."""
    return frames.repeat(scale, -2).repeat(scale, -1)


def model_frames(
    coarse: Recording, model: Model, windows: Windows, backend: BackendName = "cpu"
) -> ChangeFrames:
    """A model's finer frames, from the input in and around `windows`."""
    part = between(coarse.events, windows.start_us - MEMORY_US, windows.end_us + model.delay_us)
    frames = np.zeros((windows.number, *model.output_size(coarse.size)[::-1]), np.float32)
    stream = EventStream.of(Recording(part, coarse.size))
    made = upscale_frame_stream(stream, windows.length_us, windows.start_us, model, backend)
    for frame, values in zip(frames, made, strict=False):
        frame[:] = values
    return frames
