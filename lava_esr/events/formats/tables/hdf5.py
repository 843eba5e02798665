"""HDF5 in the layouts of DSEC and MVSEC, or with t, x, y and p in any group."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  registers Blosc, with which DSEC is compressed
import numpy as np

from lava_esr.events.array import EVENT_DTYPE, Column
from lava_esr.events.blocks import BLOCK_EVENTS
from lava_esr.events.formats.source import Hints, OpenedFile, library_reading
from lava_esr.events.formats.tables.stored import FileForRun, StoredArray, file_per_thread
from lava_esr.events.formats.tables.tree import MAX_COLUMNS, VERSION_KEY, Array, Tree, stated, tree_source
from lava_esr.events.formats.tables.unpacking import column_blocks
from lava_esr.events.stream import EventStream

ATTRIBUTES = ("width", "height", "Width", "Height", "t_offset", "unit", "units", "time_unit", VERSION_KEY)
CHUNK_CACHE_SLOTS = 521


def open_file(path: Path, hints: Hints) -> OpenedFile:
    @contextmanager
    def open_tree() -> Iterator[Tree]:
        with library_reading("HDF5"), h5py.File(path, "r", rdcc_nbytes=0) as file, ExitStack() as stack:
            file_for = file_per_thread(lambda: path.open("rb"), stack)
            tree = dict(_attributes("", h5py.h5o.open(file.id, b"/")))
            names: list[bytes] = []
            h5py.h5o.visit(file.id, names.append)
            for raw_name in names:
                name, item = raw_name.decode(errors="replace"), h5py.h5o.open(file.id, raw_name)
                tree.update(_attributes(f"{name}/", item))
                if (
                    isinstance(item, h5py.h5d.DatasetID)
                    and (array := _array(file, raw_name, item, file_for)) is not None
                ):
                    tree[name] = array
            yield tree

    return tree_source(open_tree, hints)


def _attributes(prefix: str, item: Any) -> Iterator[tuple[str, Array]]:
    for index in range(h5py.h5a.get_num_attrs(item)):
        attribute = h5py.h5a.open(item, index=index)
        key = attribute.name.decode(errors="replace")
        if key in ATTRIBUTES and attribute.shape in ((), (1,), (1, 1)):
            attribute.read(value := np.zeros(attribute.shape, attribute.dtype))
            yield prefix + key, value


def _array(file: h5py.File, name: bytes, dataset: h5py.h5d.DatasetID, file_for: FileForRun) -> Array | None:
    """HDF5 serves one thread at a time, so plain numbers that lie in one piece are read without it."""
    options, shape, dtype = dataset.get_create_plist(), dataset.shape, dataset.dtype
    if shape is None or options.get_external_count():
        return None
    start = dataset.get_offset() if dataset.get_storage_size() else None
    if start is not None and dtype.kind in "iuf" and dataset.get_type() == h5py.h5t.py_create(dtype):
        return StoredArray(file_for, start, shape, dtype)
    if options.get_nfilters():  # a chunk that two blocks share should be inflated once
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        across = min(*shape, MAX_COLUMNS) if len(shape) > 1 else 1
        access.set_chunk_cache(
            CHUNK_CACHE_SLOTS, 2 * across * math.prod(options.get_chunk()) * dtype.itemsize, 1.0
        )
        dataset.close()
        dataset = h5py.h5d.open(file.id, name, access)
    array: Array = h5py.Dataset(dataset, readonly=True)
    return array


class _DeferredErrorFile(io.FileIO):
    """Keeps an error in writing for later. HDF5 can crash the process if it meets a full disk itself."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        with self._keeping_error():
            while rest:
                rest = rest[super().write(rest) :]
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        with self._keeping_error():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _keeping_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = error


def write(path: Path, stream: EventStream) -> None:
    """Write /events/{t,x,y,p}, with t in µs on the recording's own clock."""
    with _DeferredErrorFile(path, "w+") as raw, h5py.File(raw, "w") as file:
        file.attrs.update(stated(stream.size))
        blocks = column_blocks(stream)
        first = next(blocks)
        if len(first[0]) < BLOCK_EVENTS:
            for name, column in zip("txyp", first, strict=True):
                file[f"events/{name}"] = column
        else:
            _write_chunks(file, takewhile(lambda _: raw.error is None, chain([first], blocks)))
        # Of fixed length: HDF5 can loop for ever on damage to the heap that holds other strings.
        file["events/t"].attrs["unit"] = np.bytes_("us")
    if raw.error:
        raise raw.error


def _write_chunks(file: h5py.File, blocks: Iterable[list[Column]]) -> None:
    """Hand over each block as a finished chunk, which spares HDF5 a copy into its cache."""
    datasets = [
        file.create_dataset(
            f"events/{name}", (0,), EVENT_DTYPE[name], maxshape=(None,), chunks=(BLOCK_EVENTS,)
        )
        for name in "txyp"
    ]
    count = 0
    for block in blocks:
        rows = len(block[0])
        for dataset, column in zip(datasets, block, strict=True):
            dataset.id.set_extent((count + rows,))
            if rows == BLOCK_EVENTS:
                dataset.id.write_direct_chunk((count,), column)
            else:
                dataset[count:] = column
        count += rows
