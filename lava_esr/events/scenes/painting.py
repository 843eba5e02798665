"""Painting a turned and zoomed picture into a frame, with bilinear sampling."""

from typing import NamedTuple

import numpy as np

from lava_esr.events.simulator import Image
from lava_esr.native.simd import inline, kernel


class PicturePose(NamedTuple):
    """Where a picture's centre lies in the frame, its angle, and the frame's pixels for each of its own."""

    x: float
    y: float
    angle: float
    zoom: float


@inline
def _locate(picture: Image, right: float, down: float, cos: float, sin: float) -> tuple[float, float]:
    """The picture's column and row at a point of the frame that lies `right` and `down` of its centre."""
    height, width = picture.shape
    return cos * right + sin * down + (width - 1) / 2, cos * down - sin * right + (height - 1) / 2


@inline
def _mirror(position: float, side: int) -> float:
    """It has no branch and no remainder, so that a row of positions becomes vector code."""
    shifted, period = position + side - 1, 2 * side - 2
    mirrored = min(abs(shifted - np.floor(shifted * (1 / period)) * period - side + 1), side - 1.001)
    return position if (position >= 0) & (position < side - 1) else mirrored


@inline
def _sample(picture: Image, left: int, top: int, across: float, down: float) -> float:
    """Unsigned indices spare the check for a negative one."""
    x, y, one = np.uint64(left), np.uint64(top), np.uint64(1)
    upper = picture[y, x] + across * (picture[y, x + one] - picture[y, x])
    lower = picture[y + one, x] + across * (picture[y + one, x + one] - picture[y + one, x])
    return upper + down * (lower - upper)


@kernel
def paint_background(frame: Image, picture: Image, pose: PicturePose) -> None:
    """Cover the frame with the picture, mirrored without end."""
    cos, sin = np.cos(pose.angle) / pose.zoom, np.sin(pose.angle) / pose.zoom
    height, width = frame.shape
    left, top = np.empty(width, np.int32), np.empty(width, np.int32)
    across, down = np.empty(width), np.empty(width)
    for y in range(height):
        for x in range(width):
            u, v = _locate(picture, x - pose.x, y - pose.y, cos, sin)
            u, v = _mirror(u, picture.shape[1]), _mirror(v, picture.shape[0])
            left[x], top[x] = np.int32(u), np.int32(v)
            across[x], down[x] = u - np.floor(u), v - np.floor(v)
        for x in range(width):
            frame[y, x] = _sample(picture, left[x], top[x], across[x], down[x])


@kernel
def paint_object(frame: Image, picture: Image, opacity: Image, pose: PicturePose) -> None:
    cos, sin = np.cos(pose.angle) / pose.zoom, np.sin(pose.angle) / pose.zoom
    height, width = picture.shape
    reach = np.hypot(height, width) * pose.zoom / 2 + 1
    for y in range(int(max(0, pose.y - reach)), int(min(frame.shape[0], pose.y + reach))):
        for x in range(int(max(0, pose.x - reach)), int(min(frame.shape[1], pose.x + reach))):
            u, v = _locate(picture, x - pose.x, y - pose.y, cos, sin)
            if 0 <= u < width - 1 and 0 <= v < height - 1:
                place = int(u), int(v), u - int(u), v - int(v)
                frame[y, x] += _sample(opacity, *place) * (_sample(picture, *place) - frame[y, x])


@kernel
def clip_to_unit(frame: Image) -> Image:
    """In place. NumPy 1's `clip` takes several times as long."""
    values = frame.reshape(-1)
    for index in range(len(values)):
        values[index] = min(max(values[index], np.float32(0)), np.float32(1))
    return frame
