"""The neurons of the `cpu` back end: one layer, a row at a time, through a run of steps.

A row's state stays in the first-level cache through the run. A pixel whose state is zero and that gets no
input is skipped, which changes nothing.

`_run_in_full` is Lava's neuron. `_run_instant` gives the same for one with no bias and a current that lasts
one step. Between inputs its voltage only falls toward zero, so only pixels that just had input can fire.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lava_esr.backends.cpu.synapses import (
    BLOCK_PIXELS,
    FLAGS,
    LANES,
    RUN_STEPS,
    Inbox,
    Spikes,
    Synapses,
    add_spikes,
    collect,
    reached,
    receive_row,
    spike_at,
)
from lava_esr.native.simd import (
    Vector,
    astype,
    full,
    high_product,
    inline,
    item,
    kernel,
    list_bits,
    load,
    magnitude,
    prefetch,
    stay_rolled,
    store,
    take_ticket,
    to_bits,
    to_int,
    where,
)
from lava_esr.native.threads import Tickets
from lava_esr.network.layers import Integers
from lava_esr.network.neurons import DECAY_ONE, STATE_LIMIT
from lava_esr.network.raster import PITCH_WORDS, Raster

WRAP = 2 * STATE_LIMIT
FAINT = 1 << 16  # a voltage below this decays in 16 bits
SMALL = 1 << 19  # below this, a decay's product fits 32 bits
SAFE = STATE_LIMIT // 2  # below this before and after a step, nothing has wrapped or clipped
IDLE, FADING, ACTIVE = range(3)  # a pixel's state is zero, is a faint voltage, or is anything
FADED_AT_ONCE = 16  # pixels
FADED_LANES = FADED_AT_ONCE * LANES
BLOCK = BLOCK_PIXELS * LANES


class CubaNeurons(NamedTuple):
    """A layer's state, with the margins of a row of sums. Their neurons are run, but never seen."""

    current: Integers  # (rows, words, pixels, LANES); no pixels if `instant_current`
    voltage: Integers  # (rows, words, pixels, LANES)
    bias: Integers  # as the voltage, or no pixels
    activity: NDArray[np.uint8]  # (rows, words, pixels)
    on_sensor: Raster  # (pitch): all ones up to the width
    threshold: int
    current_keep: int
    voltage_keep: int
    instant_current: bool  # the current lasts one step, so `_run_instant` applies
    fires_without_input: bool  # through its bias


class CubaScratch(NamedTuple):
    """One thread's memory."""

    inbox: Inbox
    sources: NDArray[np.int64]  # see `collect`
    spikes: Spikes  # of one step
    busy: Integers  # the pixels that are run step by step
    fading: Integers  # those that only fade
    places: Integers  # (pixels): a busy pixel's offset into the next four, which are (busy pixels, LANES)
    current: Integers
    voltage: Integers
    bias: Integers
    sums: Integers  # zero between uses
    fired: Raster  # (pixels), zero between uses
    faint: NDArray[np.uint16]  # (FADED_AT_ONCE, LANES)


class _Row(NamedTuple):
    """One word of one row, in one run of steps."""

    weights: Integers
    sources: NDArray[np.int64]
    current: Integers
    voltage: Integers
    bias: Integers
    activity: NDArray[np.uint8]
    out: Raster  # (steps, words, pitch)
    first_out: int
    trace: Integers  # (steps, row pixels, LANES), or empty
    margin: int
    coming: Raster  # the input that the next row adds


@inline
def decayed(x: Vector, keep: int, small: bool) -> Vector:
    """x * keep / 4096, rounded toward zero. Large values are split so that products fit 32 bits."""
    if small:  # the top 12 bits are all the sign: 4095 for a negative x, which turns the shift's rounding
        return x * keep + (x >> 20 & 4095) >> 12
    return (x >> 12) * keep + ((x & 4095) * keep + (x >> 31 & 4095) >> 12)


@inline
def _reaches(x: Vector, limit: int) -> bool:
    """Whether any lane of magnitudes is at a power of two or above it."""
    return bool(to_bits((x & -limit) != 0) != 0)


@inline
def _send(neurons: CubaNeurons, row: _Row, fired: Raster, t: int) -> None:
    """Move a step's spikes to the raster, and fetch a step's share of what the next row will need."""
    _, words, pitch = row.out.shape
    for x in range(0, pitch, PITCH_WORDS):
        stay_rolled()
        spikes = load(fired, row.margin + x, PITCH_WORDS) & load(neurons.on_sensor, x, PITCH_WORDS)
        store(row.out, row.first_out + t * words * pitch + x, spikes)
        store(fired, row.margin + x, full(np.uint16(0), PITCH_WORDS))
        prefetch(row.voltage, row.voltage.size + (t * pitch + x >> 1))  # a line a vector sent
        prefetch(row.coming, t * pitch + x)


@inline
def _gather(state: Integers, pixels: Integers, count: int, packed: Integers) -> Vector:
    """Pack some pixels' state side by side, and give the bits of all their magnitudes."""
    seen = full(np.int32(0), LANES)
    for index in range(count):
        stay_rolled()
        value = load(state, item(pixels, index) * LANES, LANES)
        store(packed, index * LANES, value)
        seen = seen | magnitude(value)
    return seen


@inline
def _run_in_full(neurons: CubaNeurons, row: _Row, scratch: CubaScratch, busy: int) -> None:
    current, voltage, bias, sums = scratch.current, scratch.voltage, scratch.bias, scratch.sums
    _gather(row.current, scratch.busy, busy if len(row.current) else 0, current)
    _gather(row.voltage, scratch.busy, busy, voltage)
    _gather(row.bias, scratch.busy, busy if len(row.bias) else 0, bias)
    for t in range(len(row.out)):
        count = collect(scratch.inbox, row.sources, t, scratch.spikes)
        add_spikes(sums, scratch.places, row.weights, scratch.spikes, count)
        for first in range(0, busy, BLOCK_PIXELS):
            stay_rolled()
            place = first * LANES
            a = (load(sums, place, BLOCK) << 2) >> 2  # Lava's convolution wraps its sum at 24 bits
            u = decayed(load(current, place, BLOCK), neurons.current_keep, False) + a
            u = where(u > STATE_LIMIT, u - WRAP, where(u < 1 - STATE_LIMIT, u + WRAP, u))
            v = decayed(load(voltage, place, BLOCK), neurons.voltage_keep, False) + u
            if len(row.bias):
                v = v + load(bias, place, BLOCK)
            v = where(v > STATE_LIMIT - 1, STATE_LIMIT - 1, where(v < 1 - STATE_LIMIT, 1 - STATE_LIMIT, v))
            if row.trace.size:
                store(row.trace, t * row.trace.shape[1] * LANES + place, v)
            store(sums, place, full(np.int32(0), BLOCK))
            store(current, place, u)
            store(voltage, place, where(v > neurons.threshold, 0, v))
            spikes = to_bits(v > neurons.threshold)
            for index in range(BLOCK_PIXELS):
                store(scratch.fired, item(scratch.busy, first + index), np.uint16(spikes >> index * LANES))
        _send(neurons, row, scratch.fired, t)


@inline
def _reset_and_decay(voltage: Integers, pixels: int, threshold: int, keep: int, small: bool) -> None:
    for place in range(0, pixels * LANES, BLOCK):
        stay_rolled()
        v = load(voltage, place, BLOCK)
        store(voltage, place, where(v < threshold + 1, decayed(v, keep, small), 0))


@inline
def _add_and_fire(
    scratch: CubaScratch, weights: Integers, count: int, taps: int, threshold: int, seen: Vector
) -> Vector:
    """A pixel is tested after each addition, and the last test stands. `seen` gains the magnitudes' bits."""
    for index in range(count):
        stay_rolled()
        pixel, weight = spike_at(scratch.spikes, index)
        place = item(scratch.places, pixel)
        for tap in range(taps):
            v = load(scratch.voltage, place + tap * LANES, LANES) + load(weights, weight + tap * LANES, LANES)
            store(scratch.voltage, place + tap * LANES, v)
            store(scratch.fired, pixel + tap, np.uint16(to_bits(v > threshold)))
            seen = seen | magnitude(v)
    return seen


@inline
def _run_instant(neurons: CubaNeurons, row: _Row, scratch: CubaScratch, busy: int) -> bool:
    """Add spikes straight to the voltages. The result holds only if this gives True: they stayed safe.

    A neuron that has fired is reset as the next step begins.
    """
    voltage, taps, threshold = scratch.voltage, row.weights.shape[-2], neurons.threshold
    seen = _gather(row.voltage, scratch.busy, busy, voltage)
    for t in range(len(row.out)):
        count = collect(scratch.inbox, row.sources, t, scratch.spikes)
        if _reaches(seen, SMALL):
            _reset_and_decay(voltage, busy, threshold, neurons.voltage_keep, False)
        else:
            _reset_and_decay(voltage, busy, threshold, neurons.voltage_keep, True)
        if taps == 3:  # with a constant, the loop over taps unrolls
            seen = _add_and_fire(scratch, row.weights, count, 3, threshold, seen)
        else:
            seen = _add_and_fire(scratch, row.weights, count, taps, threshold, seen)
        _send(neurons, row, scratch.fired, t)
    return not _reaches(seen, SAFE)


@inline
def _run_fading(neurons: CubaNeurons, row: _Row, scratch: CubaScratch, count: int) -> None:
    """Take pixels with faint voltages and no input through the whole run, as 16-bit magnitudes."""
    for first in range(0, count, FADED_AT_ONCE):
        pixels = min(FADED_AT_ONCE, count - first)
        for index in range(pixels):
            stay_rolled()
            v = load(row.voltage, item(scratch.fading, first + index) * LANES, LANES)
            store(scratch.faint, index * LANES, astype(magnitude(v), np.uint16))
        sizes = load(scratch.faint, 0, FADED_LANES)
        for _ in range(len(row.out)):
            sizes = high_product(sizes, neurons.voltage_keep * (FAINT // DECAY_ONE))
        store(scratch.faint, 0, sizes)
        for index in range(pixels):
            stay_rolled()
            pixel = item(scratch.fading, first + index)
            v = load(row.voltage, pixel * LANES, LANES)
            size = to_int(load(scratch.faint, index * LANES, LANES))
            store(row.voltage, pixel * LANES, where(v < 0, 0 - size, size))
            store(row.activity, pixel, np.uint8(FADING * (to_bits(size != 0) != 0)))


@inline
def _run_row(neurons: CubaNeurons, synapses: Synapses, row: _Row, scratch: CubaScratch) -> None:
    busy = fading = 0
    for left in range(0, synapses.row_pixels, FLAGS):
        flags = load(row.activity, left, FLAGS)
        moving = reached(scratch.inbox, synapses, row.sources, left) | to_bits(flags > FADING)
        if neurons.fires_without_input or row.trace.size:
            moving = -1 if left + FLAGS <= synapses.row_pixels else (1 << synapses.row_pixels - left) - 1
        busy = list_bits(moving, left, scratch.busy, busy)
        fading = list_bits(to_bits(flags != IDLE) & ~moving, left, scratch.fading, fading)
    _run_fading(neurons, row, scratch, fading)
    if busy == 0:
        _, words, pitch = row.out.shape
        for t in range(len(row.out)):
            for x in range(0, pitch, PITCH_WORDS):
                store(row.out, row.first_out + t * words * pitch + x, full(np.uint16(0), PITCH_WORDS))
        return
    for index in range(busy):
        stay_rolled()
        store(scratch.places, item(scratch.busy, index), np.int32(index * LANES))
    store(scratch.busy, busy, full(np.int32(synapses.row_pixels), BLOCK_PIXELS))  # the last block's surplus
    if not (neurons.instant_current and _run_instant(neurons, row, scratch, busy)):
        _run_in_full(neurons, row, scratch, busy)
    for index in range(busy):
        stay_rolled()
        pixel, v = item(scratch.busy, index), load(scratch.voltage, index * LANES, LANES)
        v = where(v > neurons.threshold, 0, v) if neurons.instant_current else v
        store(row.voltage, pixel * LANES, v)
        size = magnitude(v)
        if not neurons.instant_current:
            u = load(scratch.current, index * LANES, LANES)
            store(row.current, pixel * LANES, u)
            size = size | u
        nonzero = to_bits(size != 0) != 0
        large = _reaches(size, FAINT) if neurons.instant_current else nonzero
        store(row.activity, pixel, np.uint8(ACTIVE if large else FADING * nonzero))


@kernel
def run_layer(
    source: Raster,
    before: Raster,
    synapses: Synapses,
    neurons: CubaNeurons,
    out: Raster,
    trace: Integers,
    scratch: CubaScratch,
    bands: NDArray[np.int64],
    tickets: Tickets,
) -> None:
    """Fill `out` with a layer's spikes, drawing bands of rows, whose edges are `bands`, until none is left.

    `before` is the input of the step before the first. `trace`, unless its last axis is empty, gets v before
    each reset, as (rows, words, steps, row pixels, LANES).
    """
    _, total_steps, words, pitch = out.shape
    kernel_rows, row_weights = synapses.weights.shape[1], synapses.weights[0, 0].size
    while True:
        band = take_ticket(tickets)
        if band >= len(bands) - 1:
            return
        for start in range(0, total_steps, RUN_STEPS):
            end, received = min(start + RUN_STEPS, total_steps), 0
            for y in range(bands[band], bands[band + 1]):
                first, count = y * synapses.row_stride - synapses.row_padding, 0
                for given in range(max(first, 0), min(first + kernel_rows, len(source))):
                    slot = given % kernel_rows
                    if given >= received:
                        receive_row(source, before, given, start, end - start, synapses, scratch.inbox, slot)
                        received = given + 1
                    scratch.sources[count, 0], scratch.sources[count, 1] = slot, (given - first) * row_weights
                    count += 1
                for word in range(words):
                    row = _Row(
                        synapses.weights[word],
                        scratch.sources[:count],
                        neurons.current[y, word],
                        neurons.voltage[y, word],
                        neurons.bias[y, word],
                        neurons.activity[y, word],
                        out[y, start:end],
                        word * pitch,
                        trace[y, word, start:end],
                        synapses.margin,
                        source[min(received, len(source) - 1), start:],
                    )
                    _run_row(neurons, synapses, row, scratch)
