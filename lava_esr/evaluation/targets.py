"""Studies on simulated test targets: codes to read, an edge to locate, and a blinking light to keep."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from lava_esr.errors import InputError
from lava_esr.evaluation import baselines
from lava_esr.evaluation.frames import Windows, bicubic, event_frames, model_frames
from lava_esr.evaluation.pairs import Pair, own_pair
from lava_esr.evaluation.protocols import Figures, mean_scores
from lava_esr.events.array import Events, check_whole
from lava_esr.events.simulator import Image, Sensor, random_sensor, simulate
from lava_esr.models import ModelLike, load
from lava_esr.network import Model
from lava_esr.upscaler import upscale

Floats = NDArray[np.float64]

SIDE = 32  # of the fine sensor
TRAVEL = 0.25  # fine pixels between two frames
CLEAN = Sensor(mismatch=0, refractory_us=0, bandwidth_hz=0, noise_hz=0, hot_share=0)
CODE_CELLS = 6
CODE_DARK, CODE_GROUND, CODE_BRIGHT = 0.15, 0.37, 0.9
DARK, BRIGHT = 0.3, 0.66  # of the edge and the light: three thresholds of `CLEAN` apart
EDGE_BORDER = 8  # fine pixels
LIGHT_RISE_US = 40


def _generator(seed: int, *numbers: int) -> np.random.Generator:
    return np.random.default_rng([3, check_whole("seed", seed, 0, 2**32), *numbers])


def _record(frames: Iterator[tuple[int, Image]], model: Model, sensor: Sensor, seed: int) -> Pair:
    truth, coarse = simulate(frames, (1, model.scale), sensor, int(seed))
    return own_pair(Pair(coarse, truth), model)


def _covered(edges: Floats) -> Floats:
    """(pixels, spans): the share of each fine pixel that lies between each two of the rising `edges`."""
    return np.diff(np.clip(edges - np.arange(SIDE)[:, None], 0, 1))


def _read_code(picture: Image, centres: Floats) -> NDArray[np.bool_]:
    """Sample the picture at the cells' centres, given as (y and x, cells). The brighter half are ones."""
    values = map_coordinates(picture, np.meshgrid(*(centres - 0.5), indexing="ij"), order=1)
    return np.asarray(values > np.median(values))


def _try_code(model: Model, random: np.random.Generator) -> dict[str, Figures]:
    code = random.permutation(np.arange(CODE_CELLS**2) % 2 == 0).reshape(CODE_CELLS, CODE_CELLS)
    contrast = np.where(code, CODE_BRIGHT, CODE_DARK) - CODE_GROUND
    cell = random.uniform(1.75, 3)
    speed = random.uniform(60, 300) / 1e6  # fine pixels a µs
    angle = random.uniform(0, 2 * np.pi)
    velocity = speed * np.array([[np.sin(angle)], [np.cos(angle)]])
    # The code starts outside the sensor, and is read as it passes the middle.
    read_us = int((SIDE / 2 + 2 + cell * CODE_CELLS / 2) / np.abs(velocity).max())
    edges = SIDE / 2 + random.uniform(-2, 2, (2, 1)) + cell * (np.arange(CODE_CELLS + 1) - CODE_CELLS / 2)

    def frames() -> Iterator[tuple[int, Image]]:
        for t_us in range(0, read_us + 60_000, int(TRAVEL / speed)):
            rows, columns = map(_covered, edges + velocity * (t_us - read_us))
            yield t_us, (CODE_GROUND + rows @ contrast @ columns.T).astype(np.float32)

    sensor = random_sensor(random)
    pair = _record(frames(), model, sensor, int(random.integers(2**31)))
    so_far = Windows(0, read_us)
    pictures = {
        "bicubic": bicubic(event_frames(pair.coarse, so_far), model.scale),
        "upscaled": event_frames(upscale(pair.coarse, model), so_far),
        "upscaled frames": model_frames(pair.coarse, model, so_far),
        "true": event_frames(pair.truth, so_far),
    }
    lag_us = 1e6 / (2 * np.pi * sensor.bandwidth_hz)
    centres = edges[:, :-1] + cell / 2 - velocity * lag_us
    right = {name: _read_code(picture, centres) == code for name, (picture,) in pictures.items()}
    return {name: {"read": float(each.all()), "cells_right": each.mean()} for name, each in right.items()}


def read_codes(model: ModelLike, codes: int = 300, seed: int = 0) -> dict[str, Figures]:
    """Read moving 6x6 codes, with cells of 1.75 to 3 fine pixels, from the sum of each stream's events.

    Args:
        model: A shipped model's name, a file or a loaded model.
        codes: How many codes to try, each with its own speed, direction and sensor.
        seed: The same seed gives every model the same codes and sensors.

    Returns:
        For "bicubic", "upscaled", "upscaled frames" and "true": the share of codes `read` with no error,
        and the share of `cells_right`.

    Raises:
        InputError: `codes` is under 1, or `seed` is negative.
    """
    model = load(model)
    numbers = range(check_whole("codes", codes, 1, 10**6))
    return mean_scores([_try_code(model, _generator(seed, 0, number)) for number in numbers])


def _edge_figures(events: Events, axis: str, polarity: int, velocity: float, scale: int) -> Figures:
    """`velocity` is along `axis`, in fine pixels a µs. A pixel's time is the mean of its events'."""
    events = events[events["p"] == polarity]
    pixels = events["y" if axis == "x" else "x"].astype(np.int64) * SIDE + events[axis]
    inside = np.s_[EDGE_BORDER:-EDGE_BORDER, EDGE_BORDER:-EDGE_BORDER]
    sums, counts = (
        np.bincount(pixels, weights, SIDE**2).reshape(SIDE, SIDE)[inside] for weights in (events["t"], None)
    )
    positions = np.ma.masked_where(counts == 0, velocity * sums / np.maximum(counts, 1))
    gaps = np.ma.diff(positions.reshape(len(positions), -1, scale))
    errors = positions - np.arange(positions.shape[1])
    return {
        "delay_share": float(gaps.mean()) if gaps.count() else 0.0,
        "error_px": float(errors.std()) if errors.count() else math.nan,
        "events_per_pixel": float(counts.mean()),
    }


def _try_edge(
    model: Model, speed: float, axis: str, sign: int, polarity: int, seed: int
) -> dict[str, Figures]:
    before, after = (DARK, BRIGHT) if polarity else (BRIGHT, DARK)

    def frames() -> Iterator[tuple[int, Image]]:
        for position in np.arange(-1, SIDE + 1, TRAVEL):
            line = before + (after - before) * _covered(np.array([-1, position]))[::sign]
            frame = np.broadcast_to(line.T if axis == "x" else line, (SIDE, SIDE))
            yield round((position + 1) / speed * 1e6), frame.astype(np.float32)

    pair = _record(frames(), model, CLEAN, seed)
    streams = {
        "copy": baselines.copy(pair.coarse, model.scale),
        "upscaled": upscale(pair.coarse, model).events,
        "true": pair.truth.events,
    }
    velocity = sign * speed / 1e6
    return {
        name: _edge_figures(each, axis, polarity, velocity, model.scale) for name, each in streams.items()
    }


def locate_edges(
    model: ModelLike, speeds: Sequence[float] = (50, 100, 200, 300), seed: int = 0
) -> dict[str, Figures]:
    """Time a clean edge as it crosses the sub-pixels, in four directions and with both polarities.

    Args:
        model: A shipped model's name, a file or a loaded model.
        speeds: In fine pixels a second, from 1 to 100,000.
        seed: It decides where between two events each pixel starts.

    Returns:
        For "copy", "upscaled" and "true": `delay_share`, the delay between neighbouring sub-pixels over the
        true delay, with its `lowest` and `highest` among the speeds; `error_px`, the deviation of the
        edge's position in fine pixels; and `events_per_pixel`.

    Raises:
        InputError: A speed is out of range, or `seed` is negative.
    """
    model, random = load(model), _generator(seed, 1)
    if not (len(speeds) and all(1 <= speed <= 100_000 for speed in speeds)):
        raise InputError(f"an edge's speeds cannot be {list(speeds)}; give from 1 to 100,000 pixels a second")
    cases = list(product("xy", (1, -1), (1, 0)))
    by_speed = [
        mean_scores([_try_edge(model, speed, *case, int(random.integers(2**31))) for case in cases])
        for speed in speeds
    ]
    scores = mean_scores(by_speed)
    for name, figures in scores.items():
        shares = [each[name]["delay_share"] for each in by_speed]
        scores[name] = {
            "delay_share": figures["delay_share"],
            "lowest": min(shares),
            "highest": max(shares),
        } | figures
    return scores


def _try_light(model: Model, width: int, frequency_hz: float, random: np.random.Generator) -> Figures:
    off = np.full((SIDE // 2, SIDE // 2), DARK, np.float32)
    on = off.copy()
    on[6 : 6 + width, 6 : 6 + width] = BRIGHT
    period_us = 1e6 / frequency_hz
    switches_us = np.arange(2 * max(5, math.ceil(frequency_hz / 5))) * period_us / 2 + random.uniform(0, 4000)

    def frames() -> Iterator[tuple[int, Image]]:
        for number, t_us in enumerate(switches_us):
            yield int(t_us), on if number % 2 else off
            yield int(t_us) + LIGHT_RISE_US, off if number % 2 else on

    (coarse,) = simulate(frames(), (1,), CLEAN, int(random.integers(2**31)))
    events = upscale(coarse, model).events
    figures = {
        "events_per_input": len(events) / len(coarse),
        "on_share": events["p"].sum() / max(len(events), 1),
    }
    for name, polarity in (("on_lock", 1), ("off_lock", 0)):
        phases = 2 * np.pi * events["t"][events["p"] == polarity] / period_us
        figures[name] = abs(np.exp(1j * phases).sum()) / max(len(phases), 1)
    return {name: float(value) for name, value in figures.items()}


def follow_light(
    model: ModelLike, frequencies_hz: Sequence[float] = (5, 30, 120, 500, 2000), seed: int = 0
) -> dict[str, Figures]:
    """Upscale a clean sensor's view of a square LED, 1, 2 and 3 input pixels wide, that blinks.

    Args:
        model: A shipped model's name, a file or a loaded model.
        frequencies_hz: From 0.1 to 10,000.
        seed: It decides the light's phase, and where between two events each pixel starts.

    Returns:
        For each case, named as "2 px, 500 Hz": `events_per_input`, `on_share`, and `on_lock` and `off_lock`.
        A lock is the length of the mean unit vector of that polarity's phases, or 0 if it has no events.

    Raises:
        InputError: A frequency is out of range, or `seed` is negative.
    """
    model, random = load(model), _generator(seed, 2)
    if not (len(frequencies_hz) and all(0.1 <= each <= 10_000 for each in frequencies_hz)):
        raise InputError(f"a light cannot blink at {list(frequencies_hz)} Hz; give from 0.1 to 10,000")
    return {
        f"{width} px, {frequency_hz:g} Hz": _try_light(model, width, frequency_hz, random)
        for width, frequency_hz in product((1, 2, 3), frequencies_hz)
    }
