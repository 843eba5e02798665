"""Writing AEDAT 4: a header, LZ4 frames that each hold a FlatBuffer of events, and a table of contents."""

import struct
from collections.abc import Iterator
from pathlib import Path

import lz4.frame
import numpy as np

from lava_esr.events.array import Events, Size, index_at
from lava_esr.events.formats.cameras.lz4_events import EVENT_BYTES, compress
from lava_esr.events.formats.source import FormatLimitError
from lava_esr.events.stream import EventStream

MAGIC = b"#!AER-DAT4.0\r\n"
NONE, LZ4, LZ4_HIGH, ZSTD, ZSTD_HIGH = range(5)
DESCRIPTION = """<dv version="2.0">
    <node name="outInfo" path="/mainloop/Recorder/outInfo/">
        <node name="0" path="/mainloop/Recorder/outInfo/0/">
            <attr key="compression" type="string">LZ4</attr>
            <attr key="originalOutputName" type="string">events</attr>
            <attr key="typeIdentifier" type="string">EVTS</attr>
            <node name="info" path="/mainloop/Recorder/outInfo/0/info/">
                <attr key="sizeX" type="int">{}</attr>
                <attr key="sizeY" type="int">{}</attr>
                <attr key="source" type="string">lava-esr</attr>
            </node>
        </node>
    </node>
</dv>"""

PACKET_EVENTS = (1 << 16) - 2  # with the start of its FlatBuffer, a packet fills one block of 1 MB


def write(path: Path, stream: EventStream) -> None:
    rows, out = [], np.empty(PACKET_EVENTS * EVENT_BYTES, np.uint8)
    with path.open("wb") as file:
        place = file.write(_header(stream.size, -1))
        for events in _packets(stream):
            frame = compress(_vector_start(b"EVTS", len(events), len(events) * EVENT_BYTES), events, out)
            length = sum(map(len, frame))
            file.writelines([struct.pack("<iI", 0, length), *frame])
            rows.append(
                struct.pack("<qii3q", place + 8, 0, length, len(events), events["t"][0], events["t"][-1])
            )
            place += 8 + length
        file.write(_contents(rows))
        file.seek(0)
        file.write(_header(stream.size, place))


def _header(size: Size, contents_place: int) -> bytes:
    """A FlatBuffer with three fields: the compression, where the table of contents lies, and the streams."""
    text = DESCRIPTION.format(*size).encode()
    layout = struct.pack("<I4s6x5H", 24, b"IOHE", 10, 24, 4, 12, 8)
    table = struct.pack("<iiIq4xI", 10, LZ4, 16, contents_place, len(text))
    header = layout + table + text + bytes(4 - len(text) % 4)
    return MAGIC + struct.pack("<I", len(header)) + header


def _packets(stream: EventStream) -> Iterator[Events]:
    """Runs of events whose times share their upper four bytes."""
    for events in stream:
        if events["t"][0] < 0:
            raise FormatLimitError("AEDAT 4 cannot hold times before zero")
        while len(events):
            packet, end_us = events[:PACKET_EVENTS], (int(events["t"][0]) | 0xFFFFFFFF) + 1
            count = len(packet) if packet["t"][-1] < end_us else index_at(packet, end_us)
            yield events[:count]
            events = events[count:]


def _vector_start(identifier: bytes, count: int, body_bytes: int) -> bytes:
    """The start of a FlatBuffer with one field: a vector of `count` items, with which the body starts."""
    return struct.pack("<II4s3H2xiII", 28 + body_bytes, 16, identifier, 6, 8, 4, 8, 4, count)


def _contents(rows: list[bytes]) -> bytes:
    """The table of contents: offsets to the rows, the layout that they share, and the rows."""
    count = len(rows)
    offsets_bytes = -(-count // 2) * 8
    offsets = (offsets_bytes + 16 + 44 * np.arange(count)).astype("<u4").tobytes().ljust(offsets_bytes, b"\0")
    layout = struct.pack("<7H2x", 14, 48, 8, 16, 24, 32, 40)
    tables = b"".join(struct.pack("<i4x", 16 + 48 * index) + row for index, row in enumerate(rows))
    body = offsets + layout + tables
    return bytes(lz4.frame.compress(_vector_start(b"FTAB", count, len(body)) + body, block_linked=False))
