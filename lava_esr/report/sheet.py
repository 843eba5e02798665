"""Event counts drawn side by side. Brighter events are amber and darker ones blue."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from lava_esr.errors import InputError
from lava_esr.events.array import Events, Size

Counts = NDArray[np.int64]  # polarity, row, column

BACKGROUND, ON, OFF, INK = (16, 18, 24), (255, 196, 84), (72, 156, 255), (235, 235, 235)
SHADES = 32  # of each colour
PALETTE = np.concatenate([np.linspace(BACKGROUND, colour, SHADES) for colour in (OFF, ON, INK)]).astype(
    np.uint8
)
LEAST_HEIGHT, MOST_SIDE, LABEL_HEIGHT, GAP = 360, 4096, 28, 4


def count_events(events: Events, size: Size) -> Counts:
    places = (events["p"].astype(np.int64) * size[1] + events["y"]) * size[0] + events["x"]
    return np.bincount(places, minlength=2 * size[0] * size[1]).reshape(2, size[1], size[0])


class Sheet:
    """Labelled panels of one size, which is a whole multiple of the finest sensor's."""

    def __init__(self, sizes: Mapping[str, Size]) -> None:
        self._finest = max(sizes.values(), key=math.prod)
        if max(max(size) for size in sizes.values()) > MOST_SIDE:
            raise InputError(f"a picture shows at most {MOST_SIDE} pixels a side; downscale the recording")
        zoom = min(-(-LEAST_HEIGHT // self._finest[1]), MOST_SIDE // max(self._finest))
        self._panel = width, height = self._finest[0] * zoom, self._finest[1] * zoom
        sides = (len(sizes) * (width + GAP) - GAP, height + LABEL_HEIGHT)
        labels = Image.new("L", (sides[0] + sides[0] % 2, sides[1] + sides[1] % 2))  # video needs even sides
        for place, (label, size) in enumerate(sizes.items()):
            corner = (place * (width + GAP) + 8, 5)
            ImageDraw.Draw(labels).text(
                corner, f"{label}  {size[0]}x{size[1]}", 255, ImageFont.load_default(16)
            )
        self._blank = np.maximum(np.asarray(labels) // (256 // SHADES), 3) + np.uint8(2 * SHADES)

    def draw(self, panels: Sequence[Counts]) -> Image.Image:
        pixels = self._blank.copy()
        width, height = self._panel
        for place, (off, on) in enumerate(panels):
            # A coarser pixel gathers more events, so it needs more of them to look as bright.
            full = 1.5 * math.sqrt(math.prod(self._finest) / on.size)
            shades = np.rint(np.tanh(np.arange(64) / full) * (SHADES - 1)).astype(np.uint8)
            colours = shades.take(on + off, mode="clip") + np.uint8(SHADES) * (on >= off)
            left = place * (width + GAP)
            panel = Image.fromarray(colours).resize(self._panel, Image.Resampling.NEAREST)
            pixels[LABEL_HEIGHT : LABEL_HEIGHT + height, left : left + width] = panel
        picture = Image.fromarray(pixels)
        picture.putpalette(PALETTE.tobytes())
        return picture
