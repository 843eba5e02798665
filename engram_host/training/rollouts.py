"""Training crops, gathered by running the stage itself over episodes.

The network so learns from its own carried output and from the real faults of tracking and alignment. An
episode and the places of its crops depend on the seed alone, so the single-image baseline sees the same ones.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from engram_host.config import Config
from engram_host.eye import look, wide_view
from engram_host.gaze import GlimpsePlanner
from engram_host.images import downsample, from_blocks, to_blocks, to_luma, to_ycc
from engram_host.instances.detectors import detect_motion
from engram_host.memory.pathways import MemoryPathways
from engram_host.observations import Array, Size
from engram_host.scene import SceneState
from engram_host.synthesis.cpu_fuser import for_inference
from engram_host.synthesis.fuser import FuserInputs, synthesise
from engram_host.synthesis.layers import UNIT
from engram_host.synthesis.weights import VideoModel
from engram_host.training.footage import Footage

FRAMES = 24
CROPS_PER_FRAME = 2
EPISODE_SIZE: dict[int, Size] = {4: (288, 224), 8: (384, 256)}
CROP_SIDE = {4: 32, 8: 24}
Episode = list[tuple[Array, Array]]  # true and wide frames


class TrainingCrop(NamedTuple):
    slopes: Tensor
    details: Tensor
    cues: Tensor
    target: Tensor


def crops_of(
    inputs: FuserInputs, truth: Array, before: Array, scale: int, random: np.random.Generator
) -> Iterator[TrainingCrop]:
    """Crops of one frame, drawn towards where the true luma has changed since `before`."""
    side, target = CROP_SIDE[scale], (to_blocks(truth, scale) - inputs.base) / UNIT
    change = cv2.blur(downsample(np.abs(truth - before), scale).clip(0, 20), (side, side), anchor=(0, 0))
    odds = (change[: 1 - side, : 1 - side].astype(np.float64) + 0.3) ** 2
    for place in random.choice(odds.size, CROPS_PER_FRAME, p=odds.ravel() / odds.sum()):
        y, x = divmod(int(place), odds.shape[1])
        parts = inputs.slopes, inputs.details, inputs.cues, target
        yield TrainingCrop(
            *(torch.from_numpy(part[..., y : y + side, x : x + side, :]).half() for part in parts)
        )


def film_episode(footage: Footage, scale: int, random: np.random.Generator, frames: int = FRAMES) -> Episode:
    """An episode, now and then with a cut."""
    images = footage.episode(EPISODE_SIZE[scale], frames, random)
    if random.random() < 0.08:
        images[frames // 2 :] = footage.episode(EPISODE_SIZE[scale], frames - frames // 2, random)
    noise = random.choice([0.3, 1, 1, 1, 1, 1, 2, 3])
    return [(image, wide_view(image, scale, noise, random)) for image in images]


def scenes_of(
    frames: Episode, model: VideoModel, config: Config, *, is_blind: bool = False
) -> Iterator[SceneState]:
    """The scene after each frame: the stage without the checks and colour that training does not need."""
    scene = SceneState(frames[0][1].shape, MemoryPathways(config, model["association"]), detect_motion)
    gaze = GlimpsePlanner(config, scene.view)
    network = for_inference(model["synthesis"])
    for truth, wide in frames:
        boxes = [] if is_blind else gaze.request(scene)
        glimpses = [(glimpse.image, box) for glimpse, box in zip(look(truth, boxes), boxes, strict=True)]
        blocks, _ = synthesise(network, scene.observe(wide, glimpses), scene.luma)
        output = from_blocks(blocks, model.scale)
        for image, box in glimpses:
            output[box.slices] = to_luma(image)
        scene.previous.fill(output)
        yield scene


def synthesis_crops(
    footage: Footage, model: VideoModel, random: np.random.Generator
) -> Iterator[TrainingCrop]:
    scale = model.scale
    settings = random.spawn(1)[0]
    before = None
    policy = settings.choice(["keyframes", "scan", "surprise"], p=[0.55, 0.35, 0.1])
    budget = settings.choice([0.05, 0.05, 0.08, 0.12])
    config = Config(scale, policy=policy, budget=budget, short_term=settings.random() > 0.04)
    frames = film_episode(footage, scale, random)
    scenes = scenes_of(frames, model, config, is_blind=settings.random() < 0.08)
    for (truth, _), scene in zip(frames, scenes, strict=True):
        luma = to_luma(truth)
        yield from crops_of(scene.inputs, luma, luma if before is None else before, scale, random)
        before = luma


def single_crops(footage: Footage, model: VideoModel, random: np.random.Generator) -> Iterator[TrainingCrop]:
    """The crops of `synthesis_crops`, with every layer empty."""
    scale, before = model.scale, None
    width, height = EPISODE_SIZE[scale]
    inputs = FuserInputs.empty((height // scale, width // scale), scale)
    for truth, wide in film_episode(footage, scale, random):
        inputs.observe(to_ycc(wide), scale)
        luma = to_luma(truth)
        yield from crops_of(inputs, luma, luma if before is None else before, scale, random)
        before = luma
