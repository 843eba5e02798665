"""Settling the sensor's size, and whether pixels count from 1, where a file does not state them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import MAX_SIDE, Block, Size, check_size
from lava_esr.events.blocks import surveyed
from lava_esr.events.formats.source import Hints, OpenedFile
from lava_esr.events.formats.tables.columns import NAME_THEM
from lava_esr.events.kernels import move

KNOWN_SIZES = {
    *((34, 34), (128, 128), (240, 180), (304, 240), (320, 240), (320, 320)),
    *((346, 260), (640, 480), (1280, 720), (1280, 800), (1280, 960)),
}
TELLING_EVENTS = 5  # with this many in row 1 and in column 1, none in row 0 and column 0 is no accident

Blocks = Callable[[], Iterable[Block]]  # starts a pass over the file


@dataclass(frozen=True)
class PixelGrid:
    """The size, the number that pixels count from, and what was inferred, for the user to see."""

    size: Size
    origin: int
    notes: tuple[str, ...] = ()

    def from_zero(self, block: Block) -> Block:
        """Make the block's pixels count from 0, in place."""
        if self.origin == 0:
            return block
        if min(block.extent.left, block.extent.top) == 0:
            raise InputError("it has an x or y of 0, so its pixels do not count from 1; drop --origin 1")
        move(block.events, -1)
        return surveyed(block.events)


def stated_grid(source: OpenedFile, hints: Hints) -> PixelGrid | None:
    """The sensor, if the file and the user leave nothing open."""
    size, origin = hints.size or source.size, _stated_origin(source, hints)
    return None if size is None or origin is None else PixelGrid(check_size(size), origin)


def inferred_grid(source: OpenedFile, hints: Hints, blocks: Blocks) -> PixelGrid:
    """Settle the rest from the pixels that the events span, which takes a pass over them."""
    size, origin, notes = hints.size or source.size, _stated_origin(source, hints), []
    low, high, count = (MAX_SIDE, MAX_SIDE), (0, 0), 0
    for events, extent in blocks():
        low = min(low[0], extent.left), min(low[1], extent.top)
        high = max(high[0], extent.right), max(high[1], extent.bottom)
        count += len(events)
    if count and source.axes_assumed and not _fits(high, size) and _sideways(high, size):
        raise InputError(f"it has no header, and its y seems to come before its x; {NAME_THEM}")
    if origin is None:
        origin = _origin(blocks, low, high, {size} if size else KNOWN_SIZES) if count else 0
        if origin:
            notes.append("its pixels count from 1 and are moved to 0, which --origin 0 prevents")
    span = max(high[0] + 1 - origin, 1), max(high[1] + 1 - origin, 1)
    size = size or next((usual for usual in source.usual_sizes if _fits(span, usual)), None)
    if size is None and count == 0:
        raise InputError("it holds no events and states no sensor size; give --size WxH")
    if size is None:
        notes.append(f"it states no sensor size; its events span {span[0]}x{span[1]}, which --size overrides")
    return PixelGrid(check_size(size or span), origin, tuple(notes))


def _stated_origin(source: OpenedFile, hints: Hints) -> int | None:
    """Only a table that states no size may count from 1 unannounced."""
    return 0 if hints.origin is None and not (source.table and source.size is None) else hints.origin


def _fits(high: Size, size: Size | None) -> bool:
    return size is not None and high[0] <= size[0] and high[1] <= size[1]


def _sideways(high: Size, size: Size | None) -> bool:
    """Whether the events cover, or nearly, a sensor that has been turned on its side."""
    sizes = {size} if size else KNOWN_SIZES
    return high[0] < high[1] and any(_fits(high, (h, w)) and high[1] > max(h, 0.9 * w) for w, h in sizes)


def _origin(blocks: Blocks, low: Size, high: Size, sizes: set[Size]) -> int:
    if min(low) == 0:
        return 0
    if high in sizes or (len(sizes) == 1 and any(high[0] == w or high[1] == h for w, h in sizes)):
        return 1
    if low == (1, 1) and _fire_in_row_and_column_one(blocks):
        raise InputError("its x and y start at 1, so pixels may count from 1; give --origin 0 or --origin 1")
    return 0


def _fire_in_row_and_column_one(blocks: Blocks) -> bool:
    counts = np.zeros(2, int)
    for events, _ in blocks():
        counts += [np.count_nonzero(events[axis] == 1) for axis in "xy"]
        if counts.min() >= TELLING_EVENTS:
            return True
    return False
