"""Untrained upscalers, which a model has to beat. Each maps a recording and a scale to events."""

import math
from collections.abc import Callable
from functools import cache, wraps

import numpy as np
from numpy.typing import NDArray

from lava_esr.decoders.placed import CreditRule
from lava_esr.decoders.readout import READOUT_ONE
from lava_esr.decoders.rows import EventsByRow
from lava_esr.events.array import (
    EVENT_DTYPE,
    Events,
    Recording,
    check_size,
    check_whole,
    checked,
    make_events,
    no_events,
    sort_by_time,
)
from lava_esr.events.kernels import put
from lava_esr.native.simd import kernel

STEP_US = 1000
TRACE_US = 6000
TRACE_END_US = 30 * TRACE_US  # it falls no further
FORGOTTEN_STEPS = 1000  # a longer silence leaves no more of a credit, and is shortened
MAX_SCALE = 7  # the credit rule has a bit for each sub-pixel

Method = Callable[[Recording, int], Events]


def _baseline(method: Method) -> Method:
    """Check the arguments, as the kernels do not."""

    @wraps(method)
    def with_checks(coarse: Recording, scale: int) -> Events:
        coarse = checked(coarse)
        scale = check_whole("scale", scale, 1, MAX_SCALE)
        check_size(side * scale for side in coarse.size)
        return method(coarse, scale)

    return with_checks


@kernel
def _emit(events: Events, numbers: NDArray[np.int16], scale: int) -> Events:
    """`numbers[event, sub-pixel]` copies of each event in each of its sub-pixels, which count row by row."""
    finer, count = np.empty(numbers.sum(), EVENT_DTYPE), 0
    for index, event in enumerate(events):
        for down in range(scale):
            for right in range(scale):
                for _ in range(numbers[index, down * scale + right]):
                    x, y = event["x"] * scale + right, event["y"] * scale + down
                    put(finer, count, event["t"], x, y, event["p"])
                    count += 1
    return finer


def _to_cells(events: Events, cells: NDArray[np.integer], scale: int) -> Events:
    return _emit(events, np.eye(scale**2, dtype=np.int16).take(cells, axis=0), scale)


def empty(coarse: Recording, scale: int) -> Events:
    return no_events()


@_baseline
def random(coarse: Recording, scale: int) -> Events:
    """Each event goes to a random sub-pixel."""
    return _to_cells(coarse.events, np.random.default_rng(0).integers(scale**2, size=len(coarse)), scale)


@kernel
def _take_turns(events: Events, size: tuple[int, int], cells: int) -> NDArray[np.int16]:
    turns, upcoming = np.empty(len(events), np.int16), np.zeros((2, size[1], size[0]), np.int16)
    for index, event in enumerate(events):
        place = event["p"], event["y"], event["x"]
        turns[index], upcoming[place] = upcoming[place], (upcoming[place] + 1) % cells
    return turns


@_baseline
def round_robin(coarse: Recording, scale: int) -> Events:
    """The events of each pixel and polarity go to its sub-pixels in turn."""
    return _to_cells(coarse.events, _take_turns(coarse.events, coarse.size, scale**2), scale)


@_baseline
def copy(coarse: Recording, scale: int) -> Events:
    """Each event goes to all of its sub-pixels."""
    return _emit(coarse.events, np.ones((len(coarse), scale**2), np.int16), scale)


def cubic_taps(scale: int) -> NDArray[np.float64]:
    """(scale, 5): the weight of each of five pixels at each sub-pixel of the middle one (Keys, a = -0.75)."""
    distance = np.abs((np.arange(scale)[:, None] + 0.5) / scale - 0.5 - np.arange(-2, 3))
    near, far = np.polyval([1.25, -2.25, 0, 1], distance), np.polyval([-0.75, 3.75, -6, 3], distance)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


@cache
def _decays() -> NDArray[np.float64]:
    """What is left of a trace after each number of microseconds."""
    return np.array([math.exp(-t_us / TRACE_US) for t_us in range(TRACE_END_US + 1)])


@kernel
def _interpolate_traces(
    events: Events, size: tuple[int, int], taps: NDArray[np.float64], decays: NDArray[np.float64]
) -> NDArray[np.float64]:
    """At each event's sub-pixels, the sum of exp(-|time apart| / TRACE_US) over the events around it."""
    scale, result = len(taps), np.zeros((len(events), len(taps) ** 2))
    around = np.empty((5, 5))
    for direction in (1, -1):
        level = np.zeros((2, size[1] + 4, size[0] + 4))
        stamp = np.zeros(level.shape, np.int64)
        for k in range(len(events)):
            index = k if direction == 1 else len(events) - 1 - k
            t, x, y, p = events[index]["t"], events[index]["x"], events[index]["y"], events[index]["p"]
            for row in range(5):
                for column in range(5):
                    place = np.uint64(p), np.uint64(y + row), np.uint64(x + column)  # spares a sign check
                    around[row, column] = level[place] * decays[min(abs(t - stamp[place]), TRACE_END_US)]
            level[p, y + 2, x + 2], stamp[p, y + 2, x + 2] = around[2, 2] + 1, t
            around[2, 2] += 0.5  # the event itself, once over both directions
            for down in range(scale):
                for right in range(scale):
                    total = result[index, down * scale + right]
                    for row in range(5):
                        for column in range(5):
                            total += around[row, column] * taps[down, row] * taps[right, column]
                    result[index, down * scale + right] = total
    return result


def _interpolated_shares(coarse: Recording, scale: int) -> NDArray[np.float64]:
    levels = np.maximum(_interpolate_traces(coarse.events, coarse.size, cubic_taps(scale), _decays()), 1e-6)
    shares: NDArray[np.float64] = levels / levels.sum(1, keepdims=True)
    return shares


@_baseline
def interpolated(coarse: Recording, scale: int) -> Events:
    """The placed decoder's credit rule, with shares from bicubic interpolation of a 6 ms trace."""
    if len(coarse) == 0:
        return no_events()
    steps = coarse["t"] // STEP_US
    steps = np.diff(steps, prepend=steps[0]).clip(max=FORGOTTEN_STEPS).cumsum()
    shortened = make_events(steps, coarse["x"], coarse["y"], coarse["p"])
    rows = EventsByRow.of(shortened, coarse.height, 0, 1)
    shares = _interpolated_shares(coarse, scale)[rows.origin]
    values = (1000 * READOUT_ONE * shares).astype(np.int32)  # so large that the softplus is linear
    return CreditRule(coarse.size, scale, greed=0.5, leak=0.02).place(coarse.events, rows, values, 0)


@kernel
def _round_with_carry(
    events: Events, amounts: NDArray[np.float64], size: tuple[int, int]
) -> NDArray[np.int16]:
    numbers, carry = np.empty(amounts.shape, np.int16), np.zeros((2, size[1], size[0], amounts.shape[1]))
    for index, event in enumerate(events):
        for cell in range(amounts.shape[1]):
            place = event["p"], event["y"], event["x"], cell
            numbers[index, cell] = np.floor(carry[place] + amounts[index, cell] + 0.5)
            carry[place] += amounts[index, cell] - numbers[index, cell]
    return numbers


@_baseline
def interpolated_copy(coarse: Recording, scale: int) -> Events:
    """As many events as copying gives, shared out as `interpolated` does."""
    numbers = _round_with_carry(coarse.events, scale**2 * _interpolated_shares(coarse, scale), coarse.size)
    return _emit(coarse.events, numbers, scale)


@_baseline
def poisson(coarse: Recording, scale: int) -> Events:
    """An approximation of Li, Li and Shi's method (2019), which the event paper compares with.

    As there, each fine pixel gets its event count from the upscaled count map, and its times from a Poisson
    process whose rate follows the coarse pixels around it. Here the map is upscaled bicubically, not by
    sparse coding, and the rate is those pixels' events blurred by 1 ms.
    """
    random, events, taps = np.random.default_rng(0), coarse.events, cubic_taps(scale)
    weights = np.einsum("ay,bx->yaxb", taps[:, ::-1], taps[:, ::-1]).reshape(5 * scale, 5 * scale).clip(min=0)
    rows, columns = np.unravel_index(
        random.choice(weights.size, len(events), p=weights.ravel() / weights.sum()), weights.shape
    )
    x = ((events["x"] - 2) * scale + columns).clip(0, coarse.width * scale - 1)
    y = ((events["y"] - 2) * scale + rows).clip(0, coarse.height * scale - 1)
    t = events["t"] + random.normal(0, STEP_US, len(events)).round().astype(np.int64)
    return sort_by_time(make_events(t, x, y, events["p"]))
