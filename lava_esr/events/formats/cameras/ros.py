"""ROS 1 and ROS 2 bags of `dvs_msgs/EventArray` or `event_camera_msgs/EventPacket` messages.

rosbags opens the bag. Messages are unpacked here as arrays, since rosbags makes an object for each event.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import chain
from pathlib import Path

import numpy as np
from numba import int64

from lava_esr.errors import InputError
from lava_esr.events.array import Events, Size, from_columns
from lava_esr.events.formats.cameras.aedat import decode_caer
from lava_esr.events.formats.cameras.binary import WIDEST_WORD_EVENTS, State, Words, decode, joined, new_state
from lava_esr.events.formats.cameras.evt import decode_evt3
from lava_esr.events.formats.source import FormatLimitError, Hints, OpenedFile, choose_stream, library_reading
from lava_esr.events.kernels import put
from lava_esr.events.stream import EventStream
from lava_esr.native.simd import kernel

EVENT_ARRAY = "dvs_msgs/msg/EventArray"
EVENT_PACKET = "event_camera_msgs/msg/EventPacket"
DEFINITIONS = {
    "dvs_msgs/msg/Event": "uint16 x\nuint16 y\ntime ts\nbool polarity",
    EVENT_ARRAY: "std_msgs/Header header\nuint32 height\nuint32 width\ndvs_msgs/Event[] events",
}
ROS1_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("s", "<u4"), ("ns", "<u4"), ("p", "u1")])
# CDR aligns each field, so every event but the first starts two bytes before a multiple of 16.
ROS2_EVENT = np.dtype(
    [("x", "<u2"), ("y", "<u2"), ("", "V2"), ("s", "<u4"), ("ns", "<u4"), ("p", "u1"), ("", "V1")]
)
MESSAGE_US = 33_333
NS_US = 1e-3


@dataclass(frozen=True)
class _Message:
    size: Size
    encoding: str
    base_ns: int
    data: bytes | memoryview


class _Cursor:
    """Reads the fields of a message in ROS 1's packed form or in ROS 2's aligned CDR."""

    def __init__(self, data: bytes, cdr: bool) -> None:
        if cdr and data[1] != 1:
            raise InputError("its messages are big-endian; record or convert it on a little-endian machine")
        self.data, self.cdr, self.place = memoryview(data)[4 * cdr :], cdr, 0

    def number(self, width: int) -> int:
        self.place += -self.place % width if self.cdr else 0
        return int.from_bytes(self.take(width), "little")

    def take(self, count: int) -> memoryview:
        self.place += count
        if self.place > len(self.data):
            raise ValueError("a message is shorter than it says")
        return self.data[self.place - count : self.place]


def _parse(data: bytes, kind: str, cdr: bool) -> _Message:
    cursor = _Cursor(data, cdr)
    cursor.take(8 if cdr else 12)  # the header's stamp, after a sequence number in ROS 1
    cursor.take(cursor.number(4))  # its frame name
    height, width = cursor.number(4), cursor.number(4)
    size = width, height
    if kind == EVENT_PACKET:
        _, base_ns = cursor.number(8), cursor.number(8)
        encoding = bytes(cursor.take(cursor.number(4))).rstrip(b"\0").decode()
        cursor.take(1)
        return _Message(size, encoding, base_ns, cursor.take(cursor.number(4)))
    count = cursor.number(4)
    if not cdr or count == 0:
        return _Message(size, "ros2" if cdr else "ros1", 0, cursor.take(count * ROS1_EVENT.itemsize))
    evenly = b"".join((cursor.take(4), b"\0\0", cursor.take(count * ROS2_EVENT.itemsize - 7), b"\0"))
    return _Message(size, "ros2", 0, evenly)


def _messages(path: Path, wanted: str | None) -> Iterator[_Message]:
    cdr = path.suffix.lower() != ".bag"
    bags = import_module("rosbags.rosbag2" if cdr else "rosbags.rosbag1")
    with library_reading("a ROS bag"), bags.Reader(path) as reader:
        connections = [each for each in reader.connections if each.msgtype in (EVENT_ARRAY, EVENT_PACKET)]
        topic = choose_stream(sorted({each.topic for each in connections}), wanted)
        for connection, _, data in reader.messages([each for each in connections if each.topic == topic]):
            yield _parse(data, connection.msgtype, cdr)


def open_file(path: Path, hints: Hints) -> OpenedFile:
    opened = [_messages(path, hints.stream)]  # reading a bag's index is slow, so the first pass reuses it
    first = next(opened[0], None)
    if first is None:
        raise InputError("its event topic has no messages; check that it is the right file")

    def chunks() -> Iterator[Events]:
        return _decode(
            first.encoding, chain([first], opened.pop()) if opened else _messages(path, hints.stream)
        )

    return OpenedFile(chunks, first.size if all(first.size) else None)


def _decode(encoding: str, messages: Iterable[_Message]) -> Iterator[Events]:
    if encoding == "evt3":
        yield from decode(decode_evt3, joined((message.data for message in messages), "<u2"))
    elif encoding in ("ros1", "ros2"):
        dtype = ROS1_EVENT if encoding == "ros1" else ROS2_EVENT
        for rows in joined((message.data for message in messages), dtype):
            t = rows["s"].astype(np.int64) * 10**9 + rows["ns"]
            yield from_columns((t, rows["x"], rows["y"], rows["p"] != 0), unit_us=NS_US)
    elif encoding in ("mono", "libcaer", "libcaer_cmp"):
        for message in messages:
            yield from _decode_timed(message)
    else:
        raise InputError(f"its events are encoded as {encoding!r}; republish them as evt3, mono or libcaer")


def _decode_timed(message: _Message) -> Iterator[Events]:
    """Decode a packet whose times count from its own `time_base`."""
    base_us = (message.base_ns % (1 << 63) + 500) // 1000
    if message.encoding == "libcaer":
        yield from (decode_caer(words, base_us) for words in joined([message.data], "<i8"))
    elif message.encoding == "libcaer_cmp":
        yield from decode(_decode_caer_compressed, joined([message.data], "<u2"), new_state(base_us))
    else:
        for words in joined([message.data], "<i8"):
            t = message.base_ns % (1 << 63) + (words & 0xFFFFFFFF)
            columns = t, words >> 32 & 0xFFFF, words >> 48 & 0x7FFF, words < 0
            yield from_columns(columns, unit_us=NS_US)


@kernel
def _decode_caer_compressed(words: Words, state: State, out: Events) -> tuple[int, int]:
    """Like EVT 3.0, with runs down a column. `state[kind + 1]` is the last value of each kind of word."""
    used = made = 0
    while used < len(words) and made + WIDEST_WORD_EVENTS <= len(out) and words[used] >> 12 <= 5:
        kind, value = words[used] >> 12, int64(words[used] & 0xFFF)
        state[kind + 1] = value
        t, x = state[0] + (state[1] << 12 | state[2]), state[3] & 2047
        if kind == 3:
            put(out, made, t, x, value & 2047, value >> 11)
            made += 1
        elif kind == 5:
            for bit in range(8):
                put(out, made, t, x, (state[5] & 2047) + bit, state[5] >> 11 & 1)
                made += value >> bit & 1
            state[5] += 8
        used += 1
    return used, made


def write(path: Path, stream: EventStream) -> None:
    """Write a ROS 1 bag with about 30 `dvs_msgs/EventArray` messages a second on /dvs/events."""
    from rosbags.rosbag1 import Writer
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    types = get_typestore(Stores.ROS1_NOETIC)
    for name, definition in DEFINITIONS.items():
        types.register(get_types_from_msg(definition, name))
    with Writer(path) as bag:
        connection = bag.add_connection("/dvs/events", EVENT_ARRAY, typestore=types)
        for sequence, rows in enumerate(_ros1_messages(stream)):
            s, ns = (int(rows["s"][-1]), int(rows["ns"][-1])) if len(rows) else (0, 0)
            head = struct.pack("<7I", sequence, s, ns, 0, *stream.size[::-1], len(rows))
            bag.write(connection, s * 10**9 + ns, head + rows.tobytes())


def _ros1_messages(stream: EventStream) -> Iterator[Words]:
    rows = np.empty(0, ROS1_EVENT)
    for events in stream:
        if events["t"][0] < 0 or events["t"][-1] >= 10**6 << 32:
            raise FormatLimitError("a ROS bag holds times from 0 to 2³² s only")
        rows = np.empty(len(events), ROS1_EVENT)
        seconds, rest_us = np.divmod(events["t"], 10**6)
        rows["x"], rows["y"], rows["p"] = events["x"], events["y"], events["p"]
        rows["s"], rows["ns"] = seconds, rest_us * 1000
        yield from np.split(rows, np.flatnonzero(np.diff(events["t"] // MESSAGE_US)) + 1)
    if len(rows) == 0:
        yield rows  # the sensor's size is stored only in messages
