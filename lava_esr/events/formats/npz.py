"""NumPy's .npz. Ours holds the arrays t, x, y and p and the scalars width and height."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from lava_esr.events.array import EVENT_DTYPE
from lava_esr.events.formats.npy import StoredArray, header
from lava_esr.events.formats.source import Hints, Source, library_reading
from lava_esr.events.formats.tree import Tree, stated, tree_source
from lava_esr.events.formats.unpacking import column_blocks
from lava_esr.events.stream import EventStream
from lava_esr.simd import inline, kernel

SPOOL_BYTES = 1 << 20
LOCAL_CRC_PLACE = 14  # in the header before a member
CRC_POLYNOMIAL = 0xEDB88320


def open_source(path: Path, hints: Hints) -> Source:
    @contextmanager
    def open_tree() -> Iterator[Tree]:
        with library_reading("a NumPy file"), zipfile.ZipFile(path) as archive, ExitStack() as stack:

            def open_member(name: str) -> IO[bytes]:
                return stack.enter_context(archive.open(name))

            names = [name for name in archive.namelist() if name.endswith(".npy")]
            yield {name.removesuffix(".npy"): StoredArray(partial(open_member, name)) for name in names}

    return tree_source(open_tree, hints)


def write(path: Path, stream: EventStream) -> None:
    """A zip takes one member at a time, so x, y and p wait for t in nameless files beside the output."""
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive, ExitStack() as stack:
        spools = [stack.enter_context(SpooledTemporaryFile(SPOOL_BYTES, dir=str(path.parent))) for _ in "xyp"]
        count, entry, blank = 0, zipfile.ZipInfo("t.npy"), header(EVENT_DTYPE["t"], (0,))
        with archive.open(entry, "w", force_zip64=True) as member:
            start = file.tell()
            member.write(blank)
            for t, *others in column_blocks(stream):
                count += member.write(t.view(np.uint8).data) // t.itemsize
                for spool, column in zip(spools, others, strict=True):
                    spool.write(column.data)
        _replace_start(file, entry, start, blank, header(EVENT_DTYPE["t"], (count,)))
        for name, spool in zip("xyp", spools, strict=True):
            with spool, archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                member.write(header(EVENT_DTYPE[name], (count,)))
                spool.seek(0)
                shutil.copyfileobj(spool, member, 1 << 19)
        for name, value in stated(stream.size).items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), header("<i8", ()) + value.to_bytes(8, "little"))


def _replace_start(file: IO[bytes], entry: zipfile.ZipInfo, start: int, old: bytes, new: bytes) -> None:
    """Overwrite the first bytes of the member just written, whose data is at `start`, and mend its CRC."""
    end = file.tell()
    entry.CRC ^= _carried(zlib.crc32(old) ^ zlib.crc32(new), entry.file_size - len(old))
    file.seek(entry.header_offset + LOCAL_CRC_PLACE)
    file.write(entry.CRC.to_bytes(4, "little"))
    file.seek(start)
    file.write(new)
    file.seek(end)


@kernel
def _carried(change: int, later_bytes: int) -> int:
    """What a change in a CRC-32 has become after more bytes: it is multiplied by x^8 for each."""
    factor = 1 << 31 - 8  # the highest bit stands for x^0
    while later_bytes:
        change = _product(change, factor) if later_bytes & 1 else change
        factor, later_bytes = _product(factor, factor), later_bytes >> 1
    return change


@inline
def _product(a: int, b: int) -> int:
    product = 0
    for power in range(32):
        product ^= b * (a >> 31 - power & 1)
        b = b >> 1 ^ CRC_POLYNOMIAL * (b & 1)
    return product
