"""NumPy's .npz. Ours holds the arrays t, x, y and p and the scalars width and height."""

import shutil
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from lava_esr.events.array import EVENT_DTYPE
from lava_esr.events.formats.source import Hints, OpenedFile, library_reading
from lava_esr.events.formats.tables.npy import header, stored_array
from lava_esr.events.formats.tables.stored import StoredArray, file_per_thread
from lava_esr.events.formats.tables.tree import Tree, stated, tree_source
from lava_esr.events.formats.tables.unpacking import column_blocks
from lava_esr.events.formats.tables.zips import StoredMember, replace_start
from lava_esr.events.stream import EventStream

SPOOL_BYTES = 1 << 20


def open_file(path: Path, hints: Hints) -> OpenedFile:
    @contextmanager
    def open_tree() -> Iterator[Tree]:
        with library_reading("a NumPy file"), zipfile.ZipFile(path) as archive, ExitStack() as stack:
            archive_for = file_per_thread(lambda: path.open("rb"), stack)

            def array(entry: zipfile.ZipInfo) -> StoredArray:
                if entry.compress_type == zipfile.ZIP_STORED:
                    member: Any = StoredMember(archive_for, entry)
                    found = stored_array(lambda run: member)
                else:
                    found = stored_array(cache(lambda run: stack.enter_context(archive.open(entry))), True)
                # Bytes left unread would also leave the checksum unchecked.
                if not found.dtype.hasobject and found.end != entry.file_size:
                    raise ValueError(f"{entry.filename} is not as long as its header says")
                return found

            entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
            yield {entry.filename.removesuffix(".npy"): array(entry) for entry in entries}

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
        replace_start(file, entry, start, blank, header(EVENT_DTYPE["t"], (count,)))
        for name, spool in zip("xyp", spools, strict=True):
            with spool, archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                member.write(header(EVENT_DTYPE[name], (count,)))
                spool.seek(0)
                shutil.copyfileobj(spool, member, 1 << 19)
        for name, value in stated(stream.size).items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), header("<i8", ()) + value.to_bytes(8, "little"))
