"""Prophesee DAT files: RAW's header, a type and a size byte, then a time and an address for each event.

faery's decoder would not do: it moves an event that is out of order, or after a reset, to the newest time.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import Events, make_events
from lava_esr.events.formats.cameras.binary import read_words, within_counter
from lava_esr.events.formats.cameras.raw import choose_origin, header_origin_us, header_size, read_header
from lava_esr.events.formats.source import Hints, OpenedFile, read_exactly
from lava_esr.events.stream import EventStream

PERIOD_US = 1 << 32
EVENT_2D, EVENT_CD = b"\x00\x08", b"\x0c\x08"


def open_file(path: Path, hints: Hints) -> OpenedFile:
    header, start = read_header(path)
    with path.open("rb") as file:
        file.seek(start)
        if not header or read_exactly(file, 2) not in (EVENT_2D, EVENT_CD):
            raise InputError(
                "it is not a Prophesee DAT file of pixel events; if it is text, rename it to .txt"
            )
    x_bits, y_bits = (14, 14) if header.get("version", "1") >= "2" else (9, 8)
    origin_us = header_origin_us(header)

    def chunks() -> Iterator[Events]:
        for words in read_words(path, start + 2, ("<u4", 2)):
            t, address = words[:, 0].astype(np.int64), words[:, 1].copy()
            x, y = address & (1 << x_bits) - 1, address >> x_bits & (1 << y_bits) - 1
            yield make_events(origin_us + t, x, y, address >> x_bits + y_bits & 1)

    return OpenedFile(chunks, header_size(header), period_us=PERIOD_US)


def write(path: Path, stream: EventStream) -> None:
    width, height = stream.size
    chunks, origin_us, origin_line = choose_origin(stream, PERIOD_US)
    header = f"% Data file containing CD events\n% Version 2\n% Width {width}\n% Height {height}\n"
    with path.open("wb") as file:
        file.write((header + origin_line.upper()).encode() + EVENT_CD)
        for events in within_counter(chunks, origin_us, PERIOD_US, "Prophesee DAT"):
            t, x, y, p = (events[name].astype("<i8") for name in "txyp")
            file.write(((t - origin_us) % PERIOD_US | x << 32 | y << 46 | p << 60).data)
