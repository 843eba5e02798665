"""`Fuser` for inference on a CPU, in float32.

torch multiplies out every 3×3 convolution. Winograd's F(4×4, 3×3) (Lavin and Gray, 2016) needs a quarter of
those multiplications, and the steps around them are fused here so that each reads its input once.

Feature maps are (height, width, channels), with zeros one pixel deep above and left, and enough below and
right for whole tiles. Channels come in groups of `GROUP`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from engram_host.observations import Array
from engram_host.synthesis.fuser import CONTEXT, LAYERS, Fuser, FuserCall, Residual
from engram_host.synthesis.layers import CUES
from lava_esr.native.memory import aligned_copy, aligned_zeros
from lava_esr.native.simd import (
    Vector,
    exp_negative,
    inline,
    item,
    kernel,
    load,
    magnitude,
    multiply_add,
    store,
    take_ticket,
    where,
)
from lava_esr.native.threads import share_work

GROUP = 32
TILES = 8  # transformed together, so that the filters are read once for all of them
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
Four = tuple[Vector, Vector, Vector, Vector]


def for_inference(network: nn.Module) -> FuserCall:
    """The fastest way to run a network as it is now."""
    return CpuFuser(network) if isinstance(network, Fuser) and next(network.parameters()).is_cpu else network


def _packed(values: Any) -> Array:
    return aligned_copy(values.detach().numpy(), np.float32)


def _filters(block: Residual) -> list[tuple[Array, Array]]:
    """For both convolutions, G·filter·Gᵀ as (36, in, out), and the bias."""
    g = torch.from_numpy(_G)
    return [
        (
            _packed(torch.einsum("aj,oijk,bk->abio", g, conv.weight.double(), g).flatten(0, 1)),
            _packed(conv.bias),
        )
        for conv in (block.first, block.second)
    ]


class CpuFuser:
    def __init__(self, fuser: Any) -> None:
        readers, (down, *coarse, up) = (fuser.read_cues, *fuser.read_blocks), fuser.context
        self._read = _packed(torch.cat([each.weight.T for each in readers])), _packed(fuser.read_cues.bias)
        self._down = _packed(down.weight.permute(2, 3, 1, 0)), _packed(down.bias)
        self._up = _packed(up.weight.permute(2, 3, 0, 1)), _packed(up.bias)
        self._heads = (
            _packed(torch.cat([head.weight.T for head in fuser.heads], 1)),
            _packed(torch.cat([head.bias for head in fuser.heads])),
        )
        self._stages = [
            [_filters(block) for block in blocks] for blocks in ([fuser.encode], coarse, fuser.decode)
        ]
        self._maps: dict[tuple[int, int], list[Array]] = {}

    def __call__(self, slopes: Tensor, details: Tensor, cues: Tensor) -> tuple[Tensor, Tensor]:
        """As `Fuser.forward`, for a batch of one frame that is at least 4 pixels wide."""
        cue_map, slope_map, detail_maps = cues[0].numpy(), slopes[0].numpy(), details[:, 0].numpy()
        size = height, width = cues.shape[1], cues.shape[2]
        if width < 4:
            raise ValueError("the kernels take four pixels at a time")
        half, channels = (-(-height // 2), -(-width // 2)), len(self._read[1])
        if size not in self._maps:
            shapes = [(size, channels)] * 2 + [(half, 2 * channels)] * 2
            self._maps = {
                size: [aligned_zeros((h + 5, w + 4 * TILES + 2, c), np.float32) for (h, w), c in shapes]
            }
        fine, spare, coarse, coarse_spare = self._maps[size]
        luma, trust = np.empty_like(slope_map), np.empty(size, np.float32)
        _run(_read, cue_map, slope_map, detail_maps, *self._read, fine)
        self._residuals(0, fine, spare, size)
        _run(_down, fine, *self._down, coarse, half)
        self._residuals(1, coarse, coarse_spare, half)
        _run(_up, coarse, *self._up, fine, size)
        self._residuals(2, fine, spare, size)
        _run(_blend, fine, *self._heads, cue_map, detail_maps, luma, trust)
        return torch.from_numpy(luma)[None], torch.from_numpy(trust)[None]

    def _residuals(self, stage: int, features: Array, spare: Array, size: tuple[int, int]) -> None:
        for first, second in self._stages[stage]:
            _run(_convolve, features, *first, spare, size, False)
            _run(_convolve, spare, *second, features, size, True)


def _run(step: Callable[..., None], *arguments: Any) -> None:
    share_work(lambda _, tickets: step(tickets, *arguments), torch.get_num_threads())


@inline
def _product(sums: Four, source: Array, at: int, step: int, depth: int, weights: Array, start: int) -> Four:
    """Add to `sums` four rows of `source`, `step` apart, times `GROUP` columns of `weights`."""
    a, b, c, d = sums
    for k in range(depth):
        row = load(weights, start + k * weights.shape[-1], GROUP)
        a = multiply_add(item(source, at + k), row, a)
        b = multiply_add(item(source, at + step + k), row, b)
        c = multiply_add(item(source, at + 2 * step + k), row, c)
        d = multiply_add(item(source, at + 3 * step + k), row, d)
    return a, b, c, d


@inline
def _from_bias(bias: Array, at: int) -> Four:
    value = load(bias, at, GROUP)
    return value, value, value, value


@inline
def _store_four(target: Array, at: int, step: int, sums: Four) -> None:
    store(target, at, sums[0])
    store(target, at + step, sums[1])
    store(target, at + 2 * step, sums[2])
    store(target, at + 3 * step, sums[3])


@inline
def _offset(features: Array, y: int, x: int) -> int:
    return ((y + 1) * features.shape[1] + x + 1) * features.shape[2]


@inline
def _load_three(source: Array, at: int, step: int) -> tuple[Vector, Vector, Vector]:
    return load(source, at, 16), load(source, at + step, 16), load(source, at + 2 * step, 16)


@inline
def _spread_six(source: Array, at: int, step: int, target: Array, to: int, stride: int) -> None:
    """Bᵀ times six vectors."""
    a, b, c = _load_three(source, at, step)
    d, e, f = _load_three(source, at + 3 * step, step)
    even, odd, near, far = e - 4 * c, d - 4 * b, e - c, 2 * (d - b)
    store(target, to, 4 * (a - c) + near)
    _store_four(target, to + stride, stride, (even + odd, even - odd, near + far, near - far))
    store(target, to + 5 * stride, 4 * (b - d) + (f - d))


@inline
def _gather_six(source: Array, at: int, step: int) -> Four:
    """Aᵀ times six vectors."""
    a, b, c = _load_three(source, at, step)
    d, e, f = _load_three(source, at + 3 * step, step)
    return a + (b + c) + (d + e), (b - c) + 2 * (d - e), (b + c) + 4 * (d + e), (b - c) + 8 * (d - e) + f


@kernel
def _convolve(
    tickets: Array,
    source: Array,
    filters: Array,
    bias: Array,
    target: Array,
    size: tuple[int, int],
    adds: bool,
) -> None:
    """target += convolution if `adds`, else target = relu(convolution)."""
    (height, width), channels = size, source.shape[2]
    line, plane = source.shape[1] * channels, TILES * channels + 16  # the 16 keeps planes off one cache set
    spectra, products = np.empty(36 * plane, np.float32), np.empty(36 * plane, np.float32)
    tile, zeros = np.empty(36 * 16, np.float32), np.zeros(GROUP, np.float32)
    while True:
        top = 4 * take_ticket(tickets)
        if top >= height:
            return
        for left in range(0, width, 4 * TILES):
            for part in range(0, TILES * channels, 16):
                at = _offset(source, top - 1, left + part // channels * 4 - 1) + part % channels
                for i in range(6):
                    _spread_six(source, at + i * channels, line, tile, 16 * i, 96)
                for j in range(6):
                    _spread_six(tile, 96 * j, 16, spectra, 6 * j * plane + part, plane)
            for term in range(36):
                for group in range(0, channels, GROUP):
                    for at in range(term * plane, term * plane + TILES * channels, 4 * channels):
                        start = term * channels * channels + group
                        sums = _product(_from_bias(zeros, 0), spectra, at, channels, channels, filters, start)
                        _store_four(products, at + group, channels, sums)
            for part in range(0, TILES * channels, 16):
                x, channel = left + part // channels * 4, part % channels
                for i in range(6):
                    _store_four(tile, 16 * i, 96, _gather_six(products, i * plane + part, 6 * plane))
                for j in range(min(4, height - top)):
                    _store_four(tile, 96 * j, 16, _gather_six(tile, 96 * j, 16))
                    for i in range(min(4, width - x)):
                        at = _offset(target, top + j, x + i) + channel
                        value = load(tile, 96 * j + 16 * i, 16) + load(bias, channel, 16)
                        value = value + load(target, at, 16) if adds else where(value > 0, value, 0)
                        store(target, at, value)


@kernel
def _read(
    tickets: Array, cues: Array, slopes: Array, details: Array, weights: Array, bias: Array, target: Array
) -> None:
    """target = `Fuser.read_cues` of the cues, plus `Fuser.read_blocks` of the slopes and each detail."""
    (height, width, known), count, channels = cues.shape, slopes.shape[2], len(bias)
    while True:
        y = take_ticket(tickets)
        if y >= height:
            return
        for left in range(0, width, 4):
            x = min(left, width - 4)
            pixel = y * width + x
            for group in range(0, channels, GROUP):
                sums = _product(_from_bias(bias, group), cues, pixel * known, known, known, weights, group)
                sums = _product(sums, slopes, pixel * count, count, count, weights, known * channels + group)
                for slot in range(LAYERS):
                    at = (slot * height * width + pixel) * count
                    start = (known + (slot + 1) * count) * channels
                    sums = _product(sums, details, at, count, count, weights, start + group)
                _store_four(target, _offset(target, y, x) + group, channels, sums)


@kernel
def _down(
    tickets: Array, fine: Array, weights: Array, bias: Array, coarse: Array, size: tuple[int, int]
) -> None:
    """coarse = a 2×2 convolution of `fine` with stride 2. `size` is the coarse one."""
    (height, width), pair, channels = size, 2 * fine.shape[2], len(bias)
    while True:
        y = take_ticket(tickets)
        if y >= height:
            return
        for x in range(0, width, 4):
            for group in range(0, channels, GROUP):
                sums = _from_bias(bias, group)
                for j in range(2):
                    at = _offset(fine, 2 * y + j, 2 * x)
                    sums = _product(sums, fine, at, pair, pair, weights, j * pair * channels + group)
                _store_four(coarse, _offset(coarse, y, x) + group, channels, sums)
        coarse[y + 1, width + 1 : width + 4] = 0


@kernel
def _up(
    tickets: Array, coarse: Array, weights: Array, bias: Array, fine: Array, size: tuple[int, int]
) -> None:
    """fine += a transposed 2×2 convolution of `coarse` with stride 2. `size` is the fine one."""
    (height, width), depth, channels = size, coarse.shape[2], len(bias)
    four = np.empty(4 * GROUP, np.float32)
    while True:
        y = take_ticket(tickets)
        if y >= height:
            return
        for left in range(0, width, 8):
            for part in range(0, 2 * channels, GROUP):
                x, group = left + part // channels, part % channels
                at, start = _offset(coarse, y // 2, x // 2), (y % 2 * 2 + x % 2) * depth * channels + group
                sums = _product(_from_bias(bias, group), coarse, at, depth, depth, weights, start)
                _store_four(four, 0, GROUP, sums)
                for i in range(min(4, (width - x + 1) // 2)):
                    at = _offset(fine, y, x + 2 * i) + group
                    store(fine, at, load(fine, at, GROUP) + load(four, i * GROUP, GROUP))


@kernel
def _blend(
    tickets: Array,
    features: Array,
    weights: Array,
    bias: Array,
    cues: Array,
    details: Array,
    luma: Array,
    trust: Array,
) -> None:
    """The heads, and the chain of gates in `Fuser`'s equation."""
    (height, width, count), depth, outputs = luma.shape, features.shape[2], len(bias)
    heads, gates = np.empty(4 * outputs, np.float32), np.empty(16, np.float32)
    while True:
        y = take_ticket(tickets)
        if y >= height:
            return
        for left in range(0, width, 4):
            for group in range(0, outputs, GROUP):
                at = _offset(features, y, left)
                sums = _product(_from_bias(bias, group), features, at, depth, depth, weights, group)
                _store_four(heads, group, outputs, sums)
            for x in range(left, min(left + 4, width)):
                doubt = np.float32(0)
                for k in range(0, count, 16):
                    head, at = (x - left) * outputs + k, (y * width + x) * count + k
                    value = load(heads, head + (LAYERS + 1) * count, 16)
                    unused = value * 0 + 1
                    for slot in range(LAYERS):
                        if cues[y, x, CONTEXT + slot * CUES] > 0:
                            logit = load(heads, head + slot * count, 16)
                            odds = exp_negative(magnitude(logit))
                            gate = where(logit < 0, odds, 1) / (1 + odds)
                            value = value + gate * (load(details, slot * luma.size + at, 16) - value)
                            unused = unused * (1 - gate)
                    store(luma, at, value + load(heads, head + LAYERS * count, 16))
                    store(gates, 0, unused)
                    doubt += gates.sum()
                trust[y, x] = 1 - doubt / count
