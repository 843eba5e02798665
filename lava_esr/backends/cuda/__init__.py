"""The `cuda` back end: Lava's fixed-point arithmetic, bit for bit, on an NVIDIA GPU through Triton.

State and hidden spikes stay on the GPU. So do counts and the last layer's spikes when it upscales.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lava_esr.backends.base import Backend
from lava_esr.decoders.decoding import Decoder
from lava_esr.errors import needs_extra
from lava_esr.events.array import Events, Size
from lava_esr.network.layers import Conv, Integers, Network, Shape, conv_shape
from lava_esr.network.model import Model
from lava_esr.network.neurons import DECAY_ONE, STATE_SHIFT
from lava_esr.network.raster import WORD_BITS, Raster, raster_shape

with needs_extra("cuda"):
    import torch
    import triton

    from lava_esr.backends.cuda.cuba_kernel import run_layer
    from lava_esr.backends.cuda.decoding import make_device_decoder
    from lava_esr.backends.cuda.device import DeviceEvents, download, find_device, memory_errors, upload

LANES = WORD_BITS
PIXELS = 64  # the rows of Hopper's smallest matrix instruction
SLICE = 32  # the depth of an 8-bit one
MAX_UNROLLED_SLICES = 10
RUN_PIXEL_STEPS = 1 << 25  # bounds the hidden spikes of a launch: 512 MB for 16 channels
MAX_RUN_STEPS = 256


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def signed_digits(values: NDArray[np.int64]) -> NDArray[np.int8]:
    """The fewest base-256 digits from -128 to 127, the highest first, along a new first axis."""
    digits: list[NDArray[np.int8]] = []
    while not digits or values.any():
        digits.insert(0, values.astype(np.int8))
        values = (values - digits[0]) >> 8
    return np.stack(digits)


def _weight_matrix(conv: Conv, channels: int) -> NDArray[np.int64]:
    """The weights as (words, LANES, depth), where depth runs over kernel rows, columns and `channels`."""
    outputs, inputs, rows, columns = conv.weight.shape
    padded = np.zeros((_round_up(outputs, LANES), rows, columns, channels), np.int64)
    padded[:outputs, ..., :inputs] = conv.weight.transpose(0, 2, 3, 1)
    matrix = padded.reshape(len(padded) // LANES, LANES, -1)
    return np.pad(matrix, ((0, 0), (0, 0), (0, -matrix.shape[2] % SLICE)))


class CudaCubaLayer:
    """One layer with its state and its input, which is counts if `counts`, and otherwise spikes."""

    def __init__(
        self, conv: Conv, source: Shape, run_steps: int, device: torch.device, *, counts: bool, pack: bool
    ) -> None:
        self.shape = outputs, height, width = conv_shape(conv, source)
        channels, lanes = _round_up(source[0], 2 if counts else LANES), _round_up(outputs, LANES)
        top, left = conv.padding
        padded = (run_steps + 1, source[1] + 2 * top, source[2] + 2 * left, channels)
        self._padded = torch.zeros(padded, dtype=torch.int8, device=device)
        # inputs[t] is what was sent in step t - 1.
        self.inputs = self._padded[:, top : top + source[1], left : left + source[2]]
        self._state = torch.zeros((2, height, width, lanes), dtype=torch.int32, device=device)

        unit = 1 if (conv.weight & 1).any() else 2  # halved, Loihi's even weights are one digit
        matrix = _weight_matrix(conv, channels) // unit
        digits, offsets = (
            signed_digits(matrix).swapaxes(0, 1),
            (128 * counts * matrix.sum(axis=2)).astype(np.int32),
        )
        biases = np.zeros((1, 1, 1) if conv.bias is None else (height, width, lanes), np.int32)
        if conv.bias is not None:
            biases[..., :outputs] = np.broadcast_to(conv.bias << STATE_SHIFT, self.shape).transpose(1, 2, 0)
        self._tables = [torch.from_numpy(table.copy()).to(device) for table in (digits, offsets, biases)]
        self.constants: dict[str, Any] = {
            "HEIGHT": height,
            "WIDTH": width,
            "WORDS": lanes // LANES,
            "SOURCE_HEIGHT": padded[1],
            "SOURCE_ROW": padded[2] * channels,
            "CHANNELS": channels,
            "KERNEL_ROWS": conv.weight.shape[2],
            "KERNEL_COLUMNS": conv.weight.shape[3],
            "ROW_STRIDE": conv.stride[0],
            "COLUMN_STRIDE": conv.stride[1],
            "DEPTH": matrix.shape[2],
            "DIGITS": digits.shape[1],
            "WEIGHT_UNIT": unit,
            "THRESHOLD": conv.neuron.threshold << STATE_SHIFT,
            "CURRENT_KEEP": DECAY_ONE - conv.neuron.current_decay,
            "VOLTAGE_KEEP": DECAY_ONE - conv.neuron.voltage_decay,
            "COUNTS": counts,
            "BIASED": conv.bias is not None,
            "PACK": pack,
            "PITCH": raster_shape(self.shape, 1)[3],
            "PIXELS": PIXELS,
            "SLICE": SLICE,
            "UNROLL": matrix.shape[2] // SLICE if matrix.shape[2] <= MAX_UNROLLED_SLICES * SLICE else 1,
        }

    def arguments(self, out: torch.Tensor) -> tuple[Any, ...]:
        """The kernel's arguments for as many steps as `out` has. Its axes are steps, rows and the rest."""
        return self._padded, *self._tables, self._state, out, out.stride(0), out.stride(1), len(out)

    def run(self, out: torch.Tensor) -> None:
        _, height, width = self.shape
        grid = triton.cdiv(width, PIXELS) * self.constants["WORDS"], height
        run_layer[grid](*self.arguments(out), **self.constants)
        self._padded[0] = self._padded[len(out)]

    @property
    def at_rest(self) -> bool:
        return not (self._padded[0].any() or self._state.any())

    def state(self) -> tuple[Integers, Integers]:
        """The currents u and the voltages v, each (channels, height, width)."""
        current, voltage = self._state[..., : self.shape[0]].permute(0, 3, 1, 2).cpu().numpy().copy()
        return current, voltage


class CudaBackend(Backend):
    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._device, shapes = find_device(), network.shapes
        pixels = max(height * width * triton.cdiv(channels, LANES) for channels, height, width in shapes)
        self._run_steps = max(1, min(RUN_PIXEL_STEPS // pixels, MAX_RUN_STEPS))
        with memory_errors():
            self.layers = [
                CudaCubaLayer(
                    conv, shapes[i], self._run_steps, self._device, counts=i == 0, pack=i == len(shapes) - 2
                )
                for i, conv in enumerate(network.convs)
            ]

    def _advance(self, counts: torch.Tensor) -> torch.Tensor:
        """From counts of (steps, height, width, words, 2 channels) to a raster of spikes."""
        shape = raster_shape(self.layers[-1].shape, len(counts))
        spikes = torch.zeros(shape, dtype=torch.int16, device=self._device)
        runs = counts.split(self._run_steps), spikes.swapaxes(0, 1).split(self._run_steps)
        for given, packed in zip(*runs, strict=True):
            inputs = [layer.inputs[1 : len(given) + 1] for layer in self.layers]
            inputs[0].unflatten(3, (-1, 2)).copy_(given)
            for layer, out in zip(self.layers, [*inputs[1:], packed], strict=True):
                layer.run(out)
        return spikes

    @memory_errors()
    def run(self, counts: Raster) -> Raster:
        self.check(counts)
        fields = upload(counts.view(np.int16), self._device).view(torch.int8).view(*counts.shape, 2)
        spikes = self._advance(fields.permute(1, 0, 3, 2, 4)[:, :, : self.network.input_shape[2]])
        return download(spikes).view(np.uint16)

    @memory_errors()
    def run_events(self, events: Events, first_step: int, steps: int, step_us: int) -> torch.Tensor:
        """The events are counted on the GPU, and the spikes stay there."""
        _, height, width = self.network.input_shape
        counts = torch.zeros((steps, height, width, 1, 2), dtype=torch.uint8, device=self._device)
        if len(events):
            t, x, y, p = DeviceEvents.of(events, self._device)
            inputs, totals = ((((t // step_us - first_step) * height + y) * width + x) * 2 + p).unique(
                return_counts=True
            )
            counts.view(-1)[inputs] = totals.clamp(max=self.network.max_count).to(torch.uint8)
        return self._advance(counts.view(torch.int8))

    def decoder(self, model: Model, size: Size, threads: int) -> Decoder:
        return make_device_decoder(model, size, threads, self._device)

    @property
    def at_rest(self) -> bool:
        return self.settling_steps is not None and all(layer.at_rest for layer in self.layers)

    def close(self) -> None:
        self.layers = []
