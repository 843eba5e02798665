"""Event counts drawn side by side. Brighter events are amber and darker ones blue."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from lava_esr.errors import InputError, option
from lava_esr.events.array import Events, Size, check_whole

Counts = NDArray[np.int64]  # polarity, row, column
Shading = NDArray[np.float32]  # events by row and column: positive for amber, negative for blue
Crop = tuple[int, int, int, int]  # left, top, width and height

BACKGROUND, ON, OFF, INK = (16, 18, 24), (255, 196, 84), (72, 156, 255), (235, 235, 235)
SHADES = 32  # of each colour
PALETTE = np.concatenate([np.linspace(BACKGROUND, colour, SHADES) for colour in (OFF, ON, INK)]).astype(
    np.uint8
)
BRIGHT_EVENTS = 1.5  # so many light a pixel of any size to three quarters
LEAST_HEIGHT = 360
MOST_SIDE = 4096
LABEL_HEIGHT = 28
GAP = 4


def count_events(events: Events, size: Size) -> Counts:
    places = (events["p"].astype(np.int64) * size[1] + events["y"]) * size[0] + events["x"]
    return np.bincount(places, minlength=2 * size[0] * size[1]).reshape(2, size[1], size[0])


def signed_counts(counts: Counts, net: bool = False) -> Shading:
    """ON minus OFF events if `net`; else all events with the majority's sign, so that flicker shows."""
    off, on = counts.astype(np.float32)
    shading: Shading = on - off if net else np.where(on >= off, on + off, -on - off)
    return shading


class Sheet:
    """Labelled panels of one size and one brightness scale. `render` describes `crop` and `zoom`."""

    def __init__(self, sizes: Mapping[str, Size], crop: Crop | None = None, zoom: int | None = None) -> None:
        first = next(iter(sizes.values()))
        left, top, width, height = crop = crop or (0, 0, *first)
        if not (0 <= left < left + width <= first[0] and 0 <= top < top + height <= first[1]):
            raise InputError(
                f"the crop {','.join(map(str, crop))} is not within the first sensor, {first[0]}x{first[1]}; "
                "give its left, top, width and height there"
            )
        corners = np.array([[left, top], [left + width, top + height]])
        self._boxes = [tuple((corners * size / first).ravel()) for size in sizes.values()]
        finest = max(sizes.values(), key=math.prod)
        width, height = math.ceil(width * finest[0] / first[0]), math.ceil(height * finest[1] / first[1])
        most_zoom = MOST_SIDE // max(width, height)
        if most_zoom == 0:
            raise InputError(f"a picture shows at most {MOST_SIDE} pixels a side; give a {option('crop')}")
        if zoom is None:
            zoom = min(-(-LEAST_HEIGHT // height), most_zoom)
        zoom = check_whole(option("zoom"), zoom, 1, most_zoom)
        self._panel = width, height = width * zoom, height * zoom
        sides = (len(sizes) * (width + GAP) - GAP, height + LABEL_HEIGHT)
        labels = Image.new("L", (sides[0] + sides[0] % 2, sides[1] + sides[1] % 2))  # video needs even sides
        for place, (label, size) in enumerate(sizes.items()):
            strip = Image.new("L", (width, LABEL_HEIGHT))
            ImageDraw.Draw(strip).text(
                (8, 5), f"{label}  {size[0]}x{size[1]}", 255, ImageFont.load_default(16)
            )
            labels.paste(strip, (place * (width + GAP), 0))
        self._blank = np.maximum(np.asarray(labels) // (256 // SHADES), 3) + np.uint8(2 * SHADES)

    def draw(self, panels: Sequence[Shading]) -> Image.Image:
        pixels = self._blank.copy()
        width, height = self._panel
        for place, (shading, box) in enumerate(zip(panels, self._boxes, strict=True)):
            shades = np.rint(np.tanh(np.abs(shading) / BRIGHT_EVENTS) * (SHADES - 1)).astype(np.uint8)
            colours = shades + np.uint8(SHADES) * (shading >= 0)
            left = place * (width + GAP)
            panel = Image.fromarray(colours).resize(self._panel, Image.Resampling.NEAREST, box)
            pixels[LABEL_HEIGHT : LABEL_HEIGHT + height, left : left + width] = panel
        picture = Image.fromarray(pixels)
        picture.putpalette(PALETTE.tobytes())
        return picture
