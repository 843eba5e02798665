"""Where to look next. Every policy spends the same budget of high-resolution pixels."""

import cv2
import numpy as np

from engram_host.config import Config
from engram_host.instances.tracking import MIN_SIGHTINGS
from engram_host.memory.pathways import MARGIN
from engram_host.observations import Array, Box
from engram_host.scene import SceneState

TILES_PER_FRAME = 4


class GlimpsePlanner:
    """Each frame adds `budget` of its pixels to an allowance, which requests draw on.

    - keyframes: the whole frame, once in 1 / budget frames, starting with the first.
    - scan: each instance once in 1 / budget frames, in turn; what is left scans the background.
    - surprise: the tiles that memory explains worst, which count double where events fire.
    """

    def __init__(self, config: Config, view: Box) -> None:
        self.config, self.view = config, view
        self._per_frame = config.budget * view.area
        self._allowance = 0.0
        if config.policy == "keyframes":
            self._allowance = view.area - self._per_frame
        self._last_visit: dict[int, int] = {}
        self._turn = 0
        side = max(round(np.sqrt(self._per_frame / TILES_PER_FRAME)), 8)
        self._tile = Box(0, 0, side, side).overlap(view)

    def request(self, scene: SceneState | None, event_mask: Array | None = None) -> list[Box]:
        """Boxes for the frame after the scene's, in output pixels. `event_mask` marks where events fire.

        Key frames need no scene.
        """
        self._allowance += self._per_frame
        if self.config.policy == "keyframes" or scene is None:
            boxes = [self.view] if self._spend(self.view) else []
        else:
            boxes = self._scan(scene) if self.config.policy == "scan" else self._surprise(scene, event_mask)
        return [box.scaled(self.config.scale) for box in boxes]

    def _spend(self, box: Box) -> bool:
        affordable = self._allowance >= box.area - 1e-6
        self._allowance -= box.area * affordable
        return affordable

    def _scan(self, scene: SceneState) -> list[Box]:
        period = round(1 / self.config.budget)
        boxes: list[Box] = []
        self._last_visit = {
            who: frame for who, frame in self._last_visit.items() if frame + period > scene.frame
        }
        for instance in scene.tracker.instances:
            if instance.missed or instance.sightings < MIN_SIGHTINGS or instance.identity in self._last_visit:
                continue
            dx, dy = (round(value) for value in instance.velocity.tolist())
            box = instance.box.moved(dx, dy).grown(MARGIN + 1).overlap(self.view)
            if not self._spend(box):
                return boxes  # let the allowance grow until it covers this box
            self._last_visit[instance.identity] = scene.frame
            boxes += [box] if box.area else []
        columns, rows = -(-self.view.width // self._tile.width), -(-self.view.height // self._tile.height)
        while True:
            row, column = divmod(self._turn % (rows * columns), columns)
            box = self._tile.moved(column * self._tile.width, row * self._tile.height).overlap(self.view)
            if not self._spend(box):
                return boxes
            boxes.append(box)
            self._turn += 1

    def _surprise(self, scene: SceneState, event_mask: Array | None) -> list[Box]:
        unexplained = scene.unexplained()
        tile = self._tile
        boxes = []
        if event_mask is not None:
            unexplained[event_mask] *= 2
        while self._spend(tile):
            sums = cv2.blur(unexplained, tile.size, anchor=(0, 0))
            inside = sums[: self.view.height - tile.height + 1, : self.view.width - tile.width + 1]
            x, y = cv2.minMaxLoc(inside)[3]
            boxes.append(tile.moved(x, y))
            unexplained[boxes[-1].slices] = -1
        return boxes
