"""Event Stream 2 (.es) files. Times are steps from zero, and rows count from the bottom."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numba import int64

from lava_esr.errors import InputError
from lava_esr.events.array import EVENT_DTYPE, Events
from lava_esr.events.blocks import BLOCK_EVENTS
from lava_esr.events.formats.cameras.binary import State, Words, new_state, read_exactly, write_encoded
from lava_esr.events.formats.source import DamagedFileError, FormatLimitError, Hints, OpenedFile
from lava_esr.events.kernels import get, put
from lava_esr.events.stream import EventStream
from lava_esr.native.simd import kernel, store

HEADER = struct.Struct("<12sB2xBHH")
MAGIC = b"Event Stream"
DVS, ATIS = 1, 2
EVENT_BYTES = 5
OVERFLOW_US = 127  # the time that one byte of silence stands for
MAX_SILENCE_US = 1 << 34  # 135 MB of such bytes


def open_file(path: Path, hints: Hints) -> OpenedFile:
    with path.open("rb") as file:
        magic, major, kind, width, height = HEADER.unpack(read_exactly(file, HEADER.size))
    if (magic, major) != (MAGIC, 2) or kind not in (DVS, ATIS):
        raise InputError(
            "it is not an Event Stream 2 file of DVS or ATIS events; check that it is the right file"
        )

    def chunks() -> Iterator[Events]:
        t, rest = 0, b""
        with path.open("rb") as file:
            file.seek(HEADER.size)
            while block := file.read(EVENT_BYTES * BLOCK_EVENTS):
                data = rest + block
                events = np.empty(len(data) // EVENT_BYTES, EVENT_DTYPE)
                used, made, t = _decode(np.frombuffer(data, np.uint8), kind == ATIS, height, t, events)
                rest = data[used:]
                yield events[:made]
        if rest:
            raise DamagedFileError("it is truncated in the middle of an event")

    return OpenedFile(chunks, (width, height))


@kernel
def _decode(data: Words, atis: bool, height: int, t: int, out: Events) -> tuple[int, int, int]:
    used = made = 0
    while used < len(data):
        byte = int64(data[used])
        if byte >= (0xFC if atis else 0xFE):  # silence, or a reset byte that marks an event's boundary
            t += 63 * (byte & 3) if atis else OVERFLOW_US * (byte & 1)
            used += 1
            continue
        if used + EVENT_BYTES > len(data):
            break
        x = int64(data[used + 1]) | int64(data[used + 2]) << 8
        y = int64(data[used + 3]) | int64(data[used + 4]) << 8
        t += byte >> 2 if atis else byte >> 1
        put(out, made, t, x, height - 1 - y, byte >> 1 & 1 if atis else byte & 1)
        made += not (atis and byte & 1)  # an exposure measurement is not a change
        used += EVENT_BYTES
    return used, made, t


def write(path: Path, stream: EventStream) -> None:
    header = HEADER.pack(MAGIC, 2, DVS, *stream.size)
    write_encoded(path, header, _encode, _without_long_silence(stream), new_state(0, stream.size[1]))


def _without_long_silence(stream: EventStream) -> Iterator[Events]:
    previous_us = 0
    for events in stream:
        t = events["t"]
        if t[0] < 0:
            raise FormatLimitError(".es cannot hold times before zero")
        if (
            t[-1] - previous_us > MAX_SILENCE_US
            and (late := np.diff(t, prepend=previous_us) > MAX_SILENCE_US).any()
        ):
            raise FormatLimitError(
                f".es has no clock offset and spends a byte on each {OVERFLOW_US} µs from zero, "
                f"so it cannot hold the time {t[late.argmax()]} µs"
            )
        previous_us = t[-1]
        yield events


@kernel
def _encode(events: Events, state: State, out: Words) -> tuple[int, int]:
    now, bottom = state[0], state[1] - 1
    used = made = 0
    while used < len(events) and made + 8 <= len(out):
        t, x, y, p = get(events, used)
        if t - now >= OVERFLOW_US:
            out[made] = 0xFF
            now, made = now + OVERFLOW_US, made + 1
        else:
            store(out, made, (t - now) << 1 | p | x << 8 | (bottom - y) << 24)
            now, used, made = t, used + 1, made + EVENT_BYTES
    state[0] = now
    return used, made
