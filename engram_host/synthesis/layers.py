"""A layer is one estimate of the high-resolution frame: a canvas, warped by a flow field."""

from functools import cache

import cv2
import numpy as np

from engram_host.images import PAD, Canvas, from_blocks, to_blocks, upsample
from engram_host.motion.flow import f32, index
from engram_host.observations import Array, Box
from lava_esr.native.simd import full, inline, item, kernel, load, multiply_add, store

CUES = 5  # what the network is told of each layer, besides its detail
MAX_ERROR = f32(48.0)  # a layer that misses a wide pixel by this many levels is masked out there
UNIT = 32.0  # grey levels to one unit of the network
PHASES = 32
_offsets = np.arange(-2, 4) - np.arange(PHASES)[:, None] / PHASES
LANCZOS = np.sinc(_offsets) * np.sinc(_offsets / 3)
LANCZOS = (LANCZOS / LANCZOS.sum(1, keepdims=True)).astype(np.float32)


class WarpedLayer:
    """For each wide pixel: a block of luma, its error against the wide luma, 2×2 chroma samples, and the
    flow's discontinuity. The error is NaN where the layer is empty."""

    def __init__(self, shape: tuple[int, ...], scale: int) -> None:
        self.scale = scale
        self.blocks = np.zeros((*shape[:2], scale * scale), np.float32)
        self.chroma = np.zeros((*shape[:2], 8), np.float32)
        self.error = np.full(shape[:2], np.nan, np.float32)
        self.discontinuity = np.zeros(shape[:2], np.float32)

    def clear(self) -> None:
        self.error.fill(np.nan)

    def draw(self, wide: Array, canvas: Canvas, field: Array, box: Box | None = None) -> None:
        """Fill the layer, or its part `box`, wherever this explains the wide luma better."""
        x, y = (box.x, box.y) if box else (0, 0)
        planes = self.blocks, self.chroma, self.error, self.discontinuity
        lanes, field = (0,) * self.scale, np.ascontiguousarray(field)
        _draw(wide, canvas.luma, canvas.chroma, field, x, y, lanes, *planes)

    def describe(
        self, wide: Array, base: Array, detail: Array, cues: Array, first: int, corrected: bool
    ) -> None:
        """Write the network's inputs: `detail`, and `CUES` channels of `cues` from `first` on.

        The detail is the layer less the bicubic `base`. If `corrected`, the layer's error is spread over it.
        """
        planes = self.blocks, self.chroma, self.error, self.discontinuity
        lanes, spread = (0,) * self.scale, _spread(self.scale) * corrected
        _describe(wide, base, *planes, spread, lanes, detail, cues, first)

    def mismatch(self) -> Array:
        """The local mean of the squared error, with empty pixels at `MAX_ERROR`."""
        return cv2.blur(np.fmin(self.error * self.error, MAX_ERROR * MAX_ERROR), (3, 3))


def recall_chroma(wide: Array, layers: list[WarpedLayer]) -> Array:
    """Chroma at twice the wide size: bicubic, with each layer in turn laid over it as far as it fits."""
    smooth = upsample(np.ascontiguousarray(wide[..., 1:]), 2)
    for layer in layers:
        _mix_chroma(wide, layer.mismatch(), layer.chroma, smooth)
    return smooth


def to_rgb(blocks: Array, chroma: Array, scale: int) -> tuple[Array, Array]:
    """The image, and its float luma, from blocks of luma and the result of `recall_chroma`."""
    luma = from_blocks(blocks, scale)
    colour = cv2.resize(cv2.convertScaleAbs(chroma, beta=128), luma.shape[::-1])
    return cv2.cvtColor(cv2.merge([cv2.convertScaleAbs(luma), colour]), cv2.COLOR_YCrCb2RGB), luma


@cache
def _spread(scale: int) -> Array:
    """(9, scale²): the share of each of 3×3 wide pixels in the bilinear enlargement of the middle one."""
    impulses = np.eye(9, dtype=np.float32).reshape(9, 3, 3)
    return np.stack([to_blocks(cv2.resize(one, None, fx=scale, fy=scale), scale)[1, 1] for one in impulses])


@kernel
def _draw(
    wide: Array, luma: Array, colour: Array, field: Array, left: int, top: int, lanes: tuple[int, ...],
    blocks: Array, chroma: Array, errors: Array, discontinuity: Array,
) -> None:  # fmt: skip
    (height, width), scale = field.shape[:2], len(lanes)
    rows, block = np.empty((scale + 5) * scale, np.float32), np.empty(scale * scale, np.float32)
    for j in range(height):
        for i in range(width):
            dx, dy, x, y = field[j, i, 0], field[j, i, 1], index(left + i), index(top + j)
            u, v = PAD + scale * i + dx + 0.5 / PHASES, PAD + scale * j + dy + 0.5 / PHASES
            if not (2 <= u < luma.shape[1] - scale - 3 and 2 <= v < luma.shape[0] - scale - 3):
                continue
            error = wide[y, x] - _resample(luma, u, v, lanes, rows, block)
            if np.isnan(error) or abs(error) >= abs(errors[y, x]):
                continue
            errors[y, x], discontinuity[y, x] = error, _discontinuity(field, i, j, scale)
            first = ((top + j) * blocks.shape[1] + left + i) * scale * scale
            for k in range(0, scale * scale, 16):
                store(blocks, first + k, load(block, k, 16))
            line = 2 * colour.shape[1]
            for k in range(8):  # the middle of each quarter of the block
                at = (int(v) + scale * (1 + k // 4 * 2) // 4) * line + k % 2
                at += 2 * (int(u) + scale * (1 + k // 2 % 2 * 2) // 4)
                pair = f32(item(colour, at)) + f32(item(colour, at - line - 2))
                chroma[y, x, k] = f32(0.5) * pair - f32(128)


@inline
def _discontinuity(field: Array, x: int, y: int, scale: int) -> float:
    """How far the four neighbours' shifts are from this pixel's, from 0 to 1."""
    (height, width), total = field.shape[:2], f32(0)
    here = 2 * (y * width + x)
    for axis in range(here, here + 2):
        own = item(field, axis)
        left, right = item(field, axis - 2 * (x > 0)), item(field, axis + 2 * (x < width - 1))
        total += abs(left - own) + abs(right - own)
        total += abs(item(field, axis - 2 * width * (y > 0)) - own)
        total += abs(item(field, axis + 2 * width * (y < height - 1)) - own)
    return total / (total + f32(scale))


@inline
def _resample(luma: Array, u: float, v: float, lanes: tuple[int, ...], rows: Array, block: Array) -> float:
    """Fill `block` from (u, v) with a separable Lanczos filter, and return its mean."""
    scale, x, y, line = len(lanes), int(u), int(v), luma.shape[1]
    across, down = index((u - x) * PHASES), index((v - y) * PHASES)
    if across == 0 and down == 0:
        for k in range(0, scale * scale, 4):
            store(block, k, load(luma, (y + k // scale) * line + x + k % scale, 4))
    else:
        for k in range(0, (scale + 5) * scale, 4):
            at, total = (y + k // scale - 2) * line + x + k % scale - 2, full(f32(0), 4)
            for tap in range(6):
                total = multiply_add(LANCZOS[across, tap], load(luma, at + tap, 4), total)
            store(rows, k, total)
        for k in range(0, scale * scale, 4):
            total = full(f32(0), 4)
            for tap in range(6):
                total = multiply_add(LANCZOS[down, tap], load(rows, k + tap * scale, 4), total)
            store(block, k, total)
    sums = full(f32(0), 4)
    for k in range(0, scale * scale, 4):
        sums = sums + load(block, k, 4)
    store(rows, 0, sums)
    return (rows[0] + rows[1] + rows[2] + rows[3]) / f32(scale * scale)


@inline
def _colour_error(wide: Array, chroma: Array, x: int, y: int, plane: int) -> float:
    total = chroma[y, x, plane] + chroma[y, x, plane + 2] + chroma[y, x, plane + 4] + chroma[y, x, plane + 6]
    return wide[y, x, 1 + plane] - f32(0.25) * total


@inline
def _neighbour(plane: Array, x: int, y: int, k: int) -> tuple[int, int]:
    """The row and column of the `k`th of the 3×3 pixels around (x, y), held inside the plane."""
    height, width = plane.shape
    row, column = min(max(y + k // 3 - 1, 0), height - 1), min(max(x + k % 3 - 1, 0), width - 1)
    return index(row), index(column)  # type: ignore[return-value]


@inline
def _is_contradicted(wide: Array, errors: Array, x: int, y: int) -> bool:
    """Whether the layer has structure around (x, y) that the wide frame lacks: its errors vary far more
    than the wide pixels do."""
    own, seen = f32(0), f32(0)
    for k in range(9):
        j, i = _neighbour(errors, x, y, k)
        if not np.isnan(errors[j, i]):
            own += (errors[j, i] - errors[y, x]) ** 2
            seen += (wide[j, i, 0] - wide[y, x, 0]) ** 2
    return own > f32(3) * seen + f32(9 * 3.0**2)


@kernel
def _describe(
    wide: Array, base: Array, blocks: Array, chroma: Array, errors: Array, discontinuity: Array,
    spread: Array, lanes: tuple[int, ...], detail: Array, cues: Array, first: int,
) -> None:  # fmt: skip
    (height, width), count = errors.shape, len(lanes) ** 2
    near = np.empty(9, np.float32)
    for y in range(height):
        for x in range(width):
            error, out = errors[y, x], cues[y, x, first:]
            if not abs(error) < MAX_ERROR or (abs(error) > 2 and _is_contradicted(wide, errors, x, y)):
                for k in range(count):
                    detail[y, x, k] = 0
                for k in range(CUES):
                    out[k] = 0
                continue
            for k in range(9):
                j, i = _neighbour(errors, x, y, k)
                near[k] = errors[j, i] if abs(errors[j, i]) < MAX_ERROR else error
            for k in range(0, count, 16):
                at = (y * width + x) * count + k
                total = load(blocks, at, 16) - load(base, at, 16)
                for n in range(9):
                    total = multiply_add(near[n], load(spread, n * count + k, 16), total)
                store(detail, at, total * (1 / UNIT))
            hue = abs(_colour_error(wide, chroma, x, y, 0)) + abs(_colour_error(wide, chroma, x, y, 1))
            out[0] = 1  # the layer is valid here
            out[1] = f32(2) * error / (abs(error) + f32(12))
            out[2] = f32(6) / (abs(error) + f32(3))
            out[3] = f32(6) / (hue + f32(6))
            out[4] = discontinuity[y, x]


@kernel
def _mix_chroma(wide: Array, cost: Array, chroma: Array, smooth: Array) -> None:
    for y in range(wide.shape[0]):
        for x in range(wide.shape[1]):
            red, blue = _colour_error(wide, chroma, x, y, 0), _colour_error(wide, chroma, x, y, 1)
            share = f32(1) - (cost[y, x] + f32(2) * (red * red + blue * blue)) * f32(1 / 64)
            if share > 0:
                for k in range(8):
                    at = 2 * y + k // 4, 2 * x + k // 2 % 2, k % 2
                    smooth[at] += share * (chroma[y, x, k] + (blue if k % 2 else red) - smooth[at])
