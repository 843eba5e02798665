"""Checks of what a caller hands to the stage. The kernels behind it check nothing."""

from collections.abc import Iterable
from contextlib import suppress
from numbers import Real

import cv2
import numpy as np

from engram_host.config import WIDE_SIDES
from engram_host.observations import Array, Glimpse, Size
from lava_esr.errors import InputError
from lava_esr.events.array import MAX_TIME_US

MAX_OUTPUT_PIXELS = 8192 * 4320


def check_view(size: Size, scale: int) -> None:
    width, height = size
    least, most = WIDE_SIDES
    if min(size) < least:
        raise InputError(f"a wide view of {width}x{height} is too small; give {least} pixels a side or more")
    if max(size) > most or width * height * scale**2 > MAX_OUTPUT_PIXELS:
        raise InputError(
            f"a wide view of {width}x{height} is too large: the limits are {most} pixels a side, and 8K of "
            "output; give a smaller view or, for a view from events, do not upscale them first"
        )


def as_time(t_us: float) -> int:
    if not (isinstance(t_us, Real) and -MAX_TIME_US <= t_us <= MAX_TIME_US):
        raise InputError(f"t_us is {t_us!r}; give microseconds within ±{MAX_TIME_US:.0e}")
    return round(t_us)


def as_glimpses(glimpses: Iterable[Glimpse]) -> list[Glimpse]:
    """The glimpses with RGB images, and corners of plain integers: NumPy's unsigned ones would wrap."""
    checked = []
    for glimpse in glimpses if isinstance(glimpses, Iterable) else [None]:
        if not isinstance(glimpse, Glimpse):
            raise InputError("glimpses must be a list such as [Glimpse(image, x, y)]")
        x, y = (None if value is None else _as_pixel(value) for value in (glimpse.x, glimpse.y))
        checked.append(Glimpse(as_rgb(glimpse.image, "a glimpse"), x, y, glimpse.name))
    return checked


def _as_pixel(value: int) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        if float(value).is_integer():
            return int(value)
    raise InputError(f"a glimpse's corner has {value!r}; give whole output pixels")


def as_rgb(image: Array, what: str) -> Array:
    image = np.asarray(image)
    if image.dtype != np.uint8 or not image.size or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise InputError(
            f"{what} must be a uint8 array, (height, width) or RGB, not {image.dtype} {image.shape}"
        )
    return np.ascontiguousarray(image) if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
