"""HDF5 in the layouts of DSEC and MVSEC, or with t, x, y and p in any group."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  registers Blosc, with which DSEC is compressed
import numpy as np

from lava_esr.events.array import EVENT_DTYPE, Column
from lava_esr.events.formats.source import BLOCK_EVENTS, Hints, Source, library_reading
from lava_esr.events.formats.tree import VERSION_KEY, Tree, stated, tree_source
from lava_esr.events.formats.unpacking import column_blocks
from lava_esr.events.stream import EventStream

ATTRIBUTES = ("width", "height", "Width", "Height", "t_offset", "unit", "units", "time_unit", VERSION_KEY)
CHUNK_CACHE_BYTES = 1 << 24


def open_source(path: Path, hints: Hints) -> Source:
    @contextmanager
    def open_tree() -> Iterator[Tree]:
        with library_reading("HDF5"), h5py.File(path, "r", rdcc_nbytes=CHUNK_CACHE_BYTES) as file:
            tree: dict[str, Any] = {}

            def add(name: str, item: h5py.HLObject) -> None:
                if isinstance(item, h5py.Dataset) and item.shape is not None and not item.external:
                    tree[name] = item
                for key in set(item.attrs).intersection(ATTRIBUTES):
                    tree[f"{name}/{key}".strip("/")] = np.asarray(item.attrs[key])

            add("", file)
            file.visititems(add)
            yield tree

    return tree_source(open_tree, hints)


class _PatientFile(io.FileIO):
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
    with _PatientFile(path, "w+") as raw, h5py.File(raw, "w") as file:
        file.attrs.update(stated(stream.size))
        blocks = column_blocks(stream)
        first = next(blocks)
        if len(first[0]) < BLOCK_EVENTS:
            for name, column in zip("txyp", first, strict=True):
                file[f"events/{name}"] = column
        else:
            _write_chunks(file, takewhile(lambda _: raw.error is None, chain([first], blocks)))
        file["events/t"].attrs["unit"] = "us"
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
