"""Everything that is known about the scene, and the layers that it yields for each wide frame."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch

from engram_host.images import Canvas, to_ycc
from engram_host.instances.detectors import MotionMask, ObjectDetector
from engram_host.instances.tracking import Tracker
from engram_host.memory.entries import BACKGROUND
from engram_host.memory.mosaic import Mosaic
from engram_host.memory.pathways import MemoryPathways, with_margin
from engram_host.motion import camera
from engram_host.motion.flow import advect, align, dense_flow, field_of, warp
from engram_host.observations import Array, Box
from engram_host.synthesis.fuser import BACKDROP, CARRIED, INSTANCES, RECENT, FuserInputs
from engram_host.synthesis.layers import WarpedLayer
from lava_esr.native.threads import map_on_threads

CUT_ERROR = 9.0  # the median error, in grey levels, at which no motion explains a frame
UNSEEN_AGE = np.float32(1e4)  # the age, in frames, of a pixel that no glimpse has shown


class SceneState:
    """Four layers explain each wide frame:

    - `carried`: the previous output, moved by the flow;
    - `instances`: for each instance, the memory entry that association picks;
    - `recent`: the latest glimpse of each pixel, followed from frame to frame but resampled only once;
    - `backdrop`: the background mosaic.

    After each `observe`, the caller makes the output from the layers and fills `previous` with its luma.
    """

    def __init__(self, shape: tuple[int, ...], pathways: MemoryPathways, detector: ObjectDetector) -> None:
        self.pathways = pathways
        self.detector = detector
        self.scale = pathways.config.scale
        self.view = Box(0, 0, shape[1], shape[0])
        self.frame = -1
        self.carried, self.instances, self.recent, self.backdrop = (
            WarpedLayer(shape, self.scale) for _ in range(4)
        )
        self.inputs = FuserInputs.empty(shape, self.scale)
        self.tracker = Tracker()
        self.tracker.next_identity += max((entry.identity for entry in pathways.memory), default=0)
        self.background = Mosaic(shape, self.scale)
        self.previous, self._glimpsed = (
            Canvas(self.view.scaled(self.scale).size, self.scale) for _ in range(2)
        )
        self.wide, self.luma = np.zeros((*shape[:2], 3), np.float32), np.zeros(shape[:2], np.float32)
        self.flow, self._field = (np.zeros((*shape[:2], 2), np.float32) for _ in range(2))
        self._age = np.full(shape[:2], UNSEEN_AGE)
        self._motion_mask = MotionMask()
        self._has_glimpses = False
        self._motion = np.eye(3)
        self._moving = np.zeros(shape[:2], np.uint8)

    def observe(
        self, image: Array, glimpses: Sequence[tuple[Array, Box]], event_mask: Array | None = None
    ) -> FuserInputs:
        """Take a wide RGB frame and its placed glimpses, and give the network's inputs."""
        self.frame += 1
        before, self.wide = self.luma, to_ycc(image)
        self.luma = np.ascontiguousarray(self.wide[..., 0])
        motion = self._measure_motion(before) if self.frame else None
        if motion is None:
            self._reset_at_cut()
            motion = np.eye(3)
        self.inputs.observe(self.wide, self.scale)
        _in_parallel(lambda: self._follow_instances(image, motion, event_mask), self._follow_glimpses)
        for pixels, box in glimpses:
            self._absorb(pixels, box)
        _in_parallel(self._draw_instances, self._draw_frames)
        speed = np.abs(self.flow[..., 0]) + np.abs(self.flow[..., 1])
        freshness = 8 / (self._age + 4)
        self.inputs.set_context(
            speed / (speed + 0.5), speed / (speed + 4 * self.scale), freshness, self._moving
        )
        return self.inputs

    def unexplained(self) -> Array:
        """For each wide pixel, the squared error that a glimpse could remove: what no memory explains,
        up to the local contrast."""
        contrast = cv2.blur((self.luma - cv2.blur(self.luma, (3, 3))) ** 2, (3, 3))
        return np.minimum.reduce([contrast, *(layer.mismatch() for layer in self.memory_layers)])

    @property
    def memory_layers(self) -> list[WarpedLayer]:
        return [self.instances, self.recent, self.backdrop]

    def _measure_motion(self, before: Array) -> Array | None:
        """Set the flow, and return the camera's motion, or None at a cut."""
        coarse = dense_flow(self.luma, before)
        start = camera.prefer(self.luma, self.previous, self._motion, camera.dominant_motion(coarse))
        fitted, error = camera.fit(self.luma, self.previous, start)
        motion = camera.prefer(self.luma, self.previous, np.eye(3), fitted)
        is_cut = error > CUT_ERROR and np.median(np.abs(self.luma - warp(before, coarse))) > CUT_ERROR
        self._motion = np.eye(3) if is_cut else motion
        guesses = [field_of(motion, self.luma.shape, self.scale), coarse * self.scale]
        self.flow = align(self.luma, self.previous, guesses)
        return None if is_cut else motion

    def _reset_at_cut(self) -> None:
        """At the first frame or a cut: store the mosaic, and look for this place among the stored ones."""
        memory = self.pathways.memory
        if not self.background.is_empty:
            if snapshot := self.background.snapshot():
                memory.offer(self.pathways.make_entry(BACKGROUND, *snapshot, self.frame))
            self.background.clear()
        self.tracker.instances = []
        self._motion_mask = MotionMask()
        self.previous.luma.fill(np.nan)
        if self._has_glimpses:
            self._glimpsed = Canvas(self._glimpsed.box.size, self.scale)
            self._has_glimpses = False
            self._age[:], self._field[:] = UNSEEN_AGE, 0
        for entry in reversed(memory.of(BACKGROUND)):
            if self.background.recognise(self.luma, entry.image, entry.mask):
                memory.forget(entry)
                break

    def _follow_instances(self, image: Array, motion: Array, event_mask: Array | None) -> None:
        self.background.follow(self.luma, motion)
        self._moving = self._motion_mask.update(self.luma, motion, event_mask)
        self.tracker.update(self.detector(image, self._moving), self.flow / self.scale)

    def _follow_glimpses(self) -> None:
        if self._has_glimpses:
            self._age = advect(self._age, self.flow, self.scale) + 1
            followed = advect(self._field, self.flow, self.scale) + self.flow
            self._field = align(self.luma, self._glimpsed, [followed, self._field])

    def _absorb(self, pixels: Array, box: Box) -> None:
        instances = self.tracker.visible
        self.pathways.consolidate(pixels, box, instances, self.view, self.frame)
        if self.pathways.memory.capacity:
            moving = np.zeros(self.luma.shape, np.uint8)
            for place, mask in (with_margin(instance, self.view) for instance in instances):
                moving[place.slices] |= mask
            rows, columns = ((np.arange(span.start, span.stop) // self.scale) for span in box.slices)
            self.background.absorb(pixels, box, moving[rows][:, columns])
        if self.pathways.config.short_term:
            self._glimpsed.paste(pixels, box.x, box.y)
            covered = box.blocks(self.scale).slices
            self._field[covered] = 0
            self._age[covered] = 0
            self._has_glimpses = True

    def _draw_instances(self) -> None:
        self.instances.clear()
        self.pathways.recall(self.wide, self.luma, self.flow, self.tracker, self.frame, self.instances)
        self.inputs.add(INSTANCES, self.instances, self.wide)

    def _draw_frames(self) -> None:
        mosaic = self.background
        sources = (
            (CARRIED, self.carried, self.previous, self.flow, self.pathways.config.short_term),
            (RECENT, self.recent, self._glimpsed, self._field, self._has_glimpses),
            (BACKDROP, self.backdrop, mosaic.canvas, mosaic.field(), not mosaic.is_empty),
        )
        for slot, layer, canvas, field, has_pixels in sources:
            layer.clear()
            if has_pixels:
                layer.draw(self.luma, canvas, field)
            self.inputs.add(slot, layer, self.wide)


def _in_parallel(*jobs: Callable[[], None]) -> None:
    """Run jobs that write nothing in common, on as many threads as torch may use."""
    map_on_threads(lambda job: job(), jobs, torch.get_num_threads())
