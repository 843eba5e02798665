"""A coarse input with its truth: made from one recording, or seen by two simulated sensors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import Recording, checked
from lava_esr.events.merge import first_per_voxel, merge_pixels, merged_size
from lava_esr.events.scenes import MovingScene, random_scene
from lava_esr.events.simulator import integrate_and_fire, random_sensor, simulate
from lava_esr.network import Model

Protocol = Literal["all", "binary", "native", "twice"]

DESCRIPTIONS: dict[Protocol, str] = {
    "all": "merged pixels with all events",
    "binary": "merged pixels with one event a voxel",
    "native": "a coarser sensor's own stream",
    "twice": "coarsened once for the truth and further for the input",
}
SCENE_SIZE = (128, 96)
SCENE_US = 300_000


@dataclass(frozen=True, eq=False)
class Pair:
    """One scene on one clock, at two resolutions."""

    coarse: Recording
    truth: Recording

    def checked(self, scale: int) -> "Pair":
        """The pair with both recordings checked. An odd side of the truth may round either way."""
        pair = Pair(checked(self.coarse), checked(self.truth))
        if any(abs(a * scale - b) >= scale for a, b in zip(pair.coarse.size, pair.truth.size, strict=True)):
            sizes = " and ".join(f"{each.width}x{each.height}" for each in (pair.coarse, pair.truth))
            raise InputError(
                f"sensors of {sizes} are no pair at scale {scale}; check the sizes and the model"
            )
        return pair


def _larger_pixels(recording: Recording, scale: int) -> Recording:
    size = merged_size(recording.size, scale)
    return Recording(integrate_and_fire(recording.events, recording.size, scale), size)


def make_pair(recording: Recording, scale: int, protocol: Protocol) -> Pair:
    """Make the input from a recording.

    `all` merges pixels, `binary` then keeps one event a voxel, and `native` imitates larger pixels. Under
    these the recording is the truth. Under `twice`, the truth is imitated too, with pixels 2 wide.
    """
    recording = checked(recording)
    if protocol == "twice":
        return Pair(_larger_pixels(recording, 2 * scale), _larger_pixels(recording, 2))
    if protocol == "native":
        return Pair(_larger_pixels(recording, scale), recording)
    size = merged_size(recording.size, scale)
    events = merge_pixels(recording.events, scale)
    return Pair(Recording(first_per_voxel(events) if protocol == "binary" else events, size), recording)


def own_protocol(model: Model) -> Protocol:
    """The kind of input that a model is made for."""
    return "native" if model.design.multiplies_events else "binary" if model.input_bits == 1 else "all"


def own_pair(sensors: Pair, model: Model) -> Pair:
    """The input that `model` is made for, from what a coarse and a fine sensor saw of one scene."""
    protocol = own_protocol(model)
    return sensors if protocol == "native" else make_pair(sensors.truth, model.scale, protocol)


def simulated_scene(number: int, scale: int) -> tuple[MovingScene, Pair]:
    """A test scene, as a coarse and a fine sensor of one random design see it. No training run draws it."""
    random = np.random.default_rng([2, 2, 2, number])
    scene = random_scene(SCENE_SIZE, random)
    truth, coarse = simulate(scene.frames(SCENE_US), (1, scale), random_sensor(random), number)
    return scene, Pair(coarse, truth)


def simulated_pairs(scenes: int, scale: int) -> Iterator[tuple[str, Pair]]:
    return ((f"scene {number}", simulated_scene(number, scale)[1]) for number in range(scenes))
