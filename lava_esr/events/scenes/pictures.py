"""The pictures that scenes are made of: photos and generated ones."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFilter, ImageOps

from lava_esr.errors import InputError
from lava_esr.events.simulator import Image
from lava_esr.files import PathLike

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


def to_image(picture: PIL.Image.Image, blur: float = 0) -> Image:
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
    return to_image(grey, 0.5)


def read_photos(folder: PathLike) -> list[Image]:
    paths = sorted(path for path in Path(folder).rglob("[!.]*") if path.suffix.lower() in PHOTO_SUFFIXES)
    if not paths:
        raise InputError(f"{folder} holds no photos; give a folder of PNG or JPEG files")
    return [read_photo(path) for path in paths]


def random_polygon(random: np.random.Generator, centre: Sequence[float], radius: float) -> list[float]:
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
            random_polygon(random, random.uniform(0, 2 * side, 2).tolist(), radius),
            int(random.integers(10, 256)),
        )
    return to_image(canvas.reduce(2), random.uniform(0.4, 1.2))
