"""MATLAB files. Version 7.3 is HDF5. Versions 5 to 7 are a tree of tagged elements, which is walked here.

SciPy writes them. Its reader would load every variable whole, and crashes on a wrong tag.
"""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lava_esr.events.array import EVENT_DTYPE
from lava_esr.events.blocks import BLOCK_EVENTS, map_on_cores
from lava_esr.events.formats.source import FormatLimitError, Hints, OpenedFile, library_reading
from lava_esr.events.formats.tables.stored import FileForRun, StoredArray, file_per_thread
from lava_esr.events.formats.tables.tree import Array, Tree, stated, tree_source
from lava_esr.events.formats.tables.unpacking import column_blocks
from lava_esr.events.stream import EventStream

MAX_EVENTS = (1 << 31) // EVENT_DTYPE["t"].itemsize - 64  # a variable holds under 2 GB
HEADER_BYTES = 128
# The types of elements, and the classes of the arrays that a MATRIX element holds.
NUMBER_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
MATRIX, COMPRESSED = 14, 15
STRUCT_CLASS, CHARACTER_CLASS, NUMBER_CLASSES, COMPLEX_FLAG = 2, 4, range(6, 16), 0x800


class _Element(NamedTuple):
    kind: int
    start: int
    end: int


@dataclass(frozen=True)
class _Elements:
    """The elements of a file, or of a variable that has been inflated. `order` is < or >."""

    file_for: FileForRun
    order: str

    def between(self, place: int, end: int) -> Iterator[_Element]:
        while place < end:
            kind, length = struct.unpack(f"{self.order}II", self.read(_Element(0, place, place + 8)))
            start, place = place + 8, place + 8 + length + (0 if kind == COMPRESSED else -length % 8)
            if kind >> 16:  # a small element shares eight bytes with its tag
                kind, length, start, place = kind & 0xFFFF, kind >> 16, start - 4, start
            if start + length > end:
                raise ValueError("a variable is shorter than it says")
            yield _Element(kind, start, start + length)

    def read(self, element: _Element) -> bytes:
        file = self.file_for(0)
        file.seek(element.start)
        return file.read(element.end - element.start)

    def integers(self, element: _Element) -> tuple[int, ...]:
        return struct.unpack(f"{self.order}{(element.end - element.start) // 4}I", self.read(element))

    def arrays(self, element: _Element, path: str | None = None) -> Iterator[tuple[str, Array]]:
        """The real numbers and the text in a variable, with a struct's fields as a group."""
        if element.kind != MATRIX:
            raise ValueError(f"a variable has type {element.kind}")
        parts = self.between(element.start, element.end)
        head = list(islice(parts, 3))
        flags = self.integers(head[0])[0] if head else 0
        array_class = flags & 0xFF
        if array_class not in (STRUCT_CLASS, CHARACTER_CLASS, *NUMBER_CLASSES) or flags & COMPLEX_FLAG:
            return
        shape, path = self.integers(head[1]), path or self.read(head[2]).decode("latin-1")
        if array_class == STRUCT_CLASS and math.prod(shape) == 1:
            (width,), names = self.integers(next(parts)), self.read(next(parts)).decode("latin-1")
            for start, field in zip(range(0, len(names), width), parts, strict=True):
                yield from self.arrays(field, f"{path}/{names[start : start + width].partition(chr(0))[0]}")
        elif array_class == CHARACTER_CLASS:
            yield path, np.array([self.read(next(parts)).replace(b"\0", b"").decode("latin-1")])
        elif array_class in NUMBER_CLASSES:
            yield path, self._numbers(next(parts), shape)

    def _numbers(self, data: _Element, shape: tuple[int, ...]) -> StoredArray:
        dtype = np.dtype(self.order + NUMBER_TYPES[data.kind])
        array = StoredArray(
            self.file_for, data.start, shape if all(shape) else (0,), dtype, fortran_order=True
        )
        if array.end != data.end:
            raise ValueError("an array's data does not match its shape")
        return array


def open_file(path: Path, hints: Hints) -> OpenedFile:
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    if header.startswith(b"MATLAB 7.3"):
        from lava_esr.events.formats.tables import hdf5

        return hdf5.open_file(path, hints)

    @contextmanager
    def open_tree() -> Iterator[Tree]:
        with library_reading("a MATLAB file"), ExitStack() as stack:
            order = {b"IM": "<", b"MI": ">"}.get(header[HEADER_BYTES - 2 :])
            if order is None:
                raise ValueError("no header of version 5 or later")
            elements = _Elements(file_per_thread(lambda: path.open("rb"), stack), order)
            variables = list(elements.between(HEADER_BYTES, path.stat().st_size))
            packed_bytes = sum(end - start for kind, start, end in variables if kind == COMPRESSED)
            found = map_on_cores(partial(_arrays, elements, stack), variables, packed_bytes > 1 << 16)
            yield dict(pair for pairs in found for pair in pairs)

    return tree_source(open_tree, hints)


def _arrays(elements: _Elements, stack: ExitStack, variable: _Element) -> list[tuple[str, Array]]:
    if variable.kind == COMPRESSED:
        data = zlib.decompress(elements.read(variable))
        elements = _Elements(file_per_thread(lambda: io.BytesIO(data), stack), elements.order)
        (variable,) = elements.between(0, len(data))
    return list(elements.arrays(variable))


def write(path: Path, stream: EventStream) -> None:
    """Write column vectors t, x, y and p, with pixels counted from 0."""
    from scipy.io import savemat

    blocks = []
    for block in column_blocks(stream):
        blocks.append([column.copy() for column in block])
        if (len(blocks) - 1) * BLOCK_EVENTS + len(block[0]) > MAX_EVENTS:
            raise FormatLimitError(f"a MATLAB 5 file holds at most {MAX_EVENTS:,} events")
    columns = dict(zip("txyp", map(np.concatenate, zip(*blocks, strict=True)), strict=True))
    with path.open("wb") as file:
        savemat(file, columns | stated(stream.size), oned_as="column")
        file.seek(0)
        file.write(b"MATLAB 5.0 MAT-file".ljust(116))  # over the date, so that equal input gives equal bytes
