"""The .bin of N-MNIST and N-Caltech101: x, y, a polarity bit and 23 bits of time, in five bytes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numba import int64

from lava_esr.events.array import Events
from lava_esr.events.formats.cameras.binary import State, Words, decode, new_state, read_words, write_encoded
from lava_esr.events.formats.source import FormatLimitError, Hints, OpenedFile, check_sides
from lava_esr.events.kernels import get, put
from lava_esr.events.stream import EventStream
from lava_esr.native.simd import kernel, store

PERIOD_US = 1 << 23
MARKER_ROW = 240  # not an event: it adds MARKER_US to all later times
MARKER_US = 1 << 13


def open_file(path: Path, hints: Hints) -> OpenedFile:
    return OpenedFile(
        lambda: decode(_decode, read_words(path, 0, (np.uint8, 5))),
        usual_sizes=((34, 34), (68, 68)),
        period_us=PERIOD_US,
    )


@kernel
def _decode(rows: Words, state: State, out: Events) -> tuple[int, int]:
    made = 0
    for row in rows:
        if row[1] == MARKER_ROW:
            state[0] += MARKER_US
        else:
            t = int64(row[2] & 127) << 16 | int64(row[3]) << 8 | int64(row[4])
            put(out, made, state[0] + t, row[0], row[1], row[2] >> 7)
            made += 1
    return len(rows), made


def write(path: Path, stream: EventStream) -> None:
    check_sides(stream.size, (256, MARKER_ROW), "N-MNIST .bin")
    write_encoded(path, b"", _encode, _within_period(stream), new_state())
    if path.stat().st_size == 0:
        raise FormatLimitError("N-MNIST .bin cannot hold a recording with no events")


def _within_period(stream: EventStream) -> Iterator[Events]:
    for events in stream:
        if events["t"][0] < 0 or events["t"][-1] >= PERIOD_US:
            raise FormatLimitError(f"N-MNIST .bin holds times from 0 to {PERIOD_US - 1} µs only")
        yield events


@kernel
def _encode(events: Events, state: State, out: Words) -> tuple[int, int]:
    for i in range(len(events)):
        t, x, y, p = get(events, i)
        store(out, 5 * i, x | y << 8 | (p << 7 | t >> 16) << 16 | (t >> 8 & 0xFF) << 24 | (t & 0xFF) << 32)
    return len(events), 5 * len(events)
