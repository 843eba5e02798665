"""Placing a glimpse on the wide frame, and refusing one that does not belong there."""

from typing import NamedTuple

import cv2
import numpy as np

from engram_host.images import Canvas, downsample, to_luma, whole_blocks
from engram_host.motion import camera
from engram_host.observations import Array, Box, Glimpse, size_of

ZOOMS = 2 ** (np.arange(-10, 21) / 10)  # glimpse pixels to an output pixel, from 0.5 to 4
DEGREES = (0.0, -4.0, 4.0)
MIN_SIDE = 10  # wide pixels a side; a smaller patch matches too many places
CANDIDATES = 4
MIN_CORRELATION = 0.85  # the correlation of fine structure that counts as a match


class MismatchError(Exception):
    """The glimpse cannot be used; the message says why."""


class GlimpsePose(NamedTuple):
    """A glimpse's pixels to an output pixel, its rotation, and its centre in wide pixels."""

    zoom: float
    degrees: float
    x: float
    y: float


def place(glimpse: Glimpse, wide: Array, scale: int, *, check: bool = True) -> tuple[Array, Box]:
    """The glimpse on the output grid, and its box.

    With `check`, it must look like the wide frame there, and takes on the wide frame's colours.
    """
    if glimpse.x is None or glimpse.y is None:
        image, whole = register(glimpse.image, wide, scale)
    else:
        image = glimpse.image
        whole = Box.of(glimpse.image, glimpse.x, glimpse.y)
    box = whole.overlap(Box.of(wide).scaled(scale))
    if not box.blocks(scale).area:
        raise MismatchError("it lies outside the frame, or is smaller than a wide pixel")
    image = np.ascontiguousarray(image[box.within(whole)])
    if check:
        pixels, blocks = whole_blocks(image, box, scale)
        image = _match_colour(image, downsample(pixels, scale), wide[blocks.slices].astype(np.float32))
    return image, box


def _match_colour(image: Array, means: Array, seen: Array) -> Array:
    """Correct the gain and offset of each colour if the cameras differ; refuse a different picture."""
    own, theirs = to_luma(means), to_luma(seen)
    error = _rms(own - theirs)
    if _rms(means - seen) > 2.5 and own.size >= 36 and _correlation(own, theirs) > 0.9:
        gains = (seen.std((0, 1)) + 1) / (means.std((0, 1)) + 1)
        matrix = np.c_[np.diag(gains), seen.mean((0, 1)) - gains * means.mean((0, 1))]
        corrected = cv2.transform(means, matrix)
        if _rms(corrected - seen) < 0.8 * _rms(means - seen) and 0.4 < gains.min() <= gains.max() < 2.5:
            image, error = cv2.transform(image, matrix), _rms(to_luma(corrected) - theirs)
    if error > 5 + 0.3 * theirs.std():
        raise MismatchError("it does not look like the wide frame there")
    return image


def _rms(values: Array) -> float:
    return float(cv2.norm(values) / np.sqrt(values.size))


def _correlation(first: Array, second: Array) -> float:
    a, b = first - first.mean(), second - second.mean()
    return float((a * b).sum() / (np.sqrt((a * a).sum() * (b * b).sum()) + 1e-6))


def register(image: Array, wide: Array, scale: int) -> tuple[Array, Box]:
    """Find the position, zoom and small rotation of a glimpse, and resample it to the output grid."""
    luma = to_luma(wide)
    matches = []
    for pose in _coarse_poses(to_luma(image), luma, scale):
        resized, placed = _posed(image, pose, scale)
        pixels, box = _resample(resized, _refine(resized, placed, luma, scale), Box.of(wide).scaled(scale))
        if min(box.blocks(scale).size) >= MIN_SIDE - 3:
            fine = (plane - cv2.blur(plane, (3, 3)) for plane in _both_views(pixels, box, luma, scale))
            if (likeness := _correlation(*fine)) > MIN_CORRELATION:
                matches.append((likeness, pixels, box))
    if not matches:
        raise MismatchError("it matches nothing in the wide frame")
    return max(matches, key=lambda match: match[0])[1:]


def _both_views(pixels: Array, box: Box, luma: Array, scale: int) -> tuple[Array, Array]:
    """The luma that the wide camera would see of `pixels` at `box`, and the luma that it did see."""
    inner, blocks = whole_blocks(pixels, box, scale)
    return downsample(to_luma(inner), scale), luma[blocks.slices]


def _coarse_poses(glimpse: Array, luma: Array, scale: int) -> list[GlimpsePose]:
    """The likeliest poses, by normalised correlation."""
    while min(glimpse.shape) > 8 * MIN_SIDE and scale > 2:
        even = glimpse[: glimpse.shape[0] // 2 * 2, : glimpse.shape[1] // 2 * 2]
        glimpse, scale = downsample(even, 2), scale // 2
    found = []
    for zoom in ZOOMS:
        width, height = (round(side / zoom / scale) for side in size_of(glimpse))
        rim = max(round(0.05 * max(width, height)), 1)  # what a rotation leaves undefined
        fits = width - 2 * rim <= luma.shape[1] and height - 2 * rim <= luma.shape[0]
        if not fits or min(width, height) < max(MIN_SIDE, 2 * rim + 4):
            continue
        small = cv2.resize(glimpse, (width, height), interpolation=cv2.INTER_AREA)
        for degrees in DEGREES:
            turn = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
            turned = cv2.warpAffine(small, turn, (width, height), borderMode=cv2.BORDER_REPLICATE)
            template = turned[rim:-rim, rim:-rim]
            _, score, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(luma, template, cv2.TM_CCOEFF_NORMED))
            score -= 2 / np.sqrt(template.size)  # chance matches score higher the fewer pixels they have
            found.append((score, GlimpsePose(zoom, degrees, x - rim + width / 2, y - rim + height / 2)))
    return [pose for _, pose in sorted(found, reverse=True)[:CANDIDATES]]


def _posed(image: Array, pose: GlimpsePose, scale: int) -> tuple[Array, Array]:
    """The glimpse at about the output's resolution, and the map from its pixels to output pixels."""
    size = round(image.shape[1] / pose.zoom), round(image.shape[0] / pose.zoom)
    if abs(pose.zoom - 1) >= 0.15:  # nearer to 1, the later resampling is enough and will not alias
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA if pose.zoom > 1 else cv2.INTER_CUBIC)
    width, height = size_of(image)
    turn: Array = cv2.getRotationMatrix2D((width / 2, height / 2), pose.degrees, size[0] / width)
    turn[:, 2] += pose.x * scale - width / 2, pose.y * scale - height / 2
    return image, np.vstack([turn, [0, 0, 1]])


def _refine(image: Array, placed: Array, luma: Array, scale: int) -> Array:
    """Improve the map from glimpse pixels to output pixels."""
    pixels, box = _resample(image, placed, Box.of(luma).scaled(scale))
    blocks = box.blocks(scale)
    if min(blocks.size) < 4:
        return placed
    own, seen = _both_views(pixels, box, luma, scale)
    seen = (seen - seen.mean()) * (own.std() / (seen.std() + 1e-3)) + own.mean()
    corner, zoom = camera.shift(blocks.x * scale, blocks.y * scale), camera.to_output(scale)
    # `fit` maps wide pixels to the glimpse in units of wide pixels.
    guess = camera.inverse(zoom) @ camera.inverse(placed) @ corner @ zoom
    fitted = camera.fit(seen, Canvas.of(image, scale), guess, steps=16)[0]
    return corner @ camera.inverse(camera.in_output_pixels(fitted, scale))


def _resample(image: Array, placed: Array, frame: Box) -> tuple[Array, Box]:
    """The largest upright box of the frame that the placed glimpse fills."""
    (x, y), (last_x, last_y) = np.sort(camera.corners_of(image, placed), 0)[1:3].tolist()
    box = Box(x, y, last_x - x + 1, last_y - y + 1).overlap(frame)
    if not box.area:
        return image, box
    matrix: Array = camera.shift(-box.x, -box.y) @ placed
    pixels = cv2.warpPerspective(
        image, matrix, box.size, flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE
    )
    return pixels, box
