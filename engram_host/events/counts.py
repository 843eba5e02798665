"""Events as images of counts, and the change in brightness that one event stands for."""

import cv2
import numpy as np

from engram_host.observations import Array, Size
from lava_esr.errors import InputError
from lava_esr.events.array import Events, as_events, check_size
from lava_esr.events.simulator import DARK_LEVEL
from lava_esr.native.simd import kernel

DARK = 255 * DARK_LEVEL
PACKET = 1 << 16


def to_log(luma: Array) -> Array:
    return np.log(luma + np.float32(DARK))


def from_log(level: Array) -> Array:
    return (np.exp(np.minimum(level, 6)) - np.float32(DARK)).clip(0, 255)


@kernel
def _tally(events: Events, edges_us: Array, counts: Array) -> Array:
    """Count the events between the edges, and return the indices of the later ones."""
    for event in events:
        part = np.searchsorted(edges_us, event["t"], side="right") - 1
        if 0 <= part < len(counts):
            counts[part, event["y"], event["x"], 0] += 2 * event["p"] - 1
            counts[part, event["y"], event["x"], 1] += 1
    return np.flatnonzero(events["t"] >= edges_us[-1])


class EventQueue:
    """Packets that wait for the next wide frame."""

    def __init__(self) -> None:
        self.size: Size | None = None
        self._packets: list[tuple[int, Events]] = []  # each with its earliest time

    def push(self, events: object, size: Size) -> None:
        if self.size not in (None, check_size(size)):
            raise InputError(
                f"the event sensor changed size from {self.size} to {size}; use one stage a sensor"
            )
        self.size = check_size(size)
        checked = as_events(events, self.size)
        for start in range(0, len(checked), PACKET):
            packet = checked[start : start + PACKET].copy()
            self._packets.append((int(packet["t"].min()), packet))

    def take(self, edges_us: list[int]) -> Array:
        """Remove the events before the last edge, and count those after the first.

        The result is (len(edges_us) - 1, height, width, 2): the signed sum, and the number of events.
        """
        assert self.size is not None
        counts = np.zeros((len(edges_us) - 1, self.size[1], self.size[0], 2), np.float32)
        waiting = []
        for first_us, packet in self._packets:
            if first_us >= edges_us[-1]:
                waiting.append((first_us, packet))
            elif len(later := packet[_tally(packet, np.array(edges_us, np.int64), counts)]):
                waiting.append((edges_us[-1], later))
        self._packets = waiting
        return counts


def per_wide_pixel(counts: Array, shape: tuple[int, ...], side: int = 1) -> Array:
    """One count image as `side` × `side` cells to a wide pixel. A cell holds what the whole wide pixel would
    count at the cell's density."""
    height, width = shape[0] * side, shape[1] * side
    density = counts.shape[0] * counts.shape[1] / (shape[0] * shape[1])
    method = cv2.INTER_AREA if counts.shape[1] >= width else cv2.INTER_NEAREST_EXACT
    return cv2.resize(counts, (width, height), interpolation=method) * np.float32(density)


class ContrastFit:
    """A running least-squares fit of the change in log brightness to the signed count.

    The fit absorbs the sensor's threshold, its polarity convention and any upscaling.
    """

    def __init__(self) -> None:
        self._sums = np.zeros(3)  # count², count × change, change²

    def update(self, signed: Array, change: Array) -> None:
        signed, change = (cv2.blur(plane, (3, 3)).ravel() for plane in (signed, change))
        change = change * (np.abs(signed) > 0.25)  # frame noise is not the events' fault
        signed = signed * (np.abs(signed) > 0.25)
        self._sums = 0.95 * self._sums + [np.sum(signed**2), np.sum(signed * change), np.sum(change**2)]

    @property
    def step(self) -> float | None:
        """The change for one event, or None while events and frames do not agree."""
        counts, both, changes = self._sums
        return float(both / counts) if counts > 2 and both * both > 0.4 * counts * changes else None
