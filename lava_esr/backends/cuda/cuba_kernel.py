"""The kernel that takes a layer of CUBA neurons through a run of steps on the GPU.

A program owns a stretch of one row by 16 output channels, and keeps their state in registers
through the run. Each step's synapses are an 8-bit matrix product on the tensor cores, which is exact. Between
layers a spike is a byte, with channels last and the next layer's padding around it, so that no load needs a
mask or a shift.
"""

# mypy: ignore-errors
# (Triton's compiler reads annotations as its own types, so only constants have one.)

import triton
import triton.language as tl

LANES = tl.constexpr(16)
STATE_LIMIT = tl.constexpr(1 << 23)


@triton.jit
def decayed(x, KEEP: tl.constexpr):
    """x * KEEP / 4096, rounded toward zero."""
    if KEEP == 4096:
        return x
    else:
        factor = tl.full(x.shape, KEEP << 20, tl.uint32)
        size = tl.umulhi(tl.abs(x).to(tl.uint32), factor).to(tl.int32)
        return tl.where(x < 0, -size, size)


@triton.jit(do_not_specialize=["steps"])
def run_layer(
    source,  # int8 (steps, SOURCE_HEIGHT, SOURCE_ROW), padded; the bytes of a row are (columns, CHANNELS)
    weights,  # int8 (words, DIGITS, LANES, DEPTH): signed base-256 digits, the highest first
    offsets,  # int32 (words, LANES), added to each sum
    biases,  # int32 (HEIGHT, WIDTH, words * LANES)
    state,  # int32 (u and v, HEIGHT, WIDTH, words * LANES)
    out,  # int16 raster words if PACK, and else int8 (steps, rows, columns, words * LANES)
    out_step,
    out_row,
    steps,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    WORDS: tl.constexpr,
    SOURCE_HEIGHT: tl.constexpr,
    SOURCE_ROW: tl.constexpr,
    CHANNELS: tl.constexpr,
    KERNEL_ROWS: tl.constexpr,
    KERNEL_COLUMNS: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    COLUMN_STRIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    DIGITS: tl.constexpr,
    WEIGHT_UNIT: tl.constexpr,
    THRESHOLD: tl.constexpr,
    CURRENT_KEEP: tl.constexpr,
    VOLTAGE_KEEP: tl.constexpr,
    COUNTS: tl.constexpr,
    BIASED: tl.constexpr,
    PACK: tl.constexpr,
    PITCH: tl.constexpr,
    PIXELS: tl.constexpr,
    SLICE: tl.constexpr,
    UNROLL: tl.constexpr,
):
    """Take `source[t]` to the spikes of step t. A count c enters as c - 128, which `offsets` undoes."""
    stretch, word, y = tl.program_id(0) // WORDS, tl.program_id(0) % WORDS, tl.program_id(1)
    x, lane = stretch * PIXELS + tl.arange(0, PIXELS), tl.arange(0, LANES)
    on_sensor = (x < WIDTH)[:, None]
    neuron = ((y * WIDTH + x[:, None]) * WORDS + word) * LANES + lane[None, :]
    voltages = state + HEIGHT * WIDTH * WORDS * LANES
    u, v = tl.load(state + neuron, on_sensor, 0), tl.load(voltages + neuron, on_sensor, 0)
    bias = tl.load(biases + neuron, on_sensor, 0) if BIASED else 0
    offset = tl.load(offsets + word * LANES + lane)[None, :]

    source += y.to(tl.int64) * (ROW_STRIDE * SOURCE_ROW)
    weights += word.to(tl.int64) * (DIGITS * DEPTH * LANES)
    out += y.to(tl.int64) * out_row
    corner = tl.minimum(x, WIDTH - 1)[:, None] * (COLUMN_STRIDE * CHANNELS)
    SPAN: tl.constexpr = KERNEL_COLUMNS * CHANNELS
    for _ in range(steps):
        total = tl.zeros((PIXELS, LANES), tl.int32)
        for digit in tl.static_range(DIGITS):
            total = total << 8
            for first in tl.range(0, DEPTH, SLICE, loop_unroll_factor=UNROLL):
                k = first + tl.arange(0, SLICE)
                tap = k // SPAN % KERNEL_ROWS * SOURCE_ROW + k % SPAN  # past the kernel, the weights are zero
                inputs = tl.load(source + corner + tap[None, :])
                if COUNTS:
                    inputs ^= -128
                part = tl.load(weights + (digit * LANES + lane[None, :]) * DEPTH + k[:, None])
                total = tl.dot(inputs, part, total, out_dtype=tl.int32)
        # Lava's convolution wraps its sum at 24 bits, before the neuron multiplies it by 64.
        u = decayed(u, CURRENT_KEEP) + (((total + offset) * (WEIGHT_UNIT << 8)) >> 2)
        u = tl.where(
            u > STATE_LIMIT, u - 2 * STATE_LIMIT, tl.where(u <= -STATE_LIMIT, u + 2 * STATE_LIMIT, u)
        )
        v = tl.minimum(tl.maximum(decayed(v, VOLTAGE_KEEP) + u + bias, 1 - STATE_LIMIT), STATE_LIMIT - 1)
        fired = v > THRESHOLD
        v = tl.where(fired, 0, v)
        if PACK:
            bits = tl.sum(fired.to(tl.int32) << lane[None, :], axis=1)
            tl.store(out + word * PITCH + x, bits.to(tl.int16), x < WIDTH)
        else:
            tl.store(out + (x[:, None] * WORDS + word) * LANES + lane[None, :], fired.to(tl.int8), on_sensor)
        source += SOURCE_HEIGHT * SOURCE_ROW
        out += out_step
    tl.store(state + neuron, u, on_sensor)
    tl.store(voltages + neuron, v, on_sensor)
