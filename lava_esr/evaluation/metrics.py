"""RMSE_ST and brightness-change PSNR, computed from events rather than dense voxels, and SSIM."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lava_esr.errors import InputError
from lava_esr.events.array import (
    ANY_SENSOR,
    MAX_TIME_US,
    Events,
    Recording,
    Size,
    as_events,
    check_size,
    check_whole,
)
from lava_esr.native.simd import inline, kernel

VOXEL_US = 1000
BLOCK_US = 50_000
CHANGE_WINDOWS_US = (5_000, 20_000, 50_000)

Plane = NDArray[Any]
Keys = NDArray[np.int64]  # the bits of each are, from the top: pixel, time, polarity, and 1 for the output


@dataclass(frozen=True)
class Score:
    """The two parts are roots too: rmse ** 2 = temporal ** 2 + spatial ** 2 for one recording."""

    rmse: float
    temporal: float
    spatial: float


@kernel
def _write_keys(events: Events, width: int, start_us: int, time_bits: int, side: int, keys: Keys) -> None:
    for index, event in enumerate(events):
        pixel, t_us = np.int64(event["y"]) * width + event["x"], event["t"] - start_us
        keys[index] = 4 * ((pixel << time_bits) + t_us) + 2 * event["p"] + side


@inline
def _pixel_and_time(key: int, time_bits: int) -> tuple[int, int]:
    return key >> (time_bits + 2), (key >> 2) & ((1 << time_bits) - 1)


@inline
def _bin(t_us: int, bin_us: int) -> int:
    """Unsigned division spares the corrections for a negative time."""
    return int(np.int64(np.uint64(t_us) // np.uint64(bin_us)))


@kernel
def _voxel_errors(keys: Keys, time_bits: int, phase_us: int, bin_us: int) -> tuple[int, int]:
    """The sums of squared differences of binary voxels, and of their counts in blocks.

    Both grow event by event: a step of s = ±1 in a difference d adds 2 s d + 1 to its square. The loop
    multiplies by 0 or 1 where a branch could not be predicted. `phase_us` is time 0's place in its block.
    """
    temporal = spatial = 0
    last_pixel = last_bin = last_block = -1
    filled = 0  # a bit for each polarity and side that has an event in this bin
    off_surplus = on_surplus = 0  # the output's voxels minus the true ones, in this block
    for key in keys:
        pixel, t_us = _pixel_and_time(key, time_bits)
        time_bin, block = _bin(t_us + phase_us, bin_us), _bin(t_us + phase_us, BLOCK_US)
        kind, on = key & 3, (key >> 1) & 1
        filled *= (pixel == last_pixel) & (time_bin == last_bin)
        off_surplus *= (pixel == last_pixel) & (block == last_block)
        on_surplus *= (pixel == last_pixel) & (block == last_block)
        last_pixel, last_bin, last_block = pixel, time_bin, block
        is_new, is_matched = 1 - ((filled >> kind) & 1), (filled >> (kind ^ 1)) & 1
        step = is_new * (2 * (key & 1) - 1)
        temporal += is_new * (1 - 2 * is_matched)
        spatial += 2 * step * (on_surplus if on else off_surplus) + is_new
        filled |= 1 << kind
        off_surplus, on_surplus = off_surplus + step * (1 - on), on_surplus + step * on
    return temporal, spatial


@kernel
def _change_errors(keys: Keys, time_bits: int, phase_us: int, window_us: int) -> tuple[int, int]:
    """The sum of squared differences of ON minus OFF counts in windows, and the largest true magnitude."""
    error = peak = difference = true_change = 0
    last_pixel = last_window = -1
    for key in keys:
        pixel, t_us = _pixel_and_time(key, time_bits)
        window = _bin(t_us + phase_us, window_us)
        if pixel != last_pixel or window != last_window:
            error, peak = error + difference**2, max(peak, abs(true_change))
            difference, true_change, last_pixel, last_window = 0, 0, pixel, window
        sign, is_output = (key & 2) - 1, key & 1
        difference += sign * (2 * is_output - 1)
        true_change += sign * (1 - is_output)
    return error + difference**2, max(peak, abs(true_change))


class Overlay:
    """An output and the truth in one list, sorted by pixel and time. Each measure is one pass over it."""

    def __init__(self, output: Events, truth: Events) -> None:
        output, truth = (as_events(events, ANY_SENSOR) for events in (output, truth))
        if len(truth) == 0:
            raise InputError("the true stream has no events; give one that spans at least two bins")
        streams = [truth, output] if len(output) else [truth]
        width, height = (max(int(events[axis].max()) for events in streams) + 1 for axis in "xy")
        self._true_us = int(truth["t"].min()), int(truth["t"].max())
        self._start_us = min(int(events["t"].min()) for events in streams)
        span_us = max(int(events["t"].max()) for events in streams) - self._start_us
        self._time_bits = span_us.bit_length()
        if (width * height) << self._time_bits > 2**61:
            raise InputError(
                f"the two streams span {span_us / 3.6e9:,.0f} hours, too long to score at {width}x{height}; "
                "check that they share a clock, or score a shorter part"
            )
        self._keys = np.empty(len(truth) + len(output), np.int64)
        for side, (events, keys) in enumerate(zip(streams, np.split(self._keys, [len(truth)]), strict=False)):
            _write_keys(events, width, self._start_us, self._time_bits, side, keys)
        has_event = np.zeros(width * height, np.bool_)
        has_event[self._keys[: len(truth)] >> (self._time_bits + 2)] = True
        self._true_pixels = int(np.count_nonzero(has_event))
        self._keys.sort()

    def _true_bins(self, bin_us: int) -> int:
        """From the truth's first bin to its last."""
        return self._true_us[1] // bin_us - self._true_us[0] // bin_us

    def rmse_st(self, bin_us: int = VOXEL_US) -> Score:
        if BLOCK_US % check_whole("bin_us", bin_us, 1, BLOCK_US):
            raise InputError(f"a bin must divide {BLOCK_US} µs, which {bin_us} µs does not")
        if self._true_bins(bin_us) == 0:
            raise InputError(f"the true stream must span at least two bins of {bin_us} µs to be scored")
        volume = self._true_bins(bin_us) * bin_us / 1000 * self._true_pixels
        errors = _voxel_errors(self._keys, self._time_bits, self._start_us % BLOCK_US, bin_us)
        temporal, spatial = (error / volume for error in errors)
        return Score((temporal + spatial) ** 0.5, temporal**0.5, spatial**0.5)

    def change_psnr(self, window_us: int, size: Size) -> float:
        window_us = check_whole("window_us", window_us, 1, MAX_TIME_US)
        size = check_size(size)
        squares, peak = _change_errors(self._keys, self._time_bits, self._start_us % window_us, window_us)
        error = squares / ((self._true_bins(window_us) + 1) * size[0] * size[1])
        return float(10 * np.log10(max(peak, 1) ** 2 / error)) if error else math.inf


def rmse_st(output: Events, truth: Events, bin_us: int = VOXEL_US) -> Score:
    """Compare two streams as binary voxels of (polarity, x, y, `bin_us`).

    The temporal part is the squared error of voxels, and the spatial part that of their counts in 50 ms
    blocks; bins and blocks lie on the streams' clock. Both are divided by the truth's span in
    milliseconds and by the number of pixels with a true event.
    """
    return Overlay(output, truth).rmse_st(bin_us)


def change_psnr(output: Events, truth: Recording, window_us: int) -> float:
    """PSNR in dB of brightness-change images: each pixel's ON minus OFF events in consecutive windows.

    The peak is the true images' largest magnitude. It shifts every method alike, so differences do not
    depend on it.
    """
    return Overlay(output, truth.events).change_psnr(window_us, truth.size)


def local_ssim(first: Plane, second: Plane, peak: float, mean: Callable[[Plane], Plane]) -> Plane:
    """The index of Wang et al. (2004) at each pixel, for values up to `peak`. `mean` is the local window."""
    a, b = mean(first), mean(second)
    product, squares = a * b, a * a + b * b
    covariance: Plane = mean(first * second) - product
    variances: Plane = mean(first * first + second * second) - squares
    low, high = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    return (2 * product + low) * (2 * covariance + high) / ((squares + low) * (variances + high))
