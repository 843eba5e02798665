"""Spikes over a run of steps, packed into bits: what back ends take and give.

A raster is a uint16 array of (rows, steps, words, pitch). Rows come first because kernels take a row at a
time through many steps. The pitch is the width rounded up to whole vectors, and is zero beyond the width.

- In a raster of *spikes*, bit b of word w is channel 16 w + b.
- In a raster of *counts*, which is a network's input, byte b of word w is the count of channel 2 w + b.

Dense arrays, for people and for Lava, are (steps, channels, height, width).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lava_esr.native.simd import count_bits, kernel
from lava_esr.network.layers import Shape

WORD_BITS = 16
PITCH_WORDS = 32

Raster = NDArray[np.uint16]


def raster_shape(shape: Shape, steps: int, channels_per_word: int = WORD_BITS) -> tuple[int, int, int, int]:
    channels, height, width = shape
    return height, steps, -(-channels // channels_per_word), -(-width // PITCH_WORDS) * PITCH_WORDS


def no_counts(shape: Shape, steps: int) -> Raster:
    return np.zeros(raster_shape(shape, steps, 2), np.uint16)


@kernel
def count_spikes(spikes: Raster) -> int:
    total = 0
    for four_words in spikes.reshape(-1).view(np.int64):
        total += count_bits(four_words)
    return total


def _fields(dense: NDArray[Any], channels_per_word: int) -> NDArray[np.uint8]:
    """A dense array as (rows, steps, words, pitch, channels of the word)."""
    steps, channels, height, width = dense.shape
    _, _, words, pitch = raster_shape((channels, height, width), steps, channels_per_word)
    padded = np.zeros((steps, words * channels_per_word, height, pitch), np.uint8)
    padded[:, :channels, :, :width] = dense
    return np.ascontiguousarray(
        padded.reshape(steps, words, channels_per_word, height, pitch).transpose(3, 0, 1, 4, 2)
    )


def _dense(fields: NDArray[np.uint8], shape: Shape) -> NDArray[np.uint8]:
    height, steps, words, pitch, per_word = fields.shape
    dense = fields.transpose(1, 2, 4, 0, 3).reshape(steps, words * per_word, height, pitch)
    return dense[:, : shape[0], :, : shape[2]]


def pack_counts(dense: NDArray[Any]) -> Raster:
    return _fields(dense, 2).view(np.uint16)[..., 0]


def pack_spikes(dense: NDArray[Any]) -> Raster:
    return np.packbits(_fields(dense, WORD_BITS), axis=-1, bitorder="little").view(np.uint16)[..., 0]


def unpack_counts(raster: Raster, shape: Shape) -> NDArray[np.uint8]:
    return _dense(raster[..., None].view(np.uint8), shape)


def unpack_spikes(raster: Raster, shape: Shape) -> NDArray[np.uint8]:
    return _dense(np.unpackbits(raster[..., None].view(np.uint8), axis=-1, bitorder="little"), shape)
