"""Arrays for kernels: aligned to cache lines, and used again."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _aligned(allocate: Callable[..., Any], shape: tuple[int, ...], dtype: Any) -> Any:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


aligned_zeros = partial(_aligned, np.zeros)
aligned_empty = partial(_aligned, np.empty)


class Room:
    """Memory to use again and again: the first touch of a fresh page costs more than most kernels do."""

    def __init__(self, dtype: type) -> None:
        self._array: NDArray[Any] = np.empty(0, dtype)

    def shaped(self, *shape: int) -> Any:
        """An array that holds anything, and is valid until the next call."""
        size = math.prod(shape)
        if size > len(self._array):
            self._array = aligned_empty((size + size // 4,), self._array.dtype)
        return self._array[:size].reshape(shape)
