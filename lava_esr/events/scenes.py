"""Scenes for the simulator: layers of pictures that move, seen at any time and any size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFilter, ImageFont, ImageOps

from lava_esr.errors import InputError
from lava_esr.events.array import Size
from lava_esr.events.painting import Pose, clip_to_unit, paint_background, paint_object
from lava_esr.events.simulator import Image
from lava_esr.files import PathLike

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


@dataclass(frozen=True, eq=False)
class Layer:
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

    def pose(self, t_s: float) -> Pose:
        swing = np.sin(2 * np.pi * self.sway_hz * t_s)
        x, y = (a + b * t_s + c * swing for a, b, c in zip(self.start, self.velocity, self.sway, strict=True))
        return Pose(*map(float, (x, y, self.angle + 2 * np.pi * self.turns_hz * t_s, self.zoom)))

    def top_speed(self, size: Size) -> float:
        """No part of it that a sensor of this size sees moves more pixels a second."""
        radius = np.hypot(*size) if self.opacity is None else math.hypot(*self.picture.shape) * self.zoom / 2
        turning = np.hypot(*self.sway) * self.sway_hz + radius * abs(self.turns_hz)
        return float(np.hypot(*self.velocity) + 2 * np.pi * turning)


@dataclass(frozen=True, eq=False)
class Scene:
    size: Size
    layers: tuple[Layer, ...]  # from back to front

    def brightness(self, t_us: int) -> Image:
        frame, t_s = np.zeros(self.size[::-1], np.float32), t_us * 1e-6
        for layer in self.layers:
            if layer.opacity is None:
                paint_background(frame, layer.picture, layer.pose(t_s))
            else:
                paint_object(frame, layer.picture, layer.opacity, layer.pose(t_s))
        return clip_to_unit(frame)

    def frames(self, duration_us: int) -> Iterator[tuple[int, Image]]:
        """Frames close enough in time that nothing moves more than a third of a pixel between two."""
        speed = max(layer.top_speed(self.size) for layer in self.layers)
        interval_us = int(np.clip(1e6 / 3 / max(speed, 1), 20, 4000))
        for t_us in chain(range(0, duration_us, interval_us), [duration_us]):
            yield t_us, self.brightness(t_us)


def _to_array(picture: PIL.Image.Image, blur: float = 0) -> Image:
    return np.asarray(picture.filter(ImageFilter.GaussianBlur(blur)), np.float32) / np.float32(255)


def read_photo(path: PathLike, longest_side: int = 1024) -> Image:
    try:
        with PIL.Image.open(path) as photo:
            upright = ImageOps.exif_transpose(photo)
            if upright.mode.startswith("I"):  # 16 bits, which a plain conversion would clip
                upright = upright.convert("I").point(lambda value: value / 257)
            grey = upright.convert("L")
    except (OSError, PIL.Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as a photo ({error}); give a PNG or JPEG file") from error
    grey.thumbnail((longest_side, longest_side), PIL.Image.Resampling.LANCZOS)
    if min(grey.size) < 2:
        raise InputError(f"{path} is under two pixels wide or high; give a larger photo")
    return _to_array(grey, 0.5)


def read_photos(folder: PathLike) -> list[Image]:
    paths = sorted(path for path in Path(folder).rglob("[!.]*") if path.suffix.lower() in PHOTO_SUFFIXES)
    if not paths:
        raise InputError(f"{folder} holds no photos; give a folder of PNG or JPEG files")
    return [read_photo(path) for path in paths]


def _polygon(random: np.random.Generator, centre: Sequence[float], radius: float) -> list[float]:
    corners = random.choice([3, 4, 4, 5, 7, 24])
    angles = random.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(corners) / corners
    points = np.exp(1j * angles).real + 1j * np.exp(1j * angles).imag * random.uniform(0.2, 1)
    points = points * radius * np.exp(1j * random.uniform(0, np.pi))
    return np.column_stack([points.real + centre[0], points.imag + centre[1]]).ravel().tolist()


def generated_picture(random: np.random.Generator, side: int = 256) -> Image:
    """Overlapping shapes of all sizes, whose edges have about the statistics of a photo's."""
    canvas = PIL.Image.new("L", (2 * side, 2 * side), int(random.integers(40, 220)))
    draw = ImageDraw.Draw(canvas)
    for radius in np.sort(side / 2 * random.uniform(0.15, 1, random.integers(20, 250)) ** 2)[::-1]:
        draw.polygon(
            _polygon(random, random.uniform(0, 2 * side, 2).tolist(), radius), int(random.integers(10, 256))
        )
    return _to_array(canvas.reduce(2), random.uniform(0.4, 1.2))


def moving_photo(photo: Image, size: Size, speed: float = 150.0) -> Scene:
    """A hand-held camera's view of a photo, which moves about `speed` pixels a second."""
    zoom = 1.2 * max(size[0] / photo.shape[1], size[1] / photo.shape[0])
    if zoom < 1:  # a pixel averages over its area
        shape = (max(2, round(photo.shape[1] * zoom)), max(2, round(photo.shape[0] * zoom)))
        photo, zoom = np.array(PIL.Image.fromarray(photo).resize(shape, PIL.Image.Resampling.BOX)), 1.0
    sway = 0.07 * min(size)
    layer = Layer(
        photo,
        start=(size[0] / 2, size[1] / 2),
        velocity=(0, 0.1 * speed),
        sway=(sway, sway / 3),
        sway_hz=speed / (4 * sway),
        turns_hz=0.01,
        zoom=zoom,
    )
    return Scene(size, (layer,))


def _random_layer(
    random: np.random.Generator, size: Size, photos: Sequence[Image], speed: float, side: int
) -> Layer:
    """An object cut from a square of `side` pixels or, where that is 0, a background."""
    is_photo = photos and random.random() < 0.7
    picture = photos[random.integers(len(photos))] if is_photo else generated_picture(random)
    start, opacity = random.uniform(-0.5, 0.5, 2) * picture.shape[::-1], None
    if side:
        side = min(side, *picture.shape)
        top, left = (random.integers(extent - side + 1) for extent in picture.shape)
        picture, start = picture[top : top + side, left : left + side].copy(), random.uniform(0, size)
        mask = PIL.Image.new("L", (4 * side, 4 * side))
        ImageDraw.Draw(mask).polygon(_polygon(random, (2 * side, 2 * side), 1.8 * side), 255)
        opacity = _to_array(mask.reduce(4), 0.5)
    return Layer(
        picture,
        opacity,
        tuple(start),
        velocity=tuple(random.normal(0, 0.7 * speed, 2)),
        sway=tuple(random.normal(0, speed / 40, 2)),
        turns_hz=random.normal(0, speed / (20 * side if side else 20_000)),
        sway_hz=random.uniform(1, 3),
        angle=random.uniform(0, 2 * np.pi),
        zoom=random.uniform(0.8, 1.8),
    )


def random_scene(size: Size, random: np.random.Generator, photos: Sequence[Image] = ()) -> Scene:
    """A moving background with up to three objects, at 20 to 700 pixels a second."""
    speed = np.exp(random.uniform(np.log(20), np.log(700)))
    sides = random.integers(min(size) // 4 + 2, min(size) + 3, random.choice([0, 0, 1, 2, 3]))
    return Scene(size, tuple(_random_layer(random, size, photos, speed, side) for side in (0, *sides)))


def demo_scene(size: Size = (320, 240)) -> Scene:
    """Lettering that drifts, a spoked wheel that turns and a target that swings."""
    unit = min(size[0] / 320, size[1] / 240)

    def at(x: float, y: float) -> tuple[float, float]:
        return x * unit, y * unit

    board = PIL.Image.new("L", (1440, 1120), 200)
    draw = ImageDraw.Draw(board)
    lines = (("lava-esr", 150), ("spikes in, finer spikes out", 64), ("0 1 2 3 4 5 6 7 8 9  A B C D E F", 52))
    for top, (text, height) in zip((270, 410, 510), lines, strict=True):
        draw.text((720, top), text, 40, ImageFont.load_default(height), "mm", stroke_width=1)
    y, x = np.mgrid[-1:1:105j, -1:1:105j]
    disc = np.clip((0.96 - np.hypot(x, y)) * 52, 0, 1).astype(np.float32)
    wheel, target = (
        (0.5 + 0.35 * np.clip(3 * wave, -1, 1)).astype(np.float32)
        for wave in (np.sin(10 * np.arctan2(y, x)) * np.hypot(x, y), np.cos(26 * np.hypot(x, y)))
    )
    backdrop = _to_array(board.reduce(4), 0.4)
    layers = (
        Layer(backdrop, None, at(160, 120), sway=at(14, 9), sway_hz=1.2, angle=0.02, zoom=unit),
        Layer(wheel, disc, at(85, 178), turns_hz=0.45, zoom=unit),
        Layer(target, disc, at(232, 178), sway=at(24, -6), sway_hz=0.8, zoom=0.9 * unit),
    )
    return Scene(size, layers)
