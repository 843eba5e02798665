"""Prophesee RAW files: a header of `% keyword value` lines, then EVT 2.0, 2.1 or 3.0 words."""

import logging
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import BLOCK_EVENTS, Events, Size
from lava_esr.events.formats.cameras import evt
from lava_esr.events.formats.cameras.binary import decode, new_state, read_words
from lava_esr.events.formats.source import FormatLimitError, Hints, OpenedFile, check_sides
from lava_esr.events.stream import EventStream

HEADER_LINE = re.compile(rb"% ?([\x20-\x7e\t]{2}[^\x00-\x08\n]*)\n")
MAX_HEADER_BYTES = 1 << 16
EVT2_PERIOD_US = 1 << (evt.EVT2_HIGH_BITS + 6)
SENSORS = {"gen3": (640, 480), "gen4": (1280, 720), "imx636": (1280, 720), "genx320": (320, 320)}
VERSIONS = {"evt2": "2.0", "evt21": "2.1", "evt3": "3.0"}

log = logging.getLogger(__name__)


def read_header(path: Path) -> tuple[dict[str, str], int]:
    """The keywords of a RAW or DAT header in lower case, and where the data starts."""
    with path.open("rb") as file:
        head = file.read(MAX_HEADER_BYTES)
    header: dict[str, str] = {}
    start = 0
    while "end" not in header and (line := HEADER_LINE.match(head, start)):
        keyword, _, value = line[1].decode("latin-1").lower().strip().partition(" ")
        header[keyword], start = value.strip(), line.end()
    header |= dict(re.findall(r"(\w+)=(\w+)", header.get("format", "")))
    return header, start


def header_size(header: dict[str, str]) -> Size | None:
    stated = header.get("geometry") or f"{header.get('width')}x{header.get('height')}"
    if sides := re.fullmatch(r"(\d{1,9})x(\d{1,9})", stated):
        return int(sides[1]), int(sides[2])
    return next((size for name, size in SENSORS.items() if name in header.get("plugin_name", "")), None)


def header_origin_us(header: dict[str, str]) -> int:
    """The `t0` keyword, with which faery too stores a clock that the counter cannot hold."""
    if not re.fullmatch(r"-?\d{1,18}", header.get("t0", "0")):
        raise InputError(f"its header gives t0 as {header['t0']!r}; correct it to whole microseconds")
    return int(header.get("t0", "0"))


def choose_origin(stream: EventStream, period_us: int) -> tuple[Iterator[Events], int, str]:
    """The chunks to write, the time to count from, and the header line that records it."""
    chunks = iter(stream)
    first = list(islice(chunks, 1))
    origin_us = int(first[0]["t"][0]) if first else 0
    if 0 <= origin_us < period_us:
        return chain(first, chunks), 0, ""
    log.warning(
        "times count from t0 = %d µs in the header, which faery adds and other tools may not", origin_us
    )
    return chain(first, chunks), origin_us, f"% t0 {origin_us}\n"


def open_file(path: Path, hints: Hints) -> OpenedFile:
    header, start = read_header(path)
    version = VERSIONS.get(header.get("format", "").partition(";")[0], header.get("evt"))
    if version not in VERSIONS.values():
        raise InputError(
            "its header names none of EVT 2.0, 2.1 and 3.0; add a first line such as '% evt 3.0'"
        )
    origin_us = header_origin_us(header)

    def chunks() -> Iterator[Events]:
        state = new_state(origin_us)
        if version == "2.0":
            return decode(evt.decode_evt2, read_words(path, start, "<u4"), state)
        if version == "3.0":
            return decode(evt.decode_evt3, read_words(path, start, "<u2"), state)
        halves = [0, 1] if header.get("endianness") == "legacy" else [1, 0]  # IMX636 sends the top half first
        blocks = (words.take(halves, axis=1) for words in read_words(path, start, ("<u4", 2)))
        return decode(evt.decode_evt21, blocks, state)

    return OpenedFile(chunks, header_size(header))


def write(path: Path, stream: EventStream) -> None:
    """Write EVT 2.0, which the most tools read."""
    check_sides(stream.size, (2048, 2048), "Prophesee RAW")
    width, height = stream.size
    chunks, origin_us, origin_line = choose_origin(stream, EVT2_PERIOD_US // 2)
    header = f"% evt 2.0\n% format EVT2;height={height};width={width}\n% geometry {width}x{height}\n"
    header += f"{origin_line}% end\n"
    state = new_state(origin_us, -1)
    out = np.empty(8 * BLOCK_EVENTS, np.uint8)  # each event may need a time word too
    with path.open("wb") as file:
        file.write(header.encode())
        for events in _without_long_silence(chunks, origin_us):
            for start in range(0, len(events), BLOCK_EVENTS):
                file.write(out[: evt.encode_evt2(events[start : start + BLOCK_EVENTS], state, out)].data)


def _without_long_silence(chunks: Iterator[Events], origin_us: int) -> Iterator[Events]:
    """Once the counter wraps, a reader cannot tell a silence of half its period from a step back."""
    previous_us, limit_us = origin_us, EVT2_PERIOD_US // 2 - 64
    for events in chunks:
        t = events["t"]
        suspect = t[-1] - origin_us >= EVT2_PERIOD_US and t[-1] - previous_us >= limit_us
        if suspect and np.diff(t, prepend=previous_us).max() >= limit_us:
            raise FormatLimitError("Prophesee RAW cannot hold hours of silence once its time counter wraps")
        previous_us = t[-1]
        yield events
