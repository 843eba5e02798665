"""AEDAT 1.0 and 2.0, which jAER writes, and 3.1, which cAER writes. All start with lines of `#` comments."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lava_esr.errors import InputError, option
from lava_esr.events.array import Events, Size, make_events
from lava_esr.events.formats.cameras.binary import MAX_PACKET_BYTES, Words, read_words, within_counter
from lava_esr.events.formats.source import (
    DamagedFileError,
    FormatLimitError,
    Hints,
    OpenedFile,
    choose_stream,
    read_exactly,
)
from lava_esr.events.stream import EventStream

PERIOD_US = 1 << 32
DVS128 = (128, 128)
CHIP_SIZES = {
    "dvs128": DVS128,
    "tmpdiff128": DVS128,
    "davis128": (128, 128),
    "davis208": (208, 192),
    "davis240": (240, 180),
    "sbret10": (240, 180),
    "davis346": (346, 260),
    "davis640": (640, 480),
}
JAER_CLASSES = {
    DVS128: "ch.unizh.ini.jaer.chip.retina.DVS128",
    (240, 180): "eu.seebetter.ini.chips.davis.DAVIS240C",
    (346, 260): "eu.seebetter.ini.chips.davis.Davis346B",
    (640, 480): "eu.seebetter.ini.chips.davis.Davis640",
}
HEADER_LINE = re.compile(rb"#[^\x00-\x08]*\n")
LAST_HEADER_LINES = (b"#End Of ASCII Header", b"#!END-HEADER")
PACKET_HEADER = struct.Struct("<HHIIIIII")
POLARITY_PACKET = 1


def open_file(path: Path, hints: Hints) -> OpenedFile:
    header, start = _read_header(path)
    version = header[9:12] if header.startswith("#!AER-DAT") else None
    if version in ("1.0", "2.0"):
        return _open_jaer(path, header, start, version, hints.size)
    if version == "3.1":
        return _open_caer(path, header, start, hints.stream)
    raise InputError("it does not start as AEDAT 1.0, 2.0, 3.1 or 4.0 does; check that it is the right file")


def _read_header(path: Path) -> tuple[str, int]:
    header = bytearray()
    with path.open("rb") as file:
        while HEADER_LINE.fullmatch(line := file.readline(1 << 20)):
            header += line
            if line.startswith(LAST_HEADER_LINES):
                break
    return header.decode("latin-1"), len(header)


def _chip(description: str) -> str | None:
    return next((name for name in CHIP_SIZES if name in description.lower()), None)


def _open_jaer(path: Path, header: str, start: int, version: str, size: Size | None) -> OpenedFile:
    named = re.search(r"AEChip: *(\S+)", header)
    chip = _chip(named[1]) if named else None
    dtype = np.dtype([("address", ">u2" if version == "1.0" else ">u4"), ("t", ">u4")])
    if chip is None and named and "davis" not in named[1].lower():
        raise InputError(
            f"its chip, {named[1]}, is neither a DVS128 nor a DAVIS; export it from jAER as text"
        )
    if chip is None and all((words["address"] < 1 << 16).all() for words in read_words(path, start, dtype)):
        chip = "dvs128"  # a DAVIS keeps its rows in the bits above
    size = CHIP_SIZES[chip] if chip else size
    if size is None:
        raise InputError(
            f"its header names no chip, so its pixels cannot be placed; give its {option('size')}"
        )
    right, bottom = size[0] - 1, size[1] - 1

    def chunks() -> Iterator[Events]:
        """As jAER shows them: columns count from the right and rows from the bottom."""
        for words in read_words(path, start, dtype):
            address = words["address"].astype(np.int64)
            if chip in ("dvs128", "tmpdiff128"):
                is_event = address >> 15 == 0  # else a synchronisation pulse
                x, y, p = address >> 1 & 127, address >> 8 & 127, ~address & 1
            else:
                is_event = address & 0x80000400 == 0  # else a frame or IMU sample, or a trigger
                x, y, p = address >> 12 & 1023, address >> 22 & 511, address >> 11 & 1
            yield make_events(*(column[is_event] for column in (words["t"], right - x, bottom - y, p)))

    return OpenedFile(chunks, size, period_us=PERIOD_US)


def _open_caer(path: Path, header: str, start: int, wanted: str | None) -> OpenedFile:
    if not re.search(r"#Format: *RAW", header):
        raise InputError("it is compressed AEDAT 3.1; save it again in the RAW format")
    sources = dict(re.findall(r"#Source (\d{1,5}): *(.*)", header))
    chosen = choose_stream(list(sources), wanted)
    chip = _chip(sources[chosen]) or _chip(" ".join(re.findall(r"#-Source .*", header)))

    def chunks() -> Iterator[Events]:
        with path.open("rb") as file:
            file.seek(start)
            while file.peek(1):
                kind, source, width, _, wraps, capacity, count, _ = PACKET_HEADER.unpack(
                    read_exactly(file, PACKET_HEADER.size)
                )
                polarity = kind == POLARITY_PACKET
                if count > capacity or capacity * width > MAX_PACKET_BYTES or (polarity and width != 8):
                    raise DamagedFileError(f"it is corrupt before byte {file.tell()}")
                data = read_exactly(file, capacity * width)
                if polarity and source == int(chosen):
                    yield decode_caer(np.frombuffer(data, "<i8", count), (wraps & 0x7FFFFFFF) << 31)

    return OpenedFile(chunks, CHIP_SIZES.get(chip or ""))


def decode_caer(words: Words, origin_us: int) -> Events:
    """libcaer's polarity events, whose 31 bits of time count from `origin_us`."""
    words = words[words & 1 == 1]  # a filter has marked the others invalid
    t = origin_us + (words >> 32 & 0x7FFFFFFF)
    return make_events(t, words >> 17 & 0x7FFF, words >> 2 & 0x7FFF, words >> 1 & 1)


def write(path: Path, stream: EventStream) -> None:
    """Write AEDAT 2.0, which names a chip in place of a size."""
    width, height = stream.size
    if stream.size not in JAER_CLASSES:
        raise FormatLimitError(f"AEDAT 2.0 holds only the sizes of jAER's chips, not {width}x{height}")
    header = f"#!AER-DAT2.0\r\n# AEChip: {JAER_CLASSES[stream.size]}\r\n#End Of ASCII Header\r\n"
    with path.open("wb") as file:
        file.write(header.encode())
        for events in within_counter(stream, 0, PERIOD_US, "AEDAT 2.0"):
            t, x, y, p = (events[name].astype(np.int64) for name in "txyp")
            x, y = width - 1 - x, height - 1 - y
            address = y << 8 | x << 1 | 1 - p if stream.size == DVS128 else y << 22 | x << 12 | p << 11
            file.write((address << 32 | t % PERIOD_US).astype(">i8").data)
