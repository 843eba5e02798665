"""The background instance: a mosaic of glimpses without what moves, which follows the camera."""

import cv2
import numpy as np

from engram_host.images import Canvas, downsample, to_luma
from engram_host.motion import camera
from engram_host.motion.flow import field_of
from engram_host.observations import Array, Box, size_of

MAX_MATCH_ERROR = 5.0  # the median error, in grey levels, below which a stored mosaic is this scene
STILL, MOVING = 1, 2  # what a pixel that is laid on the mosaic shows; 0 is nothing


def _structure(luma: Array) -> Array:
    """Fine structure with its contrast capped, so that no one object decides a match."""
    return np.tanh((luma - cv2.blur(luma, (5, 5))) / 4)


class Mosaic:
    """The mosaic reaches a quarter of a frame past each edge, and is re-centred when the view leaves it."""

    def __init__(self, shape: tuple[int, ...], scale: int) -> None:
        self.shape, self.scale = shape[:2], scale
        self._margin = max(min(self.shape) // 4, 1)
        self._home = camera.shift(self._margin, self._margin)
        self._size = (shape[1] + 2 * self._margin) * scale, (shape[0] + 2 * self._margin) * scale
        self.clear()

    def clear(self) -> None:
        self.canvas = Canvas(self._size, self.scale)
        self.view = self._home
        self.is_empty = True

    def field(self) -> Array:
        return field_of(self.view, self.shape, self.scale)

    def follow(self, wide: Array, motion: Array) -> None:
        """Move the view by the camera's `motion`, and correct its drift against the mosaic."""
        if self.is_empty:
            return
        self.view = self.view @ motion
        fitted = camera.fit(wide, self.canvas, self.view)[0]
        self.view = camera.prefer(wide, self.canvas, self.view, fitted)
        if not camera.distance(self.view, self._home, self.shape) <= self._margin:
            self._adopt(self.canvas.image(), self.canvas.known(self.canvas.box), self.view)

    def absorb(self, image: Array, box: Box, moving: Array) -> None:
        """Add a glimpse. Where it shows something `moving`, it fills only what was unknown."""
        placed = camera.in_output_pixels(self.view, self.scale) @ camera.shift(box.x, box.y)
        self._project(image, placed, np.where(moving, np.uint8(MOVING), np.uint8(STILL)))

    def snapshot(self) -> tuple[Array, Array] | None:
        """The known part of the mosaic, and which of its blocks are wholly known."""
        known = downsample(self.canvas.known(self.canvas.box), self.scale) > 0.999
        box = Box(*cv2.boundingRect(known.view(np.uint8)))
        if not box.area:
            return None
        return self.canvas.image()[box.scaled(self.scale).slices].copy(), known[box.slices]

    def recognise(self, wide: Array, image: Array, known: Array) -> bool:
        """Take up a stored `snapshot` if the wide luma shows the same place."""
        stored = downsample(to_luma(image), self.scale)
        height, width = self.shape
        stored[~known] = stored[known].mean()
        stored = np.pad(stored, ((height // 2,), (width // 2,)), constant_values=stored.mean())
        if stored.shape[0] < height or stored.shape[1] < width:
            return False
        x, y = cv2.minMaxLoc(cv2.matchTemplate(_structure(stored), _structure(wide), cv2.TM_CCORR))[3]
        known = known.repeat(self.scale, 0).repeat(self.scale, 1)
        guess = camera.shift(x - width // 2, y - height // 2)
        canvas = Canvas.of(image, self.scale, known)
        view, error = camera.fit(wide, canvas, guess, steps=8)
        if error < MAX_MATCH_ERROR:
            self._adopt(image, known, camera.prefer(wide, canvas, guess, view))
        return error < MAX_MATCH_ERROR

    def _adopt(self, image: Array, known: Array, view: Array) -> None:
        self.clear()
        placed = camera.in_output_pixels(self._home @ camera.inverse(view), self.scale)
        self._project(image, placed, known.astype(np.uint8))

    def _project(self, image: Array, placed: Array, shows: Array) -> None:
        """Lay `image` on the mosaic through the homography `placed`. `shows` is 0, STILL or MOVING."""
        box = Box(*cv2.boundingRect(camera.corners_of(image, placed))).overlap(self.canvas.box)
        if not box.area:
            return
        matrix: Array = camera.shift(-box.x, -box.y) @ placed
        if box.size != size_of(image) or not np.allclose(matrix, np.eye(3), atol=1e-6):
            image = cv2.warpPerspective(
                image, matrix, box.size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
            )
            shows = cv2.warpPerspective(shows, matrix, box.size, flags=cv2.INTER_NEAREST)
        fills_gap = (shows == MOVING) & ~self.canvas.known(box)
        self.canvas.paste(image, box.x, box.y, (shows == STILL) | fills_gap)
        self.is_empty = False
