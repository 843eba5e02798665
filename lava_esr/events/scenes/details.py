"""Pictures with the fine detail that upscaling has to bring out: text, thin lines, codes, dots and photos."""

import string
from collections.abc import Callable, Sequence

import numpy as np
import PIL.Image
from numpy.random import Generator
from PIL import ImageDraw, ImageFont

from lava_esr.events.scenes.pictures import generated_picture, random_polygon, to_image
from lava_esr.events.simulator import Image, log_uniform

SIDE = 128  # of a picture, in pixels
DRAWN_FINER = 3  # pictures are drawn this much finer and then reduced, which smooths their edges
LETTERS = string.ascii_lowercase * 2 + string.ascii_uppercase + string.digits + " " * 14 + ".,-/"

Painter = Callable[[Generator, ImageDraw.ImageDraw, int, int], None]  # also takes the side, and the ink


def _greys(random: Generator) -> tuple[int, int]:
    """A ground and an ink, either of which may be the darker."""
    light = random.uniform(110, 255)
    dark = light / log_uniform(random, 1.7, 14)
    return (int(light), int(dark)) if random.random() < 0.6 else (int(dark), int(light))


def _drawn(random: Generator, paint: Painter) -> Image:
    ground, ink = _greys(random)
    canvas = PIL.Image.new("L", (SIDE * DRAWN_FINER,) * 2, ground)
    paint(random, ImageDraw.Draw(canvas), canvas.width, ink)
    return to_image(canvas.reduce(DRAWN_FINER), random.uniform(0, 1) ** 2)


def _text(random: Generator, draw: ImageDraw.ImageDraw, side: int, ink: int) -> None:
    height = log_uniform(random, 7, 28) * DRAWN_FINER
    top = 0.0
    while top < side:
        size = height * random.uniform(0.75, 1.3)
        line = "".join(random.choice(list(LETTERS), int(2.5 * side / size)))
        stroke = int(random.choice([0, 0, 1, size / 30]))
        draw.text(
            (-random.uniform(0, size), top), line, ink, ImageFont.load_default(size), stroke_width=stroke
        )
        top += size * random.uniform(0.95, 1.6)


def _lines(random: Generator, draw: ImageDraw.ImageDraw, side: int, ink: int) -> None:
    for _ in range(int(log_uniform(random, 10, 120))):
        grey = ink if random.random() < 0.6 else int(random.integers(10, 256))
        width = round(log_uniform(random, 0.6, 5) * DRAWN_FINER)
        centre = random.uniform(0, side, 2)
        radius = log_uniform(random, 0.04, 0.7) * side
        if random.random() < 0.5:
            angle = random.uniform(0, np.pi)
            reach = radius * np.array([np.cos(angle), np.sin(angle)])
            draw.line([*(centre - reach), *(centre + reach)], grey, width)
        else:
            corners = random_polygon(random, centre.tolist(), radius / 2)
            draw.line(corners + corners[:2], grey, width)


def _code(random: Generator, draw: ImageDraw.ImageDraw, side: int, ink: int) -> None:
    """Square codes, or bar codes, side by side."""
    cell = log_uniform(random, 1.7, 7) * DRAWN_FINER
    cells = int(random.integers(5, 22))
    pitch = cell * (cells + random.uniform(1, 6))
    bars = random.random() < 0.2
    for top in np.arange(0, side, pitch):
        for left in np.arange(0, side, pitch):
            bits = np.broadcast_to(random.random((1 if bars else cells, cells)) < 0.5, (cells, cells))
            for row, column in np.argwhere(bits):
                x, y = left + column * cell, top + row * cell
                draw.rectangle([round(x), round(y), round(x + cell) - 1, round(y + cell) - 1], ink)


def _dots(random: Generator, draw: ImageDraw.ImageDraw, side: int, ink: int) -> None:
    for x, y in random.uniform(0, side, (int(log_uniform(random, 10, 300)), 2)):
        radius = log_uniform(random, 0.5, 3.5) * DRAWN_FINER
        draw.ellipse([x - radius, y - radius, x + radius, y + radius], ink)


def _blocks(random: Generator, draw: ImageDraw.ImageDraw, side: int, ink: int) -> None:
    """A few large shapes, which give long clean edges."""
    for _ in range(int(log_uniform(random, 3, 40))):
        corners = random_polygon(
            random, random.uniform(0, side, 2).tolist(), log_uniform(random, 0.06, 0.4) * side
        )
        draw.polygon(corners, ink if random.random() < 0.4 else int(random.integers(10, 256)))


def _photo(random: Generator, photos: Sequence[Image]) -> Image:
    """A part of a photo, reduced by up to five times."""
    photo = photos[random.integers(len(photos))]
    extent = min(SIDE * log_uniform(random, 1, 5), *photo.shape)
    top, left = (random.uniform(0, side - extent) for side in photo.shape)
    box = left, top, left + extent, top + extent
    part = PIL.Image.fromarray(photo).resize((SIDE, SIDE), PIL.Image.Resampling.LANCZOS, box)
    picture: Image = np.asarray(part).clip(0, 1) ** np.float32(log_uniform(random, 0.8, 1.8))
    return picture


def _shapes(random: Generator, draw: ImageDraw.ImageDraw, side: int, ink: int) -> None:
    """Many small shapes of all greys, one over another."""
    for _ in range(int(log_uniform(random, 60, 600))):
        centre = random.uniform(0, side, 2).tolist()
        corners = random_polygon(random, centre, log_uniform(random, 1.5, 14) * DRAWN_FINER)
        draw.polygon(corners, int(random.integers(10, 256)))


PAINTERS: dict[Painter, float] = {
    _text: 0.27,
    _lines: 0.12,
    _code: 0.09,
    _dots: 0.04,
    _blocks: 0.09,
    _shapes: 0.13,
}  # each one's share of the pictures; the rest are photos


def detailed_picture(random: Generator, photos: Sequence[Image] = ()) -> Image:
    """A square picture of a random kind. Without `photos`, overlapping shapes stand in for them."""
    kind = np.searchsorted(np.cumsum(list(PAINTERS.values())), random.random())
    if kind < len(PAINTERS):
        return _drawn(random, list(PAINTERS)[kind])
    return _photo(random, photos) if photos else generated_picture(random, SIDE)
