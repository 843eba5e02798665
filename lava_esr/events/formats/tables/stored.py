"""Arrays that lie in a file as they do in memory. They are read in slices: a map would stay resident."""

import math
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from lava_esr.errors import InputError
from lava_esr.events.formats.source import DamagedFileError

MAX_ITEM_BYTES = 1024

# A matrix is read in several runs, each of which only moves forward. A zip needs a file object for each.
FileForRun = Callable[[int], IO[bytes]]


def file_per_thread(open_file: Callable[[], IO[bytes]], stack: ExitStack) -> FileForRun:
    own = threading.local()

    def file_for(run: int) -> IO[bytes]:
        if not hasattr(own, "file"):
            own.file = stack.enter_context(open_file())
        file: IO[bytes] = own.file
        return file

    return file_for


@dataclass
class StoredArray:
    """`start` is the place of its first byte. It is `sequential` if its files cannot seek back cheaply."""

    file_for: FileForRun
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool = False
    sequential: bool = False

    @property
    def end(self) -> int:
        return self.start + math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, key: Any) -> NDArray[Any]:
        """Take `()`, a slice of rows, or `[:, columns]`."""
        if self.dtype.hasobject or self.dtype.itemsize > MAX_ITEM_BYTES:
            raise InputError("it holds pickled objects or text where numbers belong; save plain arrays")
        if key == ():
            return self.read_into(np.empty(1, self.dtype), 0)
        axis, span = (1, key[1]) if isinstance(key, tuple) else (0, key)
        start, stop, _ = span.indices(self.shape[axis])
        across = math.prod(self.shape) // self.shape[axis]
        if across == 1 or axis == self.fortran_order:
            rows = self.read_into(np.empty((stop - start, across), self.dtype), start * across)
        else:
            rows = np.empty((stop - start, across), self.dtype, "F")
            for run in range(across):
                self.read_into(rows[:, run], run * self.shape[axis] + start, run)
        return rows.T if axis else rows

    def read_into(self, out: NDArray[Any], item: int, run: int = 0) -> NDArray[Any]:
        """Fill a contiguous array with the stored bytes from number `item` on."""
        file: Any = self.file_for(run)
        file.seek(self.start + item * self.dtype.itemsize)
        if file.readinto(out.view(np.uint8).data.cast("B")) < out.nbytes:
            raise DamagedFileError("it is truncated: an array is shorter than it says")
        return out
