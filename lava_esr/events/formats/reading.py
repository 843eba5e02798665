"""From a format's `OpenedFile` to checked events on a settled sensor and in time order, streamed or whole."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import Block, Events, Recording, concatenate
from lava_esr.events.blocks import Rows, surveyed
from lava_esr.events.clock import in_time_order
from lava_esr.events.formats.pixel_grid import Blocks, inferred_grid, stated_grid
from lava_esr.events.formats.source import DamagedFileError, Hints, OpenedFile
from lava_esr.events.stream import EventStream

KEPT_EVENTS = 1 << 22
MAX_ROOM_EVENTS = 1 << 27  # room that no event fills is never touched, so it takes no memory

log = logging.getLogger(__name__)


def stream_of(
    path: Path,
    source: OpenedFile,
    hints: Hints,
    keep_events: float = KEPT_EVENTS,
    kept: list[Block] | None = None,
) -> EventStream:
    """The source's events on a settled sensor and in time order. `kept` are its blocks, if already read."""
    with naming(path):
        sensor = stated_grid(source, hints)
        if sensor is None:
            passes = _Passes(partial(_read_blocks, source, hints.salvage), keep_events, kept)
            sensor, kept = inferred_grid(source, hints, passes), passes.kept
        kept = kept and list(map(sensor.from_zero, kept))
    for note in (*source.notes, *sensor.notes):
        log.warning("%s: %s", path, note)

    def chunks() -> Iterator[Events]:
        blocks = map(sensor.from_zero, _read_blocks(source, hints.salvage)) if kept is None else kept
        with naming(path):
            yield from in_time_order(blocks, sensor.size, source.period_us, hints.on_reset)

    return EventStream(sensor.size, chunks)


def recording_of(path: Path, source: OpenedFile, hints: Hints) -> Recording:
    rows, file_bytes, loaded = source.chunks, path.stat().st_size, None
    if isinstance(rows, Rows) and rows.count <= file_bytes:  # a larger count may be false
        with suppress(InputError):  # the stream then finds the first fault, and can salvage
            loaded = rows.load()
    if loaded is None:
        return stream_of(path, source, hints, math.inf).collect(min(file_bytes // 2, MAX_ROOM_EVENTS))
    events, blocks = loaded
    stream = stream_of(path, source, hints, math.inf, blocks)
    chunks = list(stream)
    # A chunk is elsewhere if it had to be sorted or unwrapped.
    in_place = all(np.may_share_memory(chunk, events) for chunk in chunks)
    return Recording(events if in_place else concatenate(chunks), stream.size)


class _Passes:
    """Passes over a file's blocks. Those of a whole pass of up to `keep_events` are kept for the next."""

    def __init__(self, read: Blocks, keep_events: float, kept: list[Block] | None) -> None:
        self.read, self.keep_events, self.kept = read, keep_events, kept

    def __call__(self) -> Iterator[Block]:
        if self.kept is not None:
            yield from self.kept
            return
        blocks, count = [], 0
        for block in self.read():
            count += len(block.events)
            blocks.append(block)
            if count > self.keep_events:
                blocks.clear()
            yield block
        self.kept = blocks if count <= self.keep_events else None


def _read_blocks(source: OpenedFile, salvage: bool) -> Iterator[Block]:
    try:
        yield from map(surveyed, source.chunks())
    except DamagedFileError as error:
        if not salvage:
            raise InputError(f"{error}; --salvage keeps the events before that") from error
        log.warning("%s; only the events before that are kept", error)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        remedy = (
            "; copy or save it again" if isinstance(error, DamagedFileError) and ";" not in str(error) else ""
        )
        raise InputError(f"{path}: {error}{remedy}") from error
