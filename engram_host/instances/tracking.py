"""Keeping the identities of instances from frame to frame."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment

from engram_host.instances.detectors import Detection
from engram_host.observations import Array, Box
from lava_esr.errors import InputError

MAX_MISSED = 12  # frames for which a hidden instance keeps its identity
MIN_SIGHTINGS = 3  # sightings after which an instance is more than noise


@dataclass(eq=False)
class Instance:
    """`box` is in wide pixels, and `velocity` in wide pixels a frame. Merged ones share a detection."""

    identity: int
    box: Box
    mask: Array
    velocity: Array = field(default_factory=lambda: np.zeros(2))
    remainder: Array = field(default_factory=lambda: np.zeros(2))
    sightings: int = 1
    missed: int = 0
    is_merged: bool = False

    def advance(self) -> None:
        self.remainder = self.remainder + self.velocity
        dx, dy = (round(value) for value in self.remainder.tolist())
        self.box, self.remainder = self.box.moved(dx, dy), self.remainder - (dx, dy)
        self.missed += 1


class Tracker:
    """Matches detections to predicted boxes by overlap. An instance that is hidden, or that has merged with
    another, coasts at its last velocity."""

    def __init__(self) -> None:
        self.instances: list[Instance] = []
        self.next_identity = 1

    @property
    def visible(self) -> list[Instance]:
        return [one for one in self.instances if one.missed == 0 or one.is_merged]

    def update(self, detections: list[Detection], flow: Array) -> None:
        """`flow` points from each wide pixel to where it was a frame ago, in wide pixels."""
        frame = Box.of(flow)
        for box, mask in detections:  # they may come from a caller's own detector
            fits = box.overlap(frame) == box and mask.shape == box.size[::-1]
            if not (fits and mask.dtype == bool and mask.any()):
                raise InputError(f"a detector gave {box}; it must lie in the frame, with a mask of its size")
        for one in self.instances:
            one.advance()
        self.instances = [
            one for one in self.instances if one.missed <= MAX_MISSED and one.box.overlap(frame).area
        ]
        overlap, inside = self._compare(detections)
        crowds = (inside.sum(0) > 1) & (overlap.max(0, initial=0) < 0.8)  # detections of several instances
        merged = inside[:, crowds].any(1)
        overlap[merged], overlap[:, crowds] = 0, 0
        for one, is_merged in zip(self.instances, merged.tolist(), strict=True):
            one.is_merged = is_merged
        pairs = zip(*linear_sum_assignment(overlap, maximize=True), strict=True)
        owners = {column: self.instances[row] for row, column in pairs if overlap[row, column] > 0.1}
        for column in np.flatnonzero(~crowds):
            self._see(owners.get(column), detections[column], flow)

    def _compare(self, detections: list[Detection]) -> tuple[Array, Array]:
        """By instance and detection: the intersection over union, and whether a settled instance lies
        inside the detection that it overlaps most."""
        shared = _shared_areas([one.box for one in self.instances], [found.box for found in detections])
        own = np.array([one.box.area for one in self.instances]).reshape(-1, 1)
        sizes = np.array([found.box.area for found in detections]).reshape(1, -1)
        overlap = shared / (own + sizes - shared)
        settled = [one.sightings >= MIN_SIGHTINGS and one.missed < MAX_MISSED for one in self.instances]
        inside = (shared > 0.7 * own) & (own > 0.15 * sizes) & np.array(settled, bool)[:, None]
        if detections:
            inside &= np.arange(len(detections)) == overlap.argmax(1)[:, None]
        return overlap, inside

    def _see(self, instance: Instance | None, found: Detection, flow: Array) -> None:
        velocity = -flow[found.box.slices][found.mask].mean(0)
        if instance is None:
            self.instances.append(Instance(self.next_identity, found.box, found.mask, velocity))
            self.next_identity += 1
            return
        instance.velocity = 0.7 * instance.velocity + 0.3 * velocity
        instance.box, instance.mask, instance.missed = found.box, found.mask, 0
        instance.sightings += 1


def _shared_areas(first: list[Box], second: list[Box]) -> Array:
    a, b = np.array(first).reshape(-1, 1, 4), np.array(second).reshape(1, -1, 4)
    sides = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    return sides.clip(0).prod(-1)
