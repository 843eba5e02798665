"""The synapses of the `cpu` back end. They are sparse: each input spike adds a few vectors to a row of sums.

A vector is one pixel's 16 output channels, which is one word of a raster.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lava_esr.native.memory import aligned_copy
from lava_esr.native.simd import (
    LIST_SLACK,
    inline,
    item,
    kernel,
    list_bits,
    load,
    lowest_bit,
    stay_rolled,
    store,
    to_bits,
)
from lava_esr.network.layers import Conv, Integers, Shape
from lava_esr.network.neurons import STATE_SHIFT
from lava_esr.network.raster import PITCH_WORDS, WORD_BITS, Raster

LANES = WORD_BITS
RUN_STEPS = 32  # long enough to repay fetching a row's state, short enough that most pixels get no input
BLOCK_PIXELS = 4  # dense loops take this many at a time
FLAGS = 64  # pixels whose flags are read at once
COPIED = 8  # spikes that are copied at once

# A spike as one integer: its offset into the weights, times 2^32, plus the first pixel that it reaches.
Spikes = NDArray[np.int64]


class Synapses(NamedTuple):
    """A convolution as look-up tables.

    A spike in column x and bit b adds `weights[word, kernel row, phase[x], b]` to the row of sums from
    pixel `first_pixel[x]` on. That row has `margin` pixels on its left, and some on its right, to take what
    falls off the sensor.
    """

    weights: Integers  # (output words, kernel rows, phases, input bits, taps, LANES)
    first_pixel: Integers
    phase: Integers
    margin: int
    row_pixels: int
    row_stride: int
    row_padding: int


class Inbox(NamedTuple):
    """The spikes that arrive from some input rows during a run of steps. Each row has a slot."""

    spikes: Spikes  # (slots, capacity)
    starts: Integers  # (slots, RUN_STEPS + 1): step t is [starts[t], starts[t + 1])
    landed: NDArray[np.uint8]  # (slots, pixels): the first pixels of the spikes, moved right by the margin
    columns: Integers  # room to list one input row


def weight_table(weight: NDArray[Any], column_stride: int, counts: bool) -> NDArray[Any]:
    """Rearrange (out, in, rows, columns) weights as `Synapses.weights`.

    A count is eight binary inputs, whose weights double from bit to bit.
    """
    outputs, _, rows, columns = weight.shape
    if counts:
        powers = (1 << np.arange(8)).astype(weight.dtype)
        weight = (weight[:, :, None] * powers[:, None, None]).reshape(outputs, -1, rows, columns)
    words, bits = -(-outputs // LANES), -(-weight.shape[1] // WORD_BITS) * WORD_BITS
    taps = -(-columns // column_stride)
    padded = np.zeros((words * LANES, bits, rows, taps * column_stride), weight.dtype)
    padded[:outputs, : weight.shape[1], :, :columns] = weight
    table = padded.reshape(words, LANES, bits, rows, taps, column_stride)[..., ::-1, :]
    return table.transpose(0, 3, 5, 2, 4, 1)


def make_synapses(conv: Conv, source: Shape, width: int, counts: bool) -> Synapses:
    table = weight_table(conv.weight.astype(np.int32) << STATE_SHIFT, conv.stride[1], counts)
    weights = aligned_copy(table, np.int32)
    margin = table.shape[4] - 1
    first_pixel, phase = np.divmod(np.arange(source[2], dtype=np.int32) + conv.padding[1], conv.stride[1])
    row_pixels = -(-(margin + max(width, int(first_pixel[-1]) + 1)) // BLOCK_PIXELS) * BLOCK_PIXELS
    return Synapses(
        weights, first_pixel, phase, margin, row_pixels, int(conv.stride[0]), int(conv.padding[0])
    )


def make_inbox(synapses: Synapses, slots: int) -> Inbox:
    width, bits = len(synapses.phase), synapses.weights.shape[3]
    return Inbox(
        np.empty((slots, RUN_STEPS * width * bits + COPIED), np.int64),
        np.zeros((slots, RUN_STEPS + 1), np.int32),
        np.zeros((slots, synapses.row_pixels + synapses.margin + FLAGS), np.uint8),
        np.empty(width + LIST_SLACK, np.int32),
    )


@kernel
def receive_row(
    source: Raster,
    before: Raster,
    y: int,
    start: int,
    steps: int,
    synapses: Synapses,
    inbox: Inbox,
    slot: int,
) -> None:
    """List the spikes of input row y that arrive in a run of steps: those sent one step earlier."""
    _, total_steps, words, pitch = source.shape
    _, _, _, bits, taps, _ = synapses.weights.shape
    landed, first = slot * inbox.landed.shape[1], slot * inbox.spikes.shape[1]
    inbox.landed[slot] = 0
    count = 0
    for t in range(steps):
        sent = start + t - 1
        plane = before if sent < 0 else source
        for word in range(words):
            row, listed = ((y if sent < 0 else y * total_steps + sent) * words + word) * pitch, 0
            for left in range(0, pitch, 2 * PITCH_WORDS):
                columns = to_bits(load(plane, row + left, PITCH_WORDS) != 0)
                if left + PITCH_WORDS < pitch:
                    columns |= to_bits(load(plane, row + left + PITCH_WORDS, PITCH_WORDS) != 0) << PITCH_WORDS
                listed = list_bits(columns, left, inbox.columns, listed)
            for index in range(listed):
                stay_rolled()
                x = item(inbox.columns, index)
                pixel, channels = item(synapses.first_pixel, x), np.int64(item(plane, row + x))
                store(inbox.landed, landed + pixel + synapses.margin, np.uint8(1))
                while True:
                    bit = item(synapses.phase, x) * bits + word * WORD_BITS + lowest_bit(channels)
                    store(inbox.spikes, first + count, bit * taps * LANES << 32 | pixel)
                    count, channels = count + 1, channels & channels - 1
                    if channels == 0:
                        break
        store(inbox.starts, slot * (RUN_STEPS + 1) + t + 1, np.int32(count))


@inline
def spike_at(spikes: Spikes, index: int) -> tuple[int, int]:
    """The first pixel that a spike reaches, and its offset into the weights."""
    return item(spikes, index) & 0xFFFFFFFF, item(spikes, index) >> 32


@inline
def reached(inbox: Inbox, synapses: Synapses, sources: Any, left: int) -> int:
    """A bit for each of `FLAGS` pixels from `left` on that gets input during the run."""
    bits = 0
    for source in range(len(sources)):
        for tap in range(synapses.margin + 1):
            bits |= to_bits(
                load(inbox.landed, sources[source, 0] * inbox.landed.shape[1] + left + tap, FLAGS) != 0
            )
    return bits


@inline
def collect(inbox: Inbox, sources: Any, t: int, spikes: Spikes) -> int:
    """Copy the spikes of step t into one list, and count them.

    `sources` has a row for each input row: its slot, and the offset of its kernel row's weights.
    """
    count = 0
    for source in range(len(sources)):
        slot, offset = item(sources, 2 * source), item(sources, 2 * source + 1) << 32
        first = item(inbox.starts, slot * (RUN_STEPS + 1) + t)
        length, done = item(inbox.starts, slot * (RUN_STEPS + 1) + t + 1) - first, 0
        while True:
            stay_rolled()
            store(
                spikes,
                count + done,
                load(inbox.spikes, slot * inbox.spikes.shape[1] + first + done, COPIED) + offset,
            )
            done += COPIED
            if done >= length:
                break
        count += length
    return count


@inline
def _add_taps(
    sums: Integers, places: Integers, weights: Integers, spikes: Spikes, count: int, taps: int
) -> None:
    for index in range(count):
        stay_rolled()
        pixel, weight = spike_at(spikes, index)
        target = item(places, pixel)
        for lane in range(0, taps * LANES, LANES):
            store(sums, target + lane, load(sums, target + lane, LANES) + load(weights, weight + lane, LANES))


@inline
def add_spikes(sums: Integers, places: Integers, weights: Integers, spikes: Spikes, count: int) -> None:
    """Add one word's `weights` to the sums. A pixel's are at `places[pixel]`, and its neighbours' follow."""
    taps = weights.shape[-2]
    if taps == 3:  # with a constant, the loop over taps unrolls
        _add_taps(sums, places, weights, spikes, count, 3)
    elif taps == 5:
        _add_taps(sums, places, weights, spikes, count, 5)
    else:
        _add_taps(sums, places, weights, spikes, count, taps)
