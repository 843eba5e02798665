"""The built-in scenes: a photo seen by a hand-held camera, random ones, and the demo."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from lava_esr.events.array import Size, check_size
from lava_esr.events.scenes.motion import MovingPicture, MovingScene
from lava_esr.events.scenes.pictures import generated_picture, random_polygon, to_image
from lava_esr.events.simulator import Image


def moving_photo(photo: Image, size: Size, speed: float = 150.0) -> MovingScene:
    """A hand-held camera's view of a photo, which moves about `speed` pixels a second."""
    zoom = 1.2 * max(size[0] / photo.shape[1], size[1] / photo.shape[0])
    if zoom < 1:  # a pixel averages over its area
        shape = (max(2, round(photo.shape[1] * zoom)), max(2, round(photo.shape[0] * zoom)))
        photo, zoom = np.array(PIL.Image.fromarray(photo).resize(shape, PIL.Image.Resampling.BOX)), 1.0
    sway = 0.07 * min(size)
    layer = MovingPicture(
        photo,
        start=(size[0] / 2, size[1] / 2),
        velocity=(0, 0.1 * speed),
        sway=(sway, sway / 3),
        sway_hz=speed / (4 * sway),
        turns_hz=0.01,
        zoom=zoom,
    )
    return MovingScene(size, (layer,))


def _random_layer(
    random: np.random.Generator, size: Size, photos: Sequence[Image], speed: float, side: int
) -> MovingPicture:
    """An object cut from a square of `side` pixels or, where that is 0, a background."""
    is_photo = photos and random.random() < 0.7
    picture = photos[random.integers(len(photos))] if is_photo else generated_picture(random)
    start, opacity = random.uniform(-0.5, 0.5, 2) * picture.shape[::-1], None
    if side:
        side = min(side, *picture.shape)
        top, left = (random.integers(extent - side + 1) for extent in picture.shape)
        picture, start = picture[top : top + side, left : left + side].copy(), random.uniform(0, size)
        mask = PIL.Image.new("L", (4 * side, 4 * side))
        ImageDraw.Draw(mask).polygon(random_polygon(random, (2 * side, 2 * side), 1.8 * side), 255)
        opacity = to_image(mask.reduce(4), 0.5)
    return MovingPicture(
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


def random_scene(size: Size, random: np.random.Generator, photos: Sequence[Image] = ()) -> MovingScene:
    """A moving background with up to three objects, at 20 to 700 pixels a second.

    Args:
        size: The sensor's width and height. An impossible one raises `InputError`.
        random: Draws everything, so an equal generator gives an equal scene.
        photos: Grey pictures, as `read_photos` gives them, to use beside generated ones.
    """
    size = check_size(size)
    speed = np.exp(random.uniform(np.log(20), np.log(700)))
    sides = random.integers(min(size) // 4 + 2, min(size) + 3, random.choice([0, 0, 1, 2, 3]))
    return MovingScene(size, tuple(_random_layer(random, size, photos, speed, side) for side in (0, *sides)))


def demo_scene(size: Size = (320, 240)) -> MovingScene:
    """Lettering that drifts, a spoked wheel that turns and a target that swings.

    Args:
        size: The sensor's width and height. An impossible one raises `InputError`.
    """
    size = check_size(size)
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
    backdrop = to_image(board.reduce(4), 0.4)
    layers = (
        MovingPicture(backdrop, None, at(160, 120), sway=at(14, 9), sway_hz=1.2, angle=0.02, zoom=unit),
        MovingPicture(wheel, disc, at(85, 178), turns_hz=0.45, zoom=unit),
        MovingPicture(target, disc, at(232, 178), sway=at(24, -6), sway_hz=0.8, zoom=0.9 * unit),
    )
    return MovingScene(size, layers)
