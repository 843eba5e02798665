"""Reading and writing event files. A format's module has `open_file`, `write` or both."""

import math
import os
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lava_esr.errors import InputError, OutputError
from lava_esr.events.array import Events, Recording, Size, check_events, check_size
from lava_esr.events.formats.reading import naming, recording_of, stream_of
from lava_esr.events.formats.source import FormatLimitError, Hints, OpenedFile
from lava_esr.events.stream import EventStream
from lava_esr.files import PathLike, atomic_output

__all__ = ["FormatLimitError", "Hints", "find_recordings", "open_events", "read", "read_frames", "write"]

WRITTEN = {
    ".aedat4": "cameras.aedat4_writer",
    ".aedat": "cameras.aedat",
    ".raw": "cameras.raw",
    ".dat": "cameras.dat",
    ".es": "cameras.es",
    ".bin": "cameras.nmnist",
    ".npz": "tables.npz",
    ".npy": "tables.npy",
    ".h5": "tables.hdf5",
    ".hdf5": "tables.hdf5",
    ".mat": "tables.mat",
    ".bag": "cameras.ros",
    ".txt": "tables.text",
    ".csv": "tables.text",
    ".tsv": "tables.text",
}
READ = WRITTEN | {
    ".aedat4": "cameras.aedat4",
    ".aedat2": "cameras.aedat",
    ".aedat3": "cameras.aedat",
    ".mcap": "cameras.ros",
    ".db3": "cameras.ros",
}
# These outrank the suffix: jAER once named its files .dat, and some tools name AEDAT 4 .aedat.
SIGNATURES = {b"#!AER-DAT4": "cameras.aedat4", b"#!AER-DAT": "cameras.aedat"}


def open_events(path: PathLike, size: Size | None = None, **hints: Any) -> EventStream:
    """Open a recording as a stream of chunks in time order, in memory that does not grow with its length.

    `size` and the other fields of `Hints` settle what the file leaves open. What is inferred in their
    absence is logged as a warning, and what cannot be inferred raises `InputError`.
    """
    path, given = Path(path), Hints(size and check_size(size), **hints)
    return stream_of(path, _open_file(path, given), given)


def read(path: PathLike, size: Size | None = None, **hints: Any) -> Recording:
    """Read a whole recording into memory. The arguments are those of `open_events`."""
    path, given = Path(path), Hints(size and check_size(size), **hints)
    return recording_of(path, _open_file(path, given), given)


def write(path: PathLike, events: Recording | EventStream, force: bool = False) -> None:
    """Write the format that the suffix names. The file appears whole or not at all.

    A sensor or a clock that the format cannot hold raises `FormatLimitError`.
    """
    module = writer_for(path)
    stream = EventStream.of(events) if isinstance(events, Recording) else events
    size = check_size(stream.size)
    with atomic_output(path, force=force) as temporary:
        module.write(temporary, EventStream(size, lambda: _checked(stream)))


def read_frames(path: PathLike) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """The frames of a DAVIS in an AEDAT 4 file, as (time in µs, pixels by row and column)."""
    with naming(Path(path)):
        if _format_of(Path(path)) != "cameras.aedat4":
            raise InputError("only AEDAT 4 files have frames that can be read; give one")
        yield from _module("cameras.aedat4").frames(Path(path))


def find_recordings(folder: PathLike) -> list[Path]:
    """Every event file and ROS 2 bag under `folder`, in name order. Hidden files and folders are left out."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder; give a folder of recordings")
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = [Path(parent, name) for name in files if not name.startswith(".")]
        found += (
            [Path(parent)] if is_ros2_bag(Path(parent)) else [p for p in paths if p.suffix.lower() in READ]
        )
    return sorted(found)


def is_ros2_bag(path: Path) -> bool:
    return (path / "metadata.yaml").is_file() and any(p.suffix in (".mcap", ".db3") for p in path.iterdir())


def writer_for(path: PathLike) -> ModuleType:
    suffix = Path(path).suffix.lower()
    if suffix not in WRITTEN:
        raise OutputError(f"{path} names no format that can be written; end it in one of {' '.join(WRITTEN)}")
    return _module(WRITTEN[suffix])


@cache
def _module(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def _format_of(path: Path) -> str:
    if not path.is_file():
        if is_ros2_bag(path):
            return "cameras.ros"
        raise InputError("it is a folder; give a file" if path.is_dir() else "no such file; check the name")
    with path.open("rb", buffering=0) as file:
        head = file.read(16)
    if not head:
        raise InputError("it is empty; check that it was copied whole")
    signed = (name for signature, name in SIGNATURES.items() if head.startswith(signature))
    name = next(signed, READ.get(path.suffix.lower()))
    if name is None:
        raise InputError(f"its suffix names no event format; the known ones are {' '.join(READ)}")
    return name


def _open_file(path: Path, hints: Hints) -> OpenedFile:
    with naming(path):
        source: OpenedFile = _module(_format_of(path)).open_file(path, hints)
        if not source.table and (hints.time_unit not in (None, "us") or hints.columns or hints.origin):
            raise InputError(
                "its format fixes its units and columns; drop --time-unit, --columns and --origin"
            )
    return source


def _checked(stream: EventStream) -> Iterator[Events]:
    """The chunks that a writer may rely on: none empty, all on the sensor and in time order."""
    newest_us = -math.inf
    for chunk in filter(len, stream):
        events, ascending = check_events(chunk, stream.size)
        if events["t"][0] < newest_us or not ascending:
            raise InputError("the events to write are not in time order; sort them by t")
        newest_us = int(events["t"][-1])
        yield events
