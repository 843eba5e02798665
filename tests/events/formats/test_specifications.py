"""Files built word by word from each format's specification."""

import struct

import numpy as np
import pytest
from rosbags import rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from lava_esr.errors import InputError
from lava_esr.events.formats import find_recordings, read

PACKET = """std_msgs/Header header
uint32 height
uint32 width
uint64 seq
uint64 time_base
string encoding
bool is_bigendian
uint8[] events"""


def rows_of(folder, name, *parts, **hints):
    (folder / name).write_bytes(b"".join(parts))
    return read(folder / name, **hints).events.tolist()


def words(dtype, *values):
    return np.array(values, dtype).tobytes()


def caer_packet(kind, wraps, *events):
    header = struct.pack("<HHIIIIII", kind, 1, 8, 4, wraps, len(events), len(events), len(events))
    return header + words("<u4", *events)


def test_dvs128_is_turned_as_jaer_shows_it(tmp_path):
    events = [(2 << 8 | 1 << 1, 0x23414243), (0x8000, 0x23414244), (1, 0x23414245)]  # the second is a pulse
    expected = [(0x23414243, 126, 125, 1), (0x23414245, 127, 127, 0)]
    assert rows_of(tmp_path, "a.aedat", b"#!AER-DAT2.0\r\n", words(">u4", *events)) == expected
    old = b"".join(struct.pack(">HI", *event) for event in events)
    assert rows_of(tmp_path, "a.dat", b"#!AER-DAT1.0\r\n", old) == expected


def test_davis_skips_frame_imu_and_trigger_words(tmp_path):
    body = words(">u4", (3 << 22 | 2 << 12 | 1 << 11, 5), (0x80000000, 6), (0x80000C00, 7), (0x400, 8))
    named = b"#!AER-DAT2.0\r\n# AEChip: eu.seebetter.ini.chips.davis.Davis346red\r\n"
    assert rows_of(tmp_path, "a.aedat", named, body) == [(5, 343, 256, 1)]
    with pytest.raises(InputError, match="size"):
        rows_of(tmp_path, "a.aedat", b"#!AER-DAT2.0\r\n", body)
    assert rows_of(tmp_path, "a.aedat", b"#!AER-DAT2.0\r\n", body, size=(240, 180)) == [(5, 237, 176, 1)]


def test_aedat_3_1_counts_overflows_and_skips_invalid_events(tmp_path):
    header = b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"
    first = caer_packet(1, 0, (5 << 17 | 6 << 2 | 3, (1 << 31) - 1), (7 << 17, (1 << 31) - 1))
    rows = rows_of(tmp_path, "a.aedat", header, first, caer_packet(0, 0, (1, 1)), caer_packet(1, 1, (1, 9)))
    assert rows == [((1 << 31) - 1, 5, 6, 1), ((1 << 31) + 9, 0, 0, 0)]


def test_evt3_runs_and_its_wrap_through_silence(tmp_path):
    run = words("<u2", 0x2001, 0x8FFF, 0x6FFE, 0x0007, 0x3800 | 100, 0x4801, 0x5002, 0xA001)
    silence = words("<u2", *(0x8000 | high % 4096 for high in range(4096 + 1)), 0x6001, 0x2003)
    t = (1 << 24) - 2
    expected = [(t, 100, 7, 1), (t, 111, 7, 1), (t, 113, 7, 1), ((2 << 24) + 1, 3, 7, 0)]
    assert rows_of(tmp_path, "a.raw", b"% evt 3.0\n% geometry 640x480\n", run, silence) == expected


@pytest.mark.parametrize("legacy", [False, True])
def test_evt21_in_both_word_orders(tmp_path, legacy):
    pairs = np.array([(8 << 28 | 2, 0), (1 << 28 | 3 << 22 | 64 << 11 | 9, 1 | 1 << 31)], "<u4")
    header = b"% format EVT21;height=320;width=320\n" + b"% endianness legacy\n" * legacy + b"% end\n"
    body = (pairs if legacy else pairs[:, ::-1]).tobytes()
    assert rows_of(tmp_path, "a.raw", header, body) == [(131, 64, 9, 1), (131, 95, 9, 1)]


def test_atis_skips_exposure_events_and_counts_rows_from_the_bottom(tmp_path):
    header = b"Event Stream\x02\x00\x00\x02" + struct.pack("<HH", 304, 240)
    body = b"\xfe" + struct.pack("<BHH", 4 << 2 | 1, 1, 1) + b"\xfc" + struct.pack("<BHH", 5 << 2 | 2, 303, 0)
    assert rows_of(tmp_path, "a.es", header, body) == [(135, 303, 239, 1)]


def test_nmnist_markers_and_wrap(tmp_path):
    assert rows_of(tmp_path, "a.bin", bytes([1, 2, 128, 0, 5, 0, 240, 0, 0, 0, 3, 4, 0, 0, 1])) == [
        (5, 1, 2, 1),
        (8193, 3, 4, 0),
    ]
    wrapped = rows_of(tmp_path, "a.bin", bytes([0, 0, 112, 0, 0, 0, 0, 0, 0, 1]))
    assert [row[0] for row in wrapped] == [7 << 20, (1 << 23) + 1]


@pytest.fixture(scope="module")
def types():
    store = get_typestore(Stores.ROS2_HUMBLE)
    definitions = {
        "dvs_msgs/msg/Event": "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity",
        "dvs_msgs/msg/EventArray": "std_msgs/Header header\nuint32 height\nuint32 width\nEvent[] events",
        "event_camera_msgs/msg/EventPacket": PACKET,
    }
    for name, definition in definitions.items():
        store.register(get_types_from_msg(definition, name))
    return store


def write_ros2(path, types, kind, topics, plugin=rosbag2.StoragePlugin.SQLITE3):
    stamp = types.types["builtin_interfaces/msg/Time"](0, 0)
    with rosbag2.Writer(path, version=9, storage_plugin=plugin) as bag:
        for topic, messages in topics.items():
            connection = bag.add_connection(topic, kind, typestore=types)
            for index, fields in enumerate(messages):
                header = types.types["std_msgs/msg/Header"](stamp, "c" * index)
                bag.write(
                    connection, index, types.serialize_cdr(types.types[kind](header, 260, 346, *fields), kind)
                )


@pytest.mark.parametrize("plugin", list(rosbag2.StoragePlugin))
def test_ros2_event_arrays_by_topic(tmp_path, types, plugin):
    make, time = types.types["dvs_msgs/msg/Event"], types.types["builtin_interfaces/msg/Time"]
    rows = [(1_600_000_000_000_000 + i, 345 - i, i, i % 2) for i in range(6)]
    events = [make(x, y, time(t // 10**6, t % 10**6 * 1000), bool(p)) for t, x, y, p in rows]
    topics = {"/left": [(events[:1],), ([],), (events[1:],)], "/right": [(events[:2],)]}
    write_ros2(tmp_path / "bag", types, "dvs_msgs/msg/EventArray", topics, plugin)
    with pytest.raises(InputError, match="/left, /right; choose one with stream"):
        read(tmp_path / "bag")
    (storage,) = (path for path in (tmp_path / "bag").iterdir() if path.suffix != ".yaml")
    for path in (tmp_path / "bag", storage):
        assert (read(path, stream="left").events.tolist(), read(path, stream="/left").size) == (
            rows,
            (346, 260),
        )
    assert find_recordings(tmp_path) == [tmp_path / "bag"]


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        (
            "mono",
            words("<u8", 1 << 63 | 8 << 48 | 9 << 32 | 4097_000, 1 << 63 | 11 << 48 | 9 << 32 | 4097_000),
        ),
        ("libcaer", words("<u4", (9 << 17 | 8 << 2 | 3, 4097), (9 << 17 | 11 << 2 | 3, 4097))),
        ("libcaer_cmp", words("<u2", 0x0001, 0x1001, 0x2009, 0x3808, 0x4803, 0x5000, 0x5001)),
    ],
)
def test_ros2_packets_count_from_their_time_base(tmp_path, types, encoding, data):
    message = (0, 7 * 10**9, encoding, False, np.frombuffer(data, np.uint8))
    write_ros2(tmp_path / "bag", types, "event_camera_msgs/msg/EventPacket", {"/events": [message]})
    assert read(tmp_path / "bag").events.tolist() == [(7_004_097, 9, 8, 1), (7_004_097, 9, 11, 1)]
