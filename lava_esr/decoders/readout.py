"""Evaluating a `Readout` at events, with the recent spikes kept from one raster to the next.

The past is kept in tiles: 64 bits that hold one word of one pixel for four steps. Step s is in tile s // 4,
which is in slot s // 4 % slots. The set bits of a pixel's tiles are the rows of the kernel to add up.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lava_esr.decoders.rows import EventsByRow
from lava_esr.errors import ModelError
from lava_esr.native.memory import ScratchBuffer, aligned_zeros
from lava_esr.native.simd import (
    LIST_SLACK,
    astype,
    full,
    inline,
    item,
    kernel,
    list_bits,
    load,
    prefetch,
    stay_rolled,
    store,
    take_ticket,
    to_float,
    to_int,
    where,
)
from lava_esr.native.threads import Tickets, share_work
from lava_esr.network.layers import Integers, Shape, holds_integers
from lava_esr.network.model import POLARITIES, Model, check_setting
from lava_esr.network.raster import PITCH_WORDS, WORD_BITS, Raster, raster_shape

READOUT_ONE = 1024  # a readout's integer for 1.0
MAX_WINDOW_STEPS = 1024
TILE_STEPS = 4
LINE_TILES = 8  # in a cache line
SUM_LANES = 32
MIX_LANES = 16
QUAD = 4  # values come in fours, and taps are added in fours
BATCH_EVENTS = 16  # each stage takes this many events, so that none waits for the stage before
FETCH_AHEAD = 8  # events
BAND_ROWS = 8

Tiles = NDArray[np.int64]  # (rows, words, slots, pitch)


@dataclass(frozen=True, eq=False)
class Readout:
    """What the host reads from the spikes that an event's own pixel sent around the event's time.

    For an event of polarity p, with s the last layer's spikes, `now` the step at which it is decoded, n the
    number of values, and all arrays in 1024ths:

        f = bias[p] + sum over age and c of kernel[p, age, c] * s[now - age, c]
        values = f[:n] + max(f[n:], 0) @ mix

    `mix` may have no rows, which leaves a linear filter.
    """

    kernel: NDArray[np.int16]
    bias: NDArray[np.int16]
    mix: NDArray[np.int16]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Readout":
        arrays = [settings[name] for name in ("kernel", "bias", "mix")]
        _check_16_bits(arrays)
        return cls(*(array.astype(np.int16) for array in arrays))

    def check(self, model: Model, outputs: int) -> None:
        """Raise `ModelError` unless it reads the model's last layer, and gives that many values."""
        _check_16_bits(vars(self).values())
        window = self.kernel.shape[1] if self.kernel.ndim == 4 else 0
        width = outputs + (len(self.mix) if self.mix.ndim else 0)
        if (
            self.kernel.shape != (POLARITIES, window, len(model.layers[-1].weight), width)
            or self.bias.shape != (POLARITIES, width)
            or self.mix.shape[1:] != (outputs,)
        ):
            raise ModelError(
                f"the readout of shape {self.kernel.shape} does not fit the last layer and the scale"
            )
        check_setting("window", window, 1, MAX_WINDOW_STEPS)


def _check_16_bits(arrays: Iterable[Any]) -> None:
    if not all(holds_integers(array, 1 << 15) for array in arrays):
        raise ModelError("the readout's arrays must hold 16-bit integers")


class _Tables(NamedTuple):
    """A readout with its last axes padded to whole vectors."""

    kernel: NDArray[np.int16]  # a row for each polarity, word, step (oldest first) and bit; then one of zeros
    word_taps: int  # the rows of one polarity and word
    bias: Integers
    mix: NDArray[np.float32]
    # Both (steps into the newest tile, 2 * slots), where slot s is at s - the newest slot + slots - 1:
    in_window: NDArray[np.int64]  # the bits that count
    first_tap: Integers  # the kernel row of bit 0


class _Batch(NamedTuple):
    taps: Integers  # event i's are [starts[i], starts[i + 1])
    starts: NDArray[np.int64]
    sums: Integers  # (events, the kernel's width)
    active: NDArray[np.float32]  # the sums, or 0 if that is more


@inline
def _remember(past: Tiles, spikes: Raster, y: int, start: int, end: int, slot: int, offset: int) -> None:
    """Add a row's steps from `start` to `end` to a tile, which has `offset` steps already.

    The same of the next row is fetched meanwhile.
    """
    _, words, slots, pitch = past.shape
    for word in range(words):
        for x in range(0, pitch, PITCH_WORDS):
            stay_rolled()
            place = ((y * words + word) * slots + slot) * pitch + x
            tile = load(past, place, PITCH_WORDS) if offset else full(np.int64(0), PITCH_WORDS)
            for t in range(start, end):
                stay_rolled()
                sent = ((y * spikes.shape[1] + t) * words + word) * pitch + x
                prefetch(spikes, sent + spikes.shape[1] * words * pitch)
                bits = astype(load(spikes, sent, PITCH_WORDS), np.int64)
                tile = tile | bits << (t - start + offset) * WORD_BITS
            store(past, place, tile)
            for line in range(0, PITCH_WORDS, LINE_TILES):
                prefetch(past, place + words * slots * pitch + line)


@inline
def _list_taps(
    past: Tiles, tables: _Tables, pixels: tuple[int, int], p: int, view: int, taps: Integers, count: int
) -> int:
    """Append a pixel's spikes to `taps[:count]` as rows of the kernel, in whole fours; give the new count.

    `pixels` has its offset into `past`, and that of one to fetch meanwhile. `view` is slot 0's in the tables.
    """
    _, words, slots, pitch = past.shape
    for word in range(words):
        stay_rolled()
        first = (p * words + word) * tables.word_taps
        for slot in range(slots):
            stay_rolled()
            tile = (word * slots + slot) * pitch
            prefetch(past, pixels[1] + tile)
            bits = item(past, pixels[0] + tile) & item(tables.in_window, view + slot)
            count = list_bits(bits, first + item(tables.first_tap, view + slot), taps, count)
    store(taps, count, full(np.int32(len(tables.kernel) - 1), QUAD))
    return count + QUAD - 1 & -QUAD


@inline
def _add_up(tables: _Tables, batch: _Batch, polarities: Any, first_event: int, events: int) -> None:
    width = tables.kernel.shape[1]
    for first in range(0, width, SUM_LANES):
        for event in range(events):
            total = load(tables.bias, item(polarities, first_event + event) * width + first, SUM_LANES)
            for entry in range(item(batch.starts, event), item(batch.starts, event + 1), QUAD):
                stay_rolled()
                for index in range(QUAD):
                    tap = item(batch.taps, entry + index)
                    total = total + to_int(load(tables.kernel, tap * width + first, SUM_LANES))
            store(batch.sums, event * width + first, total)
            store(batch.active, event * width + first, to_float(where(total > 0, total, 0)))


@inline
def _mix(tables: _Tables, batch: _Batch, outputs: int, events: int) -> None:
    """Four events at a time, whose sums do not wait for one another."""
    width, (units, mixed_width) = tables.kernel.shape[1], tables.mix.shape
    for first in range(0, mixed_width if units else 0, MIX_LANES):
        for row in range(0, events * width, 4 * width):
            a = b = c = d = full(np.float32(0), MIX_LANES)
            for unit in range(units):
                stay_rolled()
                weights, at = load(tables.mix, unit * mixed_width + first, MIX_LANES), row + outputs + unit
                a = a + weights * item(batch.active, at)
                b = b + weights * item(batch.active, at + width)
                c = c + weights * item(batch.active, at + 2 * width)
                d = d + weights * item(batch.active, at + 3 * width)
            for event, mixed in enumerate((a, b, c, d)):
                place = row + event * width + first
                store(batch.sums, place, load(batch.sums, place, MIX_LANES) + to_int(mixed))


@inline
def _evaluate(
    tables: _Tables, batch: _Batch, rows: EventsByRow, first_event: int, events: int, values: Integers
) -> None:
    width, outputs = tables.kernel.shape[1], values.shape[1]
    _add_up(tables, batch, rows.p, first_event, events)
    _mix(tables, batch, outputs, events)
    for quad in range(0, outputs, QUAD):
        for event in range(events):
            stay_rolled()
            four = load(batch.sums, event * width + quad, QUAD)
            store(values, (first_event + event) * outputs + quad, four)


@kernel
def _read(
    rows: EventsByRow,
    spikes: Raster,
    past: Tiles,
    first_step: int,
    tables: _Tables,
    values: Integers,
    tickets: Tickets,
) -> None:
    height, steps, _, _ = spikes.shape
    slots, row_tiles, width = past.shape[2], past[0].size, tables.kernel.shape[1]
    batch = _Batch(
        np.empty(BATCH_EVENTS * len(tables.kernel) + LIST_SLACK, np.int32),
        np.zeros(BATCH_EVENTS + 1, np.int64),
        np.zeros(BATCH_EVENTS * width, np.int32),
        np.zeros(BATCH_EVENTS * width, np.float32),
    )
    while True:
        top = take_ticket(tickets) * BAND_ROWS
        if top >= height:
            return
        k, waiting = rows.start[top], 0
        for y in range(top, min(top + BAND_ROWS, height)):
            last, start = rows.start[y + 1], 0
            slot, offset = first_step // TILE_STEPS % slots, first_step % TILE_STEPS
            while start < steps:
                end = min(start + TILE_STEPS - offset, steps)
                _remember(past, spikes, y, start, end, slot, offset)
                while k < last and item(rows.step, k) < end:
                    ahead = min(k + FETCH_AHEAD, len(values) - 1)
                    coming = (y + (ahead >= last)) * row_tiles + item(rows.x, ahead)
                    pixels, listed = (y * row_tiles + item(rows.x, k), coming), item(batch.starts, waiting)
                    view = (item(rows.step, k) - start + offset) * 2 * slots + slots - 1 - slot
                    count = _list_taps(past, tables, pixels, item(rows.p, k), view, batch.taps, listed)
                    k, waiting = k + 1, waiting + 1
                    store(batch.starts, waiting, count)
                    if waiting == BATCH_EVENTS:
                        _evaluate(tables, batch, rows, k - waiting, waiting, values)
                        waiting = 0
                start, slot, offset = end, slot + 1 if slot + 1 < slots else 0, 0
        _evaluate(tables, batch, rows, k - waiting, waiting, values)


def _padded(array: NDArray[Any], lanes: int, dtype: type) -> NDArray[Any]:
    padded: NDArray[Any] = aligned_zeros((*array.shape[:-1], -(-array.shape[-1] // lanes) * lanes), dtype)
    padded[..., : array.shape[-1]] = array
    return padded


def _tables(readout: Readout, words: int, slots: int) -> _Tables:
    polarities, window, channels, width = readout.kernel.shape
    whole = np.pad(readout.kernel[:, ::-1], ((0, 0), (0, 0), (0, words * WORD_BITS - channels), (0, 0)))
    taps = whole.reshape(polarities, window, words, WORD_BITS, width).swapaxes(1, 2).reshape(-1, width)
    tiles_back = (slots - 1 - np.arange(2 * slots)) % slots
    first_age = np.arange(TILE_STEPS)[:, None] + TILE_STEPS * tiles_back
    age = first_age[..., None] - np.arange(TILE_STEPS)
    return _Tables(
        _padded(np.pad(taps, ((0, 1), (0, 0))), SUM_LANES, np.int16),
        window * WORD_BITS,
        _padded(readout.bias, SUM_LANES, np.int32),
        _padded(readout.mix / READOUT_ONE, MIX_LANES, np.float32),
        np.where((age >= 0) & (age < window), 0xFFFF, 0).astype(np.uint16).view(np.int64)[..., 0].copy(),
        ((window - 1 - first_age) * WORD_BITS).astype(np.int32),
    )


class ReadoutFilter:
    """Evaluates a readout along one stream. `shape` is the last layer's."""

    def __init__(self, readout: Readout, shape: Shape, threads: int = 1) -> None:
        height, _, words, pitch = raster_shape(shape, 1)
        self._slots = -(-(readout.kernel.shape[1] - 1) // TILE_STEPS) + 1
        self._tables = _tables(readout, words, self._slots)
        self._outputs = readout.mix.shape[1]
        self._past = aligned_zeros((height, words, self._slots, pitch), np.int64)
        self._threads = threads
        self._values = ScratchBuffer(np.int32)
        self._next_step: int | None = None

    def read(self, rows: EventsByRow, spikes: Raster, first_step: int) -> Integers:
        """The readout, in 1024ths, of events that are decoded at step `first_step + rows.step`.

        Steps left out since the last call had no spikes. The result is valid until the next call.
        """
        if self._next_step is not None and first_step > self._next_step:
            silent = range(-(-self._next_step // TILE_STEPS), first_step // TILE_STEPS + 1)[-self._slots :]
            self._past[:, :, [tile % self._slots for tile in silent]] = 0
        self._next_step = first_step + spikes.shape[1]
        values: Integers = self._values.shaped(len(rows.x), self._outputs)
        arguments = (rows, spikes, self._past, first_step, self._tables, values)
        share_work(lambda _, tickets: _read(*arguments, tickets), rows.threads(self._threads))
        return values
