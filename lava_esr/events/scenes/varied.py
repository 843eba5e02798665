"""Scenes that vary as widely as a camera's view does, and what two sensors of one design record of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import PIL.Image
from numpy.random import Generator
from PIL import ImageDraw

from lava_esr.events.array import Recording, Size, concatenate, sort_by_time
from lava_esr.events.scenes.details import detailed_picture
from lava_esr.events.scenes.motion import MovingPicture, MovingScene
from lava_esr.events.scenes.pictures import random_polygon, to_image
from lava_esr.events.simulator import Image, Simulator, log_uniform, random_sensor, simulate

SPEEDS = (40, 800)  # pixels a second
EDGE_SPEEDS = (30, 400)
LIT_SHARE = 0.07  # of scenes, which have blinking lights


def _moving(random: Generator, picture: Image, size: Size, speed: float, zoom: float) -> MovingPicture:
    heading = random.uniform(0, 2 * np.pi)
    if random.random() < 0.15:  # along the rows or the columns, as on a conveyor
        heading = random.integers(4) * np.pi / 2
    unsteady = random.choice([0, 0.3, 1.0], p=[0.4, 0.35, 0.25])
    sway_hz = random.uniform(1, 4)
    return MovingPicture(
        picture,
        start=tuple(random.uniform(0, size)),
        velocity=(speed * np.cos(heading), speed * np.sin(heading)),
        sway=tuple(random.normal(0, 0.7 * unsteady * speed / (2 * np.pi * sway_hz), 2)),
        sway_hz=sway_hz,
        angle=random.uniform(0, 2 * np.pi) if random.random() < 0.7 else random.integers(4) * np.pi / 2,
        turns_hz=random.normal(0, unsteady * speed / (30 * max(size))),
        zoom=zoom * log_uniform(random, 0.75, 1.35),
    )


def _object(
    random: Generator, photos: Sequence[Image], size: Size, speed: float, zoom: float
) -> MovingPicture:
    """A cut-out of 3 to 60 pixels that crosses the view, and hides what is behind it."""
    side = int(log_uniform(random, 4, 64))
    mask = PIL.Image.new("L", (4 * side, 4 * side))
    ImageDraw.Draw(mask).polygon(random_polygon(random, (2 * side, 2 * side), 1.5 * side), 255)
    picture = np.full((side, side), log_uniform(random, 0.03, 1), np.float32)
    if side > 16 and random.random() < 0.7:
        picture = detailed_picture(random, photos)[:side, :side].copy()
    layer = _moving(random, picture, size, speed, zoom)
    start = np.subtract(layer.start, np.multiply(layer.velocity, 0.15))  # in view after 150 ms
    return replace(layer, opacity=to_image(mask.reduce(4), 0.4), start=tuple(start))


@dataclass(frozen=True, eq=False)
class BlinkingLight:
    """A lamp that adds `glow` to the scene for the share `duty` of each period."""

    glow: Image
    hz: float
    duty: float = 0.5
    phase: float = 0.0

    def is_on(self, t_us: int) -> bool:
        return (t_us * 1e-6 * self.hz + self.phase) % 1 < self.duty


def _light(random: Generator, size: Size, zoom: float) -> BlinkingLight:
    x, y = random.uniform(0, size)
    radius = zoom * log_uniform(random, 0.7, 5)
    rows, columns = np.ogrid[: size[1], : size[0]]
    disc = np.clip((radius - np.hypot(columns - x, rows - y)) / random.uniform(0.5, 2) + 0.5, 0, 1)
    glow = (disc * log_uniform(random, 0.1, 1)).astype(np.float32)
    return BlinkingLight(
        glow, log_uniform(random, 4, 900), random.choice([0.5, random.uniform(0.2, 0.8)]), random.random()
    )


def varied_frames(
    size: Size, duration_us: int, random: Generator, photos: Sequence[Image] = (), zoom: float = 1.0
) -> Iterator[tuple[int, Image]]:
    """A random scene as `simulate` takes it: a background, perhaps with objects and blinking lights.

    Args:
        size: The frames' (width, height).
        duration_us: The last frame is at this time, or just after.
        random: Decides everything about the scene.
        photos: Some backgrounds and objects are cut from these.
        zoom: Makes everything that much larger and faster.
    """
    speed = zoom * log_uniform(random, *SPEEDS)
    lit = random.random() < LIT_SHARE
    lights = [_light(random, size, zoom) for _ in range(lit * random.integers(3, 16))]
    objects = int(random.choice([0, 1, 2, 6], p=[0.68, 0.12, 0.1, 0.1]))
    still = (lights or objects) and random.random() < 0.4
    layers = [_moving(random, detailed_picture(random, photos), size, 0 if still else speed, zoom)]
    for _ in range(objects):
        layers.append(_object(random, photos, size, speed * log_uniform(random, 0.4, 1.6), zoom))
    scene = MovingScene(size, tuple(layers))
    top_speed = max(1, *(layer.top_speed(size) for layer in layers))
    interval_us = np.clip(0.4e6 * zoom / top_speed, 300, 2500)
    interval_us = int(min([interval_us, *(0.25e6 / light.hz for light in lights)]))
    for t_us in range(0, duration_us + interval_us, interval_us):
        yield t_us, scene.brightness(t_us) + sum(light.glow for light in lights if light.is_on(t_us))


def edge_frames(
    size: Size, duration_us: int, random: Generator, zoom: float = 1.0
) -> Iterator[tuple[int, Image]]:
    """Like `varied_frames`, but of nothing except sharp, straight edges that are far apart."""
    speed = zoom * log_uniform(random, *EDGE_SPEEDS)
    heading = random.integers(4) * np.pi / 2 if random.random() < 0.3 else random.uniform(0, 2 * np.pi)
    rows, columns = np.indices(size[::-1])
    across = columns * np.cos(heading) + rows * np.sin(heading)
    edges = np.cumsum(zoom * random.uniform(10, 40, 64))
    greys = np.exp(
        np.cumsum(random.uniform(0.4, 1.6) * random.uniform(0.7, 1.3) * (-1.0) ** np.arange(len(edges) + 1))
    )
    ramps = np.add.outer(edges, np.array([-0.5, 0.5]) * random.uniform(1, 1.6)).ravel()
    profile = (greys / greys.max()).repeat(2)[1:-1] * random.uniform(0.5, 1)
    interval_us = int(min(0.3e6 / speed, 2500))
    for t_us in range(0, duration_us + interval_us, interval_us):
        yield t_us, np.interp(across - across.min() + speed * t_us * 1e-6, ramps, profile).astype(np.float32)


def varied_recordings(
    size: Size,
    scale: int,
    duration_us: int,
    random: Generator,
    photos: Sequence[Image] = (),
    edges: bool = False,
) -> list[Recording]:
    """A coarse sensor of `size` and one `scale` times as fine record the same random scene, in that order.

    With `edges`, the scene is from `edge_frames`. The other arguments are those of `varied_frames`.
    """
    sensor = replace(
        random_sensor(random),
        threshold=log_uniform(random, 0.14, 0.52),
        refractory_us=int(log_uniform(random, 20, 2000)),
        bandwidth_hz=log_uniform(random, 60, 2000),
    )
    fine_size = size[0] * scale, size[1] * scale
    zoom = (scale / 2) ** 0.5
    if edges:
        frames = edge_frames(fine_size, duration_us, random, zoom)
    else:
        frames = varied_frames(fine_size, duration_us, random, photos, zoom)
    # The noise is drawn once: on so small a sensor, drawing it for every frame would double the time.
    quiet = replace(sensor, noise_hz=0, hot_share=0)
    recordings = []
    for signal in simulate(frames, (scale, 1), quiet, int(random.integers(1 << 32))):
        noise = Simulator(signal.size, sensor, int(random.integers(1 << 32))).noise(0, duration_us)
        recordings.append(Recording(sort_by_time(concatenate([signal.events, noise])), signal.size))
    return recordings
