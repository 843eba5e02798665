"""Training crops for the frames between wide frames: with no events, coarse, upscaled or fine ones."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np

from engram_host.config import DEFAULT_PERIOD_US, Config
from engram_host.events.between import Endpoint, Interpolator
from engram_host.events.counts import ContrastFit, EventQueue, per_wide_pixel, to_log
from engram_host.eye import EVENT_MODELS, simulate_events
from engram_host.images import to_luma
from engram_host.observations import Array
from engram_host.synthesis.weights import VideoModel
from engram_host.training.footage import Footage
from engram_host.training.rollouts import EPISODE_SIZE, TrainingCrop, crops_of, film_episode, scenes_of
from lava_esr.events.simulator import Sensor
from lava_esr.upscaler import upscale_stream


def _events(images: list[Array], scale: int, random: np.random.Generator) -> EventQueue | None:
    kind = random.choice(["none", "coarse", "fine", *EVENT_MODELS], p=[0.25, 0.25, 0.15, 0.2, 0.15])
    if kind == "none":
        return None
    sensor = Sensor(threshold=random.uniform(0.15, 0.35), noise_hz=random.choice([0.1, 0.1, 1.0]))
    timed = [(number * DEFAULT_PERIOD_US, image) for number, image in enumerate(images)]
    pixel = scale // 2 if kind == "fine" else scale
    stream = simulate_events(timed, EPISODE_SIZE[scale], pixel, sensor, random.integers(1 << 30))
    if kind in EVENT_MODELS:
        stream = upscale_stream(stream, str(kind), threads=1)
    recording, queue = stream.collect(), EventQueue()
    queue.push(recording.events, recording.size)
    return queue


def between_crops(footage: Footage, model: VideoModel, random: np.random.Generator) -> Iterator[TrainingCrop]:
    scale = model.scale
    rate = int(random.choice([2, 3, 4, 4, 4, 6]))
    frames = film_episode(footage, scale, random, 4 * rate + 1)
    truths = [truth for truth, _ in frames]
    queue = _events(truths, scale, random)
    contrast = ContrastFit()
    first = None
    config = Config(scale, policy="keyframes", budget=random.choice([0.1, 0.3]))
    for key, scene in enumerate(scenes_of(frames[::rate], model, config, is_blind=random.random() < 0.15)):
        last = Endpoint(scene.wide, deepcopy(scene.previous))
        start = (key - 1) * rate
        if first is not None:
            counts = queue.take([(start + n) * DEFAULT_PERIOD_US for n in range(rate + 1)]) if queue else None
            if counts is not None:
                signed = per_wide_pixel(counts.sum(0), last.luma.shape)[..., 0]
                contrast.update(signed, to_log(last.luma) - to_log(first.luma))
            interval = Interpolator(first, last, counts, contrast.step)
            for number, (inputs, _) in enumerate(interval.frames(rate), start + 1):
                truth, before = to_luma(truths[number]), to_luma(truths[number - 1])
                yield from crops_of(inputs, truth, before, scale, random)
        first = last
