"""Files of several blocks, read whole and as streams."""

import io
import struct
import tracemalloc

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from lava_esr.errors import InputError
from lava_esr.events.array import sort_by_time
from lava_esr.events.formats import open_events, read, write
from tests.events.samples import assert_same, assert_same_events, random_recording

RECORDING = random_recording(140_005, span_us=1_000_000)
COLUMNS = {name: RECORDING[name].copy() for name in "txyp"}
MATRIX = np.stack(list(COLUMNS.values()), axis=1)


def save_h5(path, arrays=COLUMNS, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)


SAVERS = {
    **{
        f"ours{suffix}": lambda path: write(path, RECORDING)
        for suffix in (".npy", ".npz", ".h5", ".mat", ".dat")
    },
    "deflated.npz": lambda path: np.savez_compressed(path, **COLUMNS, unit="us"),
    "wide.npz": lambda path: np.savez(path, events=np.ascontiguousarray(MATRIX.T), unit="us"),
    "swapped.npy": lambda path: np.save(path, RECORDING.events.astype(RECORDING.events.dtype.newbyteorder())),
    "contiguous.h5": lambda path: save_h5(
        path, COLUMNS | {"p": COLUMNS["p"] > 0, "t": COLUMNS["t"].astype(">i8")}
    ),
    "gzip.h5": lambda path: save_h5(path, {"events": MATRIX}, compression="gzip", compression_opts=1),
    "records.h5": lambda path: save_h5(path, {"events": RECORDING.events}),
    "matrix.mat": lambda path: savemat(path, {"events": MATRIX}),
    "deflated.mat": lambda path: savemat(path, COLUMNS, do_compression=True),
}


@pytest.mark.parametrize("name", SAVERS)
def test_whole_and_streamed_agree_and_outlive_the_file(tmp_path, name):
    SAVERS[name](path := tmp_path / name)
    whole, stream = read(path), open_events(path, RECORDING.size, origin=0)
    for _ in range(2):
        assert_same(stream.collect(), RECORDING)
    path.write_bytes(bytes(path.stat().st_size))
    path.unlink()
    assert_same(whole, RECORDING)
    assert whole.events.flags.writeable and whole.events.flags.c_contiguous


@pytest.mark.parametrize("row", [2048, 65_536, 75_536, 140_004])
def test_one_late_event_is_sorted_wherever_it_lies(tmp_path, row):
    events = RECORDING.events.copy()
    events["t"][row] = events["t"][row - 1] - 1
    np.savez(tmp_path / "a.npz", **{name: events[name] for name in "txyp"})
    assert_same_events(read(tmp_path / "a.npz").events, sort_by_time(events))


def test_records_with_signed_polarity_and_pixels_from_one(tmp_path):
    events = RECORDING.events.copy()
    events["x"], events["y"], events["p"] = events["x"] + 1, events["y"] + 1, 2 * events["p"] - 1
    np.save(tmp_path / "a.npy", events)
    assert_same(read(tmp_path / "a.npy"), RECORDING)
    stream = open_events(tmp_path / "a.npy")
    for _ in range(2):
        assert_same(stream.collect(), RECORDING)


def test_an_origin_of_one_is_refused_where_a_pixel_is_at_zero(tmp_path):
    np.save(tmp_path / "a.npy", RECORDING.events)
    with pytest.raises(InputError, match="drop origin=1"):
        read(tmp_path / "a.npy", origin=1)


def test_the_first_fault_is_the_one_reported(tmp_path):
    x = COLUMNS["x"].copy()
    x[131_071], x[131_072:] = -1, -2
    np.savez(tmp_path / "a.npz", **COLUMNS | {"x": x})
    with pytest.raises(InputError, match="x = -1 "):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9, 0.99])
def test_a_flipped_bit_is_caught_in_any_block_of_an_npz(tmp_path, share):
    write(tmp_path / "a.npz", RECORDING)
    data = bytearray((tmp_path / "a.npz").read_bytes())
    place = int(share * len(data))
    data[data.index(1, place)] = 0  # which leaves a pixel on the sensor and a polarity valid
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(InputError, match="CRC"):
        read(tmp_path / "a.npz", on_reset="sort")


def test_an_npz_whose_header_lost_some_rows_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", events=RECORDING.events)
    (tmp_path / "a.npz").write_bytes((tmp_path / "a.npz").read_bytes().replace(b"(140005,)", b"(100005,)"))
    with pytest.raises(InputError, match="corrupt"):
        read(tmp_path / "a.npz")


def test_a_false_count_is_not_allocated_and_the_rest_can_be_salvaged(tmp_path):
    write(tmp_path / "a.npy", RECORDING)
    data = (tmp_path / "a.npy").read_bytes().replace(b"(140005,), }" + b" " * 9, b"(140005000000000,), }")
    (tmp_path / "a.npy").write_bytes(data)
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / "a.npy")
    assert_same_events(read(tmp_path / "a.npy", salvage=True).events, RECORDING.events[:131_072])


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5", ".es", ".dat"])
def test_a_stream_holds_a_few_blocks_only(tmp_path, suffix):
    recording = random_recording(1_000_000, span_us=10**7)
    write(tmp_path / f"a{suffix}", recording)
    read(tmp_path / f"a{suffix}")  # compiles
    tracemalloc.start()
    try:
        assert sum(map(len, open_events(tmp_path / f"a{suffix}", recording.size, origin=0))) == len(recording)
        assert tracemalloc.get_traced_memory()[1] < recording.events.nbytes / 2
    finally:
        tracemalloc.stop()


def test_other_matlab_variables_are_passed_over(tmp_path):
    others = {
        "cell": np.array([1, "a"], object),
        "z": 1j,
        "none": [],
        "blank": "",
        "notes": {"deep": {"a": 1}},
    }
    savemat(tmp_path / "a.mat", COLUMNS | others | {"t": COLUMNS["t"] * 1000, "unit": "ns"})
    assert_same(read(tmp_path / "a.mat"), RECORDING)


def test_a_big_endian_matlab_file(tmp_path):
    file = io.BytesIO(b"MATLAB 5.0 MAT-file".ljust(124) + b"\x01\x00MI")
    file.seek(128)
    for name, column in COLUMNS.items():
        data = column.astype(">f8").tobytes()
        flags, shape = struct.pack(">4I", 6, 8, 6, 0), struct.pack(">4I", 5, 8, len(column), 1)
        body = flags + shape + struct.pack(">2H4s2I", 1, 1, name.encode(), 9, len(data)) + data
        file.write(struct.pack(">2I", 14, len(body)) + body)
    (tmp_path / "a.mat").write_bytes(file.getvalue())
    assert_same(read(tmp_path / "a.mat"), RECORDING)


@pytest.mark.parametrize("fact", [{"width": "wide", "height": 260}, {"t_offset": np.nan}, {"t_offset": 1e30}])
def test_a_size_or_offset_that_is_no_number_is_named(tmp_path, fact):
    np.savez(tmp_path / "a.npz", **COLUMNS, **fact)
    with pytest.raises(InputError, match="width, height or t_offset"):
        read(tmp_path / "a.npz")
