"""Prophesee DAT files: RAW's header, a type and a size byte, then a time and an address for each event."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import Block, Events
from lava_esr.events.blocks import Fill, Rows, surveyed
from lava_esr.events.formats.cameras.binary import (
    State,
    Words,
    new_state,
    read_exactly,
    within_counter,
    write_encoded,
)
from lava_esr.events.formats.cameras.raw import choose_origin, header_origin_us, header_size, read_header
from lava_esr.events.formats.source import DamagedFileError, Hints, OpenedFile
from lava_esr.events.formats.tables.stored import StoredArray, file_per_thread
from lava_esr.events.kernels import get, put
from lava_esr.events.stream import EventStream
from lava_esr.native.simd import kernel, store

PERIOD_US = 1 << 32
WORD = np.dtype("<i8")
EVENT_2D, EVENT_CD = b"\x00\x08", b"\x0c\x08"


def open_file(path: Path, hints: Hints) -> OpenedFile:
    header, start = read_header(path)
    with path.open("rb") as file:
        file.seek(start)
        if not header or read_exactly(file, 2) not in (EVENT_2D, EVENT_CD):
            raise InputError(
                "it is not a Prophesee DAT file of pixel events; if it is text, rename it to .txt"
            )
    address_bits = (14, 14) if header.get("version", "1") >= "2" else (9, 8)
    state = new_state(header_origin_us(header), *address_bits)
    count, extra_bytes = divmod(path.stat().st_size - start - 2, WORD.itemsize)

    @contextmanager
    def open_rows() -> Iterator[Fill]:
        with ExitStack() as stack:
            words = StoredArray(file_per_thread(lambda: path.open("rb"), stack), start + 2, (count,), WORD)

            def fill(first: int, out: Events) -> Block:
                _decode(words.read_into(np.empty(len(out), WORD), first), state, out)
                return surveyed(out)

            yield fill
        if extra_bytes:
            raise DamagedFileError("it is truncated in the middle of an event")

    return OpenedFile(Rows(count, open_rows), header_size(header), period_us=PERIOD_US)


@kernel
def _decode(words: Words, state: State, out: Events) -> None:
    origin, x_bits, y_bits = state[0], state[1], state[2]
    x_mask, y_mask = (1 << x_bits) - 1, (1 << y_bits) - 1
    for i, word in enumerate(words):
        address = word >> 32
        p = address >> (x_bits + y_bits) & 1
        put(out, i, origin + (word & 0xFFFFFFFF), address & x_mask, address >> x_bits & y_mask, p)


def write(path: Path, stream: EventStream) -> None:
    width, height = stream.size
    chunks, origin_us, origin_line = choose_origin(stream, PERIOD_US)
    header = f"% Data file containing CD events\n% Version 2\n% Width {width}\n% Height {height}\n"
    chunks = within_counter(chunks, origin_us, PERIOD_US, "Prophesee DAT")
    write_encoded(
        path, (header + origin_line.upper()).encode() + EVENT_CD, _encode, chunks, new_state(origin_us)
    )


@kernel
def _encode(events: Events, state: State, out: Words) -> tuple[int, int]:
    origin = state[0]
    for i in range(len(events)):
        t, x, y, p = get(events, i)
        store(out, 8 * i, (t - origin) & 0xFFFFFFFF | x << 32 | y << 46 | p << 60)
    return len(events), 8 * len(events)
