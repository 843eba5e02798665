"""Arrays for kernels: aligned to cache lines, and used again."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _aligned(allocate: Callable[..., Any], shape: tuple[int, ...], dtype: Any, boundary: int = 64) -> Any:
    """An array in whole units of `boundary` bytes: by default cache lines, which no vector straddles."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + 2 * boundary, np.uint8)
    start = -raw.ctypes.data % boundary
    return raw[start : start + size].view(dtype).reshape(shape)


aligned_zeros = partial(_aligned, np.zeros)
aligned_empty = partial(_aligned, np.empty)


def aligned_copy(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    copy: NDArray[Any] = aligned_empty(array.shape, dtype)
    copy[:] = array
    return copy


class ScratchBuffer:
    """Memory to use again and again: the first touch of a fresh page costs more than most kernels do."""

    def __init__(self, dtype: type) -> None:
        self._array: NDArray[Any] = np.empty(0, dtype)

    def shaped(self, *shape: int) -> Any:
        """An array that holds anything, and is valid until the next call."""
        size = math.prod(shape)
        if size > len(self._array):
            self._array = aligned_empty((size + size // 4,), self._array.dtype)
        return self._array[:size].reshape(shape)
