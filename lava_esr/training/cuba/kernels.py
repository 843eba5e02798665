"""SLAYER's backward pass through one CUBA convolution, on the `cpu` back end's data.

Gradients of spikes are float32 fields of (rows, words, steps, width, 16 channels). Gradients of a layer's
input sums have the same axes, but with the margins of the back end's row of sums, where they are zero.
"""

import numpy as np
from numpy.typing import NDArray

from lava_esr.backends.cpu.synapses import LANES, RUN_STEPS, Inbox, Synapses, receive_row, spike_at
from lava_esr.decoders.rows import EventsByRow
from lava_esr.native.simd import (
    exp_negative,
    full,
    item,
    kernel,
    load,
    lowest_bit,
    magnitude,
    multiply_add,
    store,
    to_float,
    where,
)
from lava_esr.network.layers import Integers
from lava_esr.network.raster import Raster

Field = NDArray[np.float32]
Numbers = NDArray[np.int64]
GROUP_STEPS = 8  # independent sums that keep the multipliers busy


@kernel
def spike_field(spikes: Raster, field: Field) -> None:
    height, words, steps, width, _ = field.shape
    lane = load(np.arange(LANES).astype(np.int32), 0, LANES)
    for y in range(height):
        for word in range(words):
            for t in range(steps):
                row = ((y * words + word) * steps + t) * width
                for x in range(width):
                    store(field, (row + x) * LANES, to_float(spikes[y, t, word, x] >> lane & 1))


@kernel
def neuron_gradient(
    grad_spikes: Field, voltages: Integers, grad_sums: Field, margin: int, constants: NDArray[np.float32]
) -> None:
    """With g the gradient of spikes, and no gradient through the reset, as in SLAYER:

        slope[t] = height * exp(-|v[t] - threshold| * sharpness)
        grad_v[t] = (g[t] + price) * slope[t] + voltage_keep * grad_v[t + 1]
        grad_sum[t] = grad_v[t] + current_keep * grad_sum[t + 1]

    `grad_sums` may share the memory of `voltages`.
    """
    price, height, threshold, sharpness, voltage_keep, current_keep = constants
    rows, words, steps, width, _ = grad_spikes.shape
    row_pixels, zero = voltages.shape[3], full(np.float32(0), LANES)
    state = np.empty((width, 2, LANES), np.float32)
    for row in range(rows * words):
        state[:] = 0
        for t in range(steps - 1, -1, -1):
            first = (row * steps + t) * row_pixels
            for x in range(width):
                place = (first + margin + x) * LANES
                slope = height * exp_negative(
                    magnitude(to_float(load(voltages, place, LANES)) - threshold) * sharpness
                )
                grad = load(grad_spikes, ((row * steps + t) * width + x) * LANES, LANES) + price
                grad_v = multiply_add(grad, slope, voltage_keep * load(state, 2 * x * LANES, LANES))
                grad_sum = multiply_add(current_keep, load(state, (2 * x + 1) * LANES, LANES), grad_v)
                store(state, 2 * x * LANES, grad_v)
                store(state, (2 * x + 1) * LANES, grad_sum)
                store(grad_sums, place, grad_sum)
            for x in range(margin + width, row_pixels + margin):
                store(grad_sums, (first + x - row_pixels * (x >= row_pixels)) * LANES, zero)


@kernel
def weight_gradient(
    source: Raster, synapses: Synapses, inbox: Inbox, grad_sums: Field, grad_table: Field
) -> None:
    """Each input spike collects the gradients of the sums that it was added to."""
    height, steps, _, pitch = source.shape
    words, kernel_rows, _, _, taps, _ = grad_table.shape
    silence = np.zeros((height, 1, source.shape[2], pitch), np.uint16)
    for row in range(height):
        for start in range(0, steps, RUN_STEPS):
            run_steps = min(RUN_STEPS, steps - start)
            receive_row(source, silence, row, start, run_steps, synapses, inbox, 0)
            for kernel_row in range(kernel_rows):
                y = row + synapses.row_padding - kernel_row
                for word in range(words if 0 <= y < height else 0):
                    sums, table = grad_sums[y, word, start:], grad_table[word, kernel_row]
                    for t in range(run_steps):
                        for index in range(item(inbox.starts, t), item(inbox.starts, t + 1)):
                            pixel, weight = spike_at(inbox.spikes, index)
                            target = (t * synapses.row_pixels + pixel) * LANES
                            for lane in range(0, taps * LANES, LANES):
                                total = load(table, weight + lane, LANES) + load(sums, target + lane, LANES)
                                store(table, weight + lane, total)


@kernel
def input_gradient(grad_sums: Field, weights: Field, first_pixel: int, grad_input: Field) -> None:
    """A transposed convolution, a step earlier. `weights` is (in words, out words, rows, taps * out, in)."""
    height, in_words, steps, width, _ = grad_input.shape
    _, words, kernel_rows, span, _ = weights.shape
    gap, zero = grad_sums.shape[3] * LANES, full(np.float32(0), LANES)
    for row in range(height):
        for start in range(0, steps - 1, GROUP_STEPS):
            t = min(start, steps - 1 - GROUP_STEPS)
            for in_word in range(in_words):
                for x in range(width):
                    a = b = c = d = e = f = g = h = zero
                    for kernel_row in range(kernel_rows):
                        y = row + kernel_rows // 2 - kernel_row
                        for word in range(words if 0 <= y < height else 0):
                            first = ((y * words + word) * steps + t + 1) * gap + (first_pixel + x) * LANES
                            first_weight = ((in_word * words + word) * kernel_rows + kernel_row) * span
                            for k in range(span):
                                weight = load(weights, (first_weight + k) * LANES, LANES)
                                a = multiply_add(item(grad_sums, first + k), weight, a)
                                b = multiply_add(item(grad_sums, first + k + gap), weight, b)
                                c = multiply_add(item(grad_sums, first + k + 2 * gap), weight, c)
                                d = multiply_add(item(grad_sums, first + k + 3 * gap), weight, d)
                                e = multiply_add(item(grad_sums, first + k + 4 * gap), weight, e)
                                f = multiply_add(item(grad_sums, first + k + 5 * gap), weight, f)
                                g = multiply_add(item(grad_sums, first + k + 6 * gap), weight, g)
                                h = multiply_add(item(grad_sums, first + k + 7 * gap), weight, h)
                    place = (((row * in_words + in_word) * steps + t) * width + x) * LANES
                    for step, total in enumerate((a, b, c, d, e, f, g, h)):
                        store(grad_input, place + step * width * LANES, total)
        grad_input[row, :, steps - 1] = 0


@kernel
def readout_gradient(
    rows: EventsByRow, spikes: Raster, grad_values: Field, table: Field, grad_table: Field, grad_spikes: Field
) -> None:
    """Add a readout's gradients. `table` is its kernel with the last two axes swapped."""
    height, words, steps, width, _ = grad_spikes.shape
    _, window, outputs, channels = table.shape
    zero = full(np.float32(0), LANES)
    for y in range(height):
        for k in range(rows.start[y], rows.start[y + 1]):
            x = rows.x[k]
            for age in range(min(rows.step[k] + 1, window)):
                t, tap = rows.step[k] - age, rows.p[k] * window + age
                for word in range(words):
                    place = (((y * words + word) * steps + t) * width + x) * LANES
                    a, b, c, d = load(grad_spikes, place, LANES), zero, zero, zero
                    for j in range(0, outputs, 4):
                        at, grad = (tap * outputs + j) * channels + word * LANES, k * outputs + j
                        a = multiply_add(item(grad_values, grad), load(table, at, LANES), a)
                        b = multiply_add(item(grad_values, grad + 1), load(table, at + channels, LANES), b)
                        c = multiply_add(
                            item(grad_values, grad + 2), load(table, at + 2 * channels, LANES), c
                        )
                        d = multiply_add(
                            item(grad_values, grad + 3), load(table, at + 3 * channels, LANES), d
                        )
                    store(grad_spikes, place, a + b + (c + d))
                    bits = np.int64(spikes[y, t, word, x])
                    while bits:
                        first = (tap * channels + word * LANES + lowest_bit(bits)) * outputs
                        bits &= bits - 1
                        for j in range(0, outputs, 4):
                            store(
                                grad_table,
                                first + j,
                                load(grad_table, first + j, 4) + load(grad_values, k * outputs + j, 4),
                            )


@kernel
def window_error(
    events: Field, grads: Field, cells: Numbers, true_times: Field, true_cells: Numbers, windows: Field
) -> float:
    """The squared error of signed event sums in a sliding window, and its gradients by amount and by time.

    A cell is 2 * pixel + polarity. Two events dt apart share max(0, 1 - |dt| / window) of the windows, so the
    error is a sum over the pairs of a pixel's events, in which true events count negative. `events` and
    `grads` have a row of amounts and one of times; `windows` has one of lengths and one of weights.
    """
    amounts, times, spans, weights = events[0], events[1], windows[0], windows[1]
    ours, every_cell = len(amounts), np.concatenate((cells, true_cells))
    start = np.zeros(every_cell.max() // 2 + 3, np.int64)
    for cell in every_cell:
        start[cell // 2 + 2] += 1
    start = np.cumsum(start)
    origin, charge, time = (
        np.empty_like(every_cell),
        np.empty(len(every_cell), np.float32),
        np.empty(len(every_cell), np.float32),
    )
    for index, cell in enumerate(every_cell):
        k = start[cell // 2 + 1]
        start[cell // 2 + 1] += 1
        origin[k], time[k] = index, times[index] if index < ours else true_times[index - ours]
        charge[k] = (2 * (cell & 1) - 1) * (amounts[index] if index < ours else -1)
    error, lane = 0.0, load(np.arange(LANES).astype(np.int32), 0, LANES)
    charge, time = (
        np.append(charge, np.zeros(LANES, np.float32)),
        np.append(time, np.zeros(LANES, np.float32)),
    )
    sums = np.empty((2, LANES), np.float32)
    for pixel in range(len(start) - 2):
        for k in range(start[pixel], start[pixel + 1]):
            level = slope = full(np.float32(0), LANES)
            for first in range(start[pixel], start[pixel + 1], LANES):
                other = where(lane < start[pixel + 1] - first, load(charge, first, LANES), 0)
                apart = time[k] - load(time, first, LANES)
                signed = where(apart > 0, 0 - other, where(apart < 0, other, 0))
                for index in range(len(spans)):
                    shared = 1 - magnitude(apart) * (1 / spans[index])
                    level = level + where(shared > 0, shared * other * weights[index], 0)
                    slope = slope + where(shared > 0, signed * (weights[index] / spans[index]), 0)
            store(sums, 0, level)
            store(sums, LANES, slope)
            error += charge[k] * sums[0].sum()
            if origin[k] < ours:
                grads[0, origin[k]] = 2 * (2 * (cells[origin[k]] & 1) - 1) * sums[0].sum()
                grads[1, origin[k]] = 2 * charge[k] * sums[1].sum()
    return error
