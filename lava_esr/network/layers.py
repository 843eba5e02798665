"""A spiking network as plain integer data, in the units of a NetX file.

With `tz(x, d) = sign(x) * (|x| * (4096 - d) >> 12)`, every layer computes

    a[t] = sum of weight * s_in[t - 1]
    u[t] = wrap24(tz(u[t - 1], current_decay) + 64 * a[t])
    v[t] = clip24(tz(v[t - 1], voltage_decay) + u[t] + 64 * bias)
    s[t] = v[t] > 64 * threshold, and then v[t] = 0

Shapes are (channels, height, width), and pairs such as stride are (rows, columns).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lava_esr.errors import ModelError
from lava_esr.network.neurons import DECAY_ONE, Cuba

Shape = tuple[int, int, int]
Integers = NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Conv:
    """`weight` is (out, in, rows, columns). `bias` broadcasts to the output shape."""

    weight: Integers
    neuron: Cuba
    padding: tuple[int, int] = (0, 0)
    stride: tuple[int, int] = (1, 1)
    bias: Integers | None = None

    def as_conv(self, source: Shape) -> "Conv":
        return self


@dataclass(frozen=True, eq=False)
class Dense:
    """`weight` is (out, in), over the input flattened in (channels, height, width) order."""

    weight: Integers
    neuron: Cuba
    bias: Integers | None = None

    def as_conv(self, source: Shape) -> Conv:
        if self.weight.shape[1] != np.prod(source):
            raise ModelError(f"a dense layer with {self.weight.shape[1]} inputs cannot follow shape {source}")
        return Conv(self.weight.reshape(-1, *source), self.neuron, stride=source[1:], bias=self.bias)


@dataclass(frozen=True, eq=False)
class Input:
    """Neurons with no synapses, which NetX drives through their bias: a picture becomes spike rates."""

    neuron: Cuba
    bias: Integers | None = None

    def as_conv(self, source: Shape) -> Conv:
        return Conv(np.zeros((source[0], source[0], 1, 1), np.int32), self.neuron, bias=self.bias)


Layer = Conv | Dense | Input


def conv_shape(conv: Conv, source: Shape) -> Shape:
    rows, columns = (
        (side + 2 * padding - taps) // stride + 1
        for side, padding, taps, stride in zip(
            source[1:], conv.padding, conv.weight.shape[2:], conv.stride, strict=True
        )
    )
    if conv.weight.shape[1] != source[0] or rows < 1 or columns < 1:
        raise ModelError(f"a layer with weights of shape {conv.weight.shape} cannot follow shape {source}")
    return len(conv.weight), rows, columns


@dataclass(frozen=True, eq=False)
class Network:
    """A chain of layers at one input size. An input carries 0 to 2 ** `input_bits` - 1 spikes a step."""

    input_shape: Shape
    layers: tuple[Layer, ...]
    input_bits: int = 1

    @property
    def shapes(self) -> list[Shape]:
        """The shape of the input, then of each layer's output."""
        shapes = [self.input_shape]
        for layer in self.layers:
            shapes.append(conv_shape(layer.as_conv(shapes[-1]), shapes[-1]))
        return shapes

    @property
    def convs(self) -> list[Conv]:
        """Each layer as the convolution that computes the same."""
        return [layer.as_conv(source) for layer, source in zip(self.layers, self.shapes, strict=False)]

    @property
    def max_count(self) -> int:
        return (1 << self.input_bits) - 1

    @property
    def neurons(self) -> int:
        return sum(channels * height * width for channels, height, width in self.shapes[1:])

    def layer_name(self, index: int) -> str:
        return f"layer {index + 1} ({type(self.layers[index]).__name__.lower()})"

    def settling_steps(self) -> int | None:
        """Silent steps after which every state is zero, whatever came before; None if it may never be."""
        steps = 0
        for layer in self.layers:
            decays = (layer.neuron.current_decay, layer.neuron.voltage_decay)
            if (
                (layer.bias is not None and layer.bias.any())
                or min(decays) == 0
                or layer.neuron.threshold < 0
            ):
                return None
            steps += 1
            for decay in decays:
                state = 1 << 31
                while state:
                    state, steps = state * (DECAY_ONE - decay) // DECAY_ONE, steps + 1
        return steps
