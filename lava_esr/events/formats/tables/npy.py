"""NumPy's .npy: one structured array or one matrix. It has no place for the sensor's size."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from lava_esr.events.array import EVENT_DTYPE
from lava_esr.events.formats.source import Hints, OpenedFile, library_reading
from lava_esr.events.formats.tables.stored import FileForRun, StoredArray, file_per_thread
from lava_esr.events.formats.tables.tree import Tree, tree_source
from lava_esr.events.stream import EventStream


def open_file(path: Path, hints: Hints) -> OpenedFile:
    @contextmanager
    def open_tree() -> Iterator[Tree]:
        with library_reading("a NumPy file"), ExitStack() as stack:
            yield {"events": stored_array(file_per_thread(lambda: path.open("rb"), stack))}

    return tree_source(open_tree, hints)


def stored_array(file_for: FileForRun, sequential: bool = False) -> StoredArray:
    file, npy = file_for(0), np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    if min(shape, default=0) < 0:
        raise ValueError(f"an array has the shape {shape}")
    return StoredArray(file_for, file.tell(), shape, dtype, fortran_order, sequential)


def header(dtype: DTypeLike, shape: tuple[int, ...]) -> bytes:
    """NumPy pads a header so that its length does not depend on the array's."""
    file = io.BytesIO()
    description = np.lib.format.dtype_to_descr(np.dtype(dtype))
    np.lib.format.write_array_header_1_0(file, {"descr": description, "fortran_order": False, "shape": shape})
    return file.getvalue()


def write(path: Path, stream: EventStream) -> None:
    count = 0
    with path.open("wb") as file:
        file.write(header(EVENT_DTYPE, (0,)))
        for events in stream:
            file.write(events.view(np.uint8).data)
            count += len(events)
        file.seek(0)
        file.write(header(EVENT_DTYPE, (count,)))
