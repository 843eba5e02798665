"""An event sensor, simulated: brightness frames in, events out.

A pixel low-pass filters its log brightness, and sends an event each time that moves one threshold away from
the level of its last event. Brightness is linear between frames, which gives each event its own microsecond.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lava_esr.errors import InputError
from lava_esr.events.array import (
    EVENT_DTYPE,
    MAX_SIDE,
    MAX_TIME_US,
    Events,
    Recording,
    Size,
    as_events,
    check_size,
    check_whole,
    concatenate,
    make_events,
    no_events,
    sort_by_time,
)
from lava_esr.native.simd import kernel

Image = NDArray[np.float32]  # (height, width) brightness from 0 to 1
Row = NDArray[np.float32]  # a value for each pixel, one line of the sensor after another
Frames = Iterable[tuple[int, Image]]  # with times in µs

DARK_LEVEL = 0.02  # added before the logarithm: the photodiode's dark current
MAX_BRIGHTNESS = float(np.finfo(np.float32).max)
MAX_NOISE_EVENTS = 1 << 26  # between two frames
SETTING_RANGES = {"threshold": (0.01, 10), "mismatch": (0, 1), "hot_share": (0, 1)}


@dataclass(frozen=True)
class Sensor:
    """The settings of a simulated sensor. One outside its range raises `InputError`.

    Attributes:
        threshold: The step of log brightness that gives an event, from 0.01 to 10.
        mismatch: The thresholds' spread over pixels and polarities, as a share of their mean.
        refractory_us: Crossings this soon after a pixel's last event are lost.
        bandwidth_hz: The corner of each pixel's low-pass filter, or 0 for no filter.
        noise_hz: Stray events a second of each pixel.
        hot_share: The share of pixels that send ON events whatever they see.
        hot_hz: The events a second of each such pixel.
    """

    threshold: float = 0.25
    mismatch: float = 0.1
    refractory_us: int = 200
    bandwidth_hz: float = 300.0
    noise_hz: float = 0.1
    hot_share: float = 1e-4
    hot_hz: float = 200.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            low, high = SETTING_RANGES.get(name, (0, 1_000_000))
            if not low <= value <= high:
                raise InputError(f"a sensor's {name} cannot be {value}; give from {low} to {high:,}")


@kernel
def _filter(before: Row, after: Row, memory: np.float32, level: Row, limits: Image) -> NDArray[np.bool_]:
    """Low-pass `after` in place, and tell which pixels are then a threshold away from their level."""
    due = np.empty(len(after), np.bool_)
    for pixel in range(len(after)):
        after[pixel] += (before[pixel] - after[pixel]) * memory
        change = after[pixel] - level[pixel]
        due[pixel] = (change >= limits[1, pixel]) | (-change >= limits[0, pixel])
    return due


@kernel
def _cross(
    pixels: NDArray[np.int64],
    before: Row,
    after: Row,
    level: Row,
    limits: Image,
    blind_us: NDArray[np.int64],
    width: int,
    times: tuple[int, int, int],
) -> Events:
    """The events of `pixels` between two frames. `times` is the start, the span and the refractory time."""
    start_us, span_us, refractory_us = times
    most = 0
    for pixel in pixels:
        change = after[pixel] - level[pixel]
        most += int(max(change / limits[1, pixel], -change / limits[0, pixel]) * np.float32(1.001))
    events, count = np.empty(most, EVENT_DTYPE), 0
    for pixel in pixels:
        p = int(after[pixel] > level[pixel])
        while abs(after[pixel] - level[pixel]) >= limits[p, pixel] and count < most:
            level[pixel] += (2 * p - 1) * limits[p, pixel]
            part = (level[pixel] - before[pixel]) / (after[pixel] - before[pixel])
            t = start_us + int((min(part, 1) if part > 0 else 0) * (span_us - 1))
            if t >= blind_us[pixel]:
                event = events[count]
                event["t"], event["x"], event["y"], event["p"] = t, pixel % width, pixel // width, p
                blind_us[pixel], count = t + refractory_us, count + 1
    return events[:count]


class Simulator:
    """One sensor with its state. The same seed and frames give the same events."""

    def __init__(self, size: Size, sensor: Sensor = Sensor(), seed: int = 0) -> None:
        self.size = check_size(size)
        self.sensor = sensor
        width, height = self.size
        self._random = np.random.default_rng(check_whole("the seed", seed, 0, 1 << 128))
        spread = self._random.normal(1, sensor.mismatch, (2, height * width)).clip(0.3, 3)
        self._limits = (sensor.threshold * spread).astype(np.float32)
        self._hot = np.flatnonzero(self._random.random(width * height) < sensor.hot_share)
        self._blind_us = np.full(height * width, np.iinfo(np.int64).min)
        self._time_us: int | None = None

    def push(self, t_us: int, frame: Image) -> Events:
        """The sorted events from the last frame's time up to, but not including, `t_us`."""
        t_us = check_whole("a frame's time in µs", t_us, -MAX_TIME_US, MAX_TIME_US)
        if frame.shape != self.size[::-1] or not 0 <= frame.min() <= frame.max() <= MAX_BRIGHTNESS:
            raise InputError(
                f"a frame must be {self.size[0]}x{self.size[1]} finite brightness values, none below 0"
            )
        signal = np.log(frame + DARK_LEVEL, dtype=np.float32).ravel()
        if self._time_us is None:
            # A running sensor's pixels are each somewhere between two events.
            phase = self._random.uniform(-0.5, 0.5, signal.shape) * self._limits.min(0)
            self._level = (signal + phase).astype(np.float32)
            self._time_us, self._signal = t_us, signal
            return no_events()
        span_us = t_us - self._time_us
        if span_us <= 0:
            raise InputError(f"frame times must rise, but {t_us} µs follows {self._time_us} µs")
        bandwidth_hz = self.sensor.bandwidth_hz or np.inf
        memory = np.float32(np.exp(-2e-6 * np.pi * bandwidth_hz * span_us))
        before, level, limits = self._signal, self._level, self._limits
        pixels = np.flatnonzero(_filter(before, signal, memory, level, limits))
        times = self._time_us, span_us, int(self.sensor.refractory_us)
        events = _cross(pixels, before, signal, level, limits, self._blind_us, self.size[0], times)
        events = concatenate([events, self.noise(self._time_us, span_us)])
        self._time_us, self._signal = t_us, signal
        return sort_by_time(events)

    def noise(self, start_us: int, span_us: int) -> Events:
        """The stray events and the hot pixels' events of a span of time, in no order."""
        random, pixels = self._random, self._blind_us.size
        rate_hz = self.sensor.noise_hz * pixels + self.sensor.hot_hz * len(self._hot)
        if rate_hz == 0:
            return no_events()
        if rate_hz * 1e-6 * span_us > MAX_NOISE_EVENTS:
            raise InputError(
                f"noise would make over {MAX_NOISE_EVENTS:,} events between two frames; "
                "lower noise_hz or hot_share"
            )
        stray = random.integers(pixels, size=random.poisson(self.sensor.noise_hz * 1e-6 * span_us * pixels))
        hot = np.repeat(self._hot, random.poisson(self.sensor.hot_hz * 1e-6 * span_us, len(self._hot)))
        y, x = np.divmod(np.concatenate([stray, hot]), self.size[0])
        p = np.concatenate([random.integers(2, size=len(stray)), np.ones(len(hot), int)])
        return make_events(start_us + random.integers(span_us, size=len(x)), x, y, p)


def coarsen(frame: Image, scale: int) -> Image:
    """What pixels `scale` times as wide would see. A last, partial row or column of them is left out."""
    scale = check_whole("a scale", scale, 1, MAX_SIDE)
    if np.ndim(frame) != 2 or (frame := np.asarray(frame)).dtype.kind not in "biuf":
        raise InputError("a frame must be brightness values of shape (height, width)")
    if scale == 1:
        return frame
    if scale > min(frame.shape):
        raise InputError(f"pixels {scale} times as wide do not fit the frame; give a larger size")
    height, width = (side // scale * scale for side in frame.shape)
    parts = [frame[y:height:scale, x:width:scale] for y in range(scale) for x in range(scale)]
    return (np.sum(parts, axis=0) / scale**2).astype(np.float32)


def simulate_chunks(
    frames: Frames, scales: tuple[int, ...], sensor: Sensor, seed: int
) -> Iterator[list[Recording]]:
    """For each frame, the new events of one sensor for each scale: 1 has the frames' size, 2 half of it."""
    simulators: list[Simulator] = []
    for t_us, frame in frames:
        views = [coarsen(frame, scale) for scale in scales]
        simulators = simulators or [
            Simulator((view.shape[1], view.shape[0]), sensor, seed * 64 + scale)
            for view, scale in zip(views, scales, strict=True)
        ]
        yield [
            Recording(each.push(t_us, view), each.size) for each, view in zip(simulators, views, strict=True)
        ]


def simulate(
    frames: Frames,
    scales: tuple[int, ...] = (1,),
    sensor: Sensor = Sensor(),
    seed: int = 0,
) -> list[Recording]:
    """Show one scene to one or more simulated sensors.

    Args:
        frames: Pairs of a time in µs, which must rise, and a (height, width) array of brightness from 0 to 1.
        scales: For each sensor, how many of the frames' pixels one of its own is wide.
        sensor: The settings of all the sensors. Each draws its own imperfections.
        seed: The same seed and frames give the same events.

    Returns:
        A recording for each scale.

    Raises:
        InputError: There are no frames, or a frame, time or scale is not as above.

    Example:
        >>> fine, coarse = simulate(demo_scene((64, 48)).frames(50_000), scales=(1, 2))
    """
    by_sensor = list(zip(*simulate_chunks(frames, scales, sensor, seed), strict=True))
    if not by_sensor:
        raise InputError("there are no frames to simulate")
    return [Recording(concatenate(part.events for part in parts), parts[0].size) for parts in by_sensor]


@kernel
def _integrate(events: Events, scale: int, charge: NDArray[np.int64]) -> NDArray[np.bool_]:
    fired = np.zeros(len(events), np.bool_)
    for index, event in enumerate(events):
        place = event["y"] // scale, event["x"] // scale
        charge[place] += 2 * event["p"] - 1
        if abs(charge[place]) >= scale * scale:
            charge[place], fired[index] = 0, True
    return fired


def integrate_and_fire(events: Events, size: Size, scale: int) -> Events:
    """A real recording as larger pixels would have seen it: one event for each net `scale` ** 2 of theirs."""
    width, height = check_size(size)
    scale = check_whole("a scale", scale, 1, MAX_SIDE)
    events = as_events(events, size)
    charge = np.zeros((height // scale + 1, width // scale + 1), np.int64)
    coarse = events[_integrate(events, scale, charge)]
    coarse["x"] //= scale
    coarse["y"] //= scale
    return coarse


def log_uniform(random: np.random.Generator, least: float, most: float) -> float:
    """A number whose logarithm is drawn evenly."""
    return float(np.exp(random.uniform(np.log(least), np.log(most))))


def random_sensor(random: np.random.Generator) -> Sensor:
    """A sensor drawn from the range of real ones."""

    return Sensor(
        threshold=log_uniform(random, 0.18, 0.6),
        mismatch=random.uniform(0.03, 0.25),
        refractory_us=int(log_uniform(random, 50, 3000)),
        bandwidth_hz=log_uniform(random, 40, 1500),
        noise_hz=log_uniform(random, 0.02, 2),
        hot_share=log_uniform(random, 1e-5, 1e-3),
    )
