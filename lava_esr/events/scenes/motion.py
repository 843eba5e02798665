"""A scene is layers of pictures that move. It can be seen at any time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import Size, check_size
from lava_esr.events.scenes.painting import PicturePose, clip_to_unit, paint_background, paint_object
from lava_esr.events.simulator import Image

MAX_POSITION = 1e12  # in the pixels of the sensor and of a picture


@dataclass(frozen=True, eq=False)
class MovingPicture:
    """A picture on a path. With an `opacity` it is an object; without, a background mirrored without end.

    Its centre is at `start + velocity * t + sway * sin(2 pi sway_hz t)`, in (x, y) sensor pixels.
    """

    picture: Image
    opacity: Image | None = None
    start: tuple[float, float] = (0, 0)
    velocity: tuple[float, float] = (0, 0)
    sway: tuple[float, float] = (0, 0)
    sway_hz: float = 1.0
    angle: float = 0.0
    turns_hz: float = 0.0
    zoom: float = 1.0  # sensor pixels for each of the picture's

    def __post_init__(self) -> None:
        for array in (self.picture, self.picture if self.opacity is None else self.opacity):
            if array.shape != self.picture.shape or array.ndim != 2 or min(array.shape) < 2:
                raise InputError("a picture must be grey, at least 2x2, and of the same shape as its opacity")

    def pose(self, t_s: float) -> PicturePose:
        swing = np.sin(2 * np.pi * self.sway_hz * t_s)
        x, y = (a + b * t_s + c * swing for a, b, c in zip(self.start, self.velocity, self.sway, strict=True))
        pose = PicturePose(*map(float, (x, y, self.angle + 2 * np.pi * self.turns_hz * t_s, self.zoom)))
        if not (all(abs(value) < MAX_POSITION for value in pose) and pose.zoom > 1 / MAX_POSITION):
            raise InputError(f"a picture cannot be painted at {pose}; give a finite path and a zoom above 0")
        return pose

    def top_speed(self, size: Size) -> float:
        """No part of it that a sensor of this size sees moves more pixels a second."""
        radius = np.hypot(*size) if self.opacity is None else math.hypot(*self.picture.shape) * self.zoom / 2
        turning = np.hypot(*self.sway) * self.sway_hz + radius * abs(self.turns_hz)
        return float(np.hypot(*self.velocity) + 2 * np.pi * turning)


@dataclass(frozen=True, eq=False)
class MovingScene:
    """What a sensor of `size` (width, height) sees: `layers` of pictures, from back to front."""

    size: Size
    layers: tuple[MovingPicture, ...]

    def brightness(self, t_us: int) -> Image:
        """The frame at a time in µs, as a (height, width) array from 0 to 1."""
        frame = np.zeros(check_size(self.size)[::-1], np.float32)
        t_s = t_us * 1e-6
        for layer in self.layers:
            if layer.opacity is None:
                paint_background(frame, layer.picture, layer.pose(t_s))
            else:
                paint_object(frame, layer.picture, layer.opacity, layer.pose(t_s))
        return clip_to_unit(frame)

    def frames(self, duration_us: int) -> Iterator[tuple[int, Image]]:
        """Pairs of a time in µs, from 0 to `duration_us`, and the frame then, as `simulate` takes them.

        They are so close in time that nothing moves more than a third of a pixel between two.
        """
        speed = max(layer.top_speed(self.size) for layer in self.layers)
        interval_us = int(np.clip(1e6 / 3 / max(1, speed), 20, 4000))
        for t_us in chain(range(0, duration_us, interval_us), [duration_us]):
            yield t_us, self.brightness(t_us)
