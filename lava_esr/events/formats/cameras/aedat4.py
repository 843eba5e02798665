"""AEDAT 4, which DV writes: compressed FlatBuffers packets of several streams.

faery reads its frames. Events are read here, which skips other streams undecoded.
"""

import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import lz4.frame
import numpy as np
from numpy.typing import NDArray

from lava_esr.errors import InputError
from lava_esr.events.array import Events, Size
from lava_esr.events.formats.cameras.aedat4_writer import LZ4, LZ4_HIGH, MAGIC, NONE
from lava_esr.events.formats.cameras.binary import (
    MAX_PACKET_BYTES,
    State,
    Words,
    decode,
    joined,
)
from lava_esr.events.formats.cameras.lz4_events import EVENT_BYTES
from lava_esr.events.formats.source import (
    DamagedFileError,
    Hints,
    OpenedFile,
    choose_stream,
    library_reading,
    read_exactly,
)
from lava_esr.events.kernels import put
from lava_esr.native.simd import kernel


def open_file(path: Path, hints: Hints) -> OpenedFile:
    with path.open("rb") as file, library_reading("AEDAT 4"):
        if file.read(len(MAGIC)) != MAGIC:
            raise InputError("it does not start as AEDAT 4 does; check that it is the right file")
        header = read_exactly(file, min(int.from_bytes(file.read(4), "little"), MAX_PACKET_BYTES))
        compression, end = _scalar(header, 0, "<i", NONE), _scalar(header, 1, "<q", -1)
        streams = _event_streams(bytes(_vector(header, 2, 1)))
        start = file.tell()
    chosen = choose_stream(list(streams), hints.stream)

    def packets() -> Iterator[memoryview]:
        with path.open("rb") as file, library_reading("AEDAT 4"):
            file.seek(start)
            while file.tell() < end or (end < 0 and file.peek(1)):  # a table of contents follows `end`
                stream, length = struct.unpack("<iI", read_exactly(file, 8))
                data = read_exactly(file, min(length, MAX_PACKET_BYTES))
                if str(stream) == chosen:
                    packet = memoryview(_decompress(data, compression))[4:]
                    if bytes(packet[4:8]) != b"EVTS":
                        raise DamagedFileError(f"it is corrupt before byte {file.tell()}")
                    yield _vector(packet, 0, EVENT_BYTES)

    return OpenedFile(lambda: decode(_decode, joined(packets(), ("<i8", 2))), streams[chosen])


def _event_streams(description: bytes) -> dict[str, Size]:
    streams = {}
    for node in ElementTree.fromstring(description).iterfind("node[@name='outInfo']/node"):
        values = {attribute.get("key"): attribute.text or "" for attribute in node.iter("attr")}
        if values.get("typeIdentifier") == "EVTS":
            streams[node.attrib["name"]] = int(values["sizeX"]), int(values["sizeY"])
    return streams


def _field(buffer: bytes | memoryview, index: int) -> int | None:
    """Where a field of a FlatBuffer's root table lies, or None if it has its default."""
    (table,) = struct.unpack_from("<I", buffer)
    layout = table - struct.unpack_from("<i", buffer, table)[0]
    if 4 + 2 * index >= struct.unpack_from("<H", buffer, layout)[0]:
        return None
    (offset,) = struct.unpack_from("<H", buffer, layout + 4 + 2 * index)
    return table + offset if offset else None


def _scalar(buffer: bytes, index: int, code: str, default: int) -> int:
    place = _field(buffer, index)
    return default if place is None else struct.unpack_from(code, buffer, place)[0]


def _vector(buffer: bytes | memoryview, index: int, item_bytes: int) -> memoryview:
    place = _field(buffer, index)
    if place is None:
        return memoryview(b"")
    start = place + struct.unpack_from("<I", buffer, place)[0] + 4
    end = start + item_bytes * struct.unpack_from("<I", buffer, start - 4)[0]
    if end > len(buffer):
        raise DamagedFileError("it is corrupt: a packet is shorter than it says")
    return memoryview(buffer)[start:end]


def _decompress(data: bytes, compression: int) -> bytes:
    if compression == NONE:
        return data
    if compression in (LZ4, LZ4_HIGH):
        # Without a limit, the library sizes its buffer as it goes; LZ4 expands at most 255-fold.
        return lz4.frame.decompress_chunk(lz4.frame.create_decompression_context(), data)[0]
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor().decompress(data, MAX_PACKET_BYTES)


@kernel
def _decode(words: Words, state: State, out: Events) -> tuple[int, int]:
    count = min(len(words), len(out))
    for i in range(count):
        address = words[i, 1]
        put(out, i, words[i, 0], address & 0xFFFF, address >> 16 & 0xFFFF, address >> 32 & 0xFF != 0)
    return count, count


def frames(path: Path) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    from faery.extension import aedat

    with library_reading("AEDAT 4"), aedat.Decoder(path) as decoder:
        for track, packet in decoder:
            if track.data_type == "frame":
                yield packet.t, packet.pixels
