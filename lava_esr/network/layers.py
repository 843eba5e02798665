"""A spiking network as plain integer data, in the units of a NetX file.

Each layer answers one tick after its input; `neurons` has the arithmetic. Shapes are (channels, height,
width), and pairs such as stride are (rows, columns).
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lava_esr.errors import ModelError
from lava_esr.network.messages import MAX_INDEX, GradedFormat, MessageFormat
from lava_esr.network.neurons import Neuron
from lava_esr.network.raster import Shape as Shape
from lava_esr.network.raster import is_shape, is_within

MAX_PADDING = 127  # and stride: Lava keeps both in 8 bits
MAX_INPUT_BITS = 8
VALUE_LIMIT = 1 << 24  # of weights and biases

Integers = NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution with zero padding, and the neurons that it feeds.

    Attributes:
        weight: Integers as (out, in, rows, columns), applied as a cross-correlation.
        neuron: The kind of neuron, with its parameters.
        padding: The rows and columns of zeros on each side.
        stride: Along rows and columns.
        bias: Integers that broadcast to the output's (channels, height, width).
    """

    netx_type: ClassVar[str] = "conv"

    weight: Integers
    neuron: Neuron
    padding: tuple[int, int] = (0, 0)
    stride: tuple[int, int] = (1, 1)
    bias: Integers | None = None

    def as_conv(self, source: Shape) -> "Conv":
        return self


@dataclass(frozen=True, eq=False)
class Dense:
    """A fully connected layer. `weight` is (out, in), over the input in (channels, height, width) order."""

    netx_type: ClassVar[str] = "dense"

    weight: Integers
    neuron: Neuron
    bias: Integers | None = None

    def as_conv(self, source: Shape) -> Conv:
        if self.weight.shape[1:] != (math.prod(source),):
            raise ModelError(f"a dense layer with weights {self.weight.shape} cannot follow shape {source}")
        return Conv(self.weight.reshape(-1, *source), self.neuron, stride=source[1:], bias=self.bias)


@dataclass(frozen=True, eq=False)
class Input:
    """Neurons with no synapses, which NetX drives through their bias: a picture becomes spike rates."""

    netx_type: ClassVar[str] = "input"

    neuron: Neuron
    bias: Integers | None = None

    def as_conv(self, source: Shape) -> Conv:
        return Conv(np.zeros((source[0], source[0], 1, 1), np.int32), self.neuron, bias=self.bias)


Layer = Conv | Dense | Input


def is_biased(layer: Layer) -> bool:
    return layer.bias is not None and bool(np.any(layer.bias))


def conv_shape(conv: Conv, source: Shape) -> Shape:
    """The shape of a convolution's output."""
    if conv.weight.ndim == 4 and conv.weight.shape[1] == source[0] and conv.weight.size:
        axes = zip(source[1:], conv.padding, conv.weight.shape[2:], conv.stride, strict=True)
        rows, columns = (int((side + 2 * pad - taps) // stride + 1) for side, pad, taps, stride in axes)
        if rows > 0 and columns > 0:
            return len(conv.weight), rows, columns
    raise ModelError(f"a layer with weights of shape {conv.weight.shape} cannot follow shape {source}")


def holds_integers(array: Any, limit: int) -> bool:
    """Whether this is an array of integers from -`limit` up to but not including `limit`."""
    is_integer = isinstance(array, np.ndarray | np.integer) and array.dtype.kind in "iu"
    return is_integer and -limit <= int(array.min(initial=0)) <= int(array.max(initial=0)) < limit


def _layer_fault(layer: Layer, first: Layer) -> str | None:
    if not isinstance(layer.neuron, Neuron) or type(layer.neuron) is not type(first.neuron):
        return "the layers of a network must all have one kind of neuron"
    if layer.netx_type not in layer.neuron.layer_types:
        return f"its neurons run only in {' and '.join(layer.neuron.layer_types)} layers"
    for name in ("weight", "bias") if layer.bias is not None else ("weight",):
        if not holds_integers(getattr(layer, name, np.int32(0)), VALUE_LIMIT):
            return f"its {name} must be an array of 24-bit integers"
    for name, least in (("padding", 0), ("stride", 1)) if isinstance(layer, Conv) else ():
        pair = getattr(layer, name)
        if np.shape(pair) != (2,) or not all(is_within(value, least, MAX_PADDING) for value in pair):
            return f"its {name} must be two integers from {least} to {MAX_PADDING}"
    return layer.neuron.fault()


@dataclass(frozen=True, eq=False)
class Network:
    """A chain of layers at one input size.

    Attributes:
        input_shape: (channels, height, width).
        layers: All with one kind of neuron.
        input_bits: An input of a CUBA network carries 0 to 2 ** `input_bits` - 1 spikes a tick.
    """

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
    def formats(self) -> list[MessageFormat]:
        """The format of the input, then of each layer's output."""
        outputs = zip(self.layers, self.shapes[1:], strict=True)
        given = self.layers[0].neuron.input_format(self.input_shape, self.input_bits)
        return [given, *(layer.neuron.output_format(shape) for layer, shape in outputs)]

    @property
    def convs(self) -> list[Conv]:
        """Each layer as the convolution that computes the same."""
        return [layer.as_conv(source) for layer, source in zip(self.layers, self.shapes, strict=False)]

    @property
    def max_count(self) -> int:
        return (1 << int(self.input_bits)) - 1

    @property
    def neurons(self) -> int:
        return sum(map(math.prod, self.shapes[1:]))

    def layer_name(self, index: int) -> str:
        return f"layer {index + 1} ({self.layers[index].netx_type})"

    def settling_ticks(self) -> int | None:
        """The silent ticks after which it is at rest, whatever came before; None if it may never be."""
        ticks = [layer.neuron.settling_ticks(is_biased(layer)) for layer in self.layers]
        return None if None in ticks else sum(filter(None, ticks))

    @property
    def forgets(self) -> bool:
        """Whether enough silence brings back the state that the network started with."""
        return all(layer.neuron.forgets for layer in self.layers) and self.settling_ticks() is not None

    def check(self) -> None:
        """Raise `ModelError` unless back ends can run the network. Loihi's own ranges are in `limits`."""
        if not (is_shape(self.input_shape) and is_within(self.input_bits, 1, MAX_INPUT_BITS)):
            raise ModelError(
                f"a network's input is (channels, height, width) with 1 to {MAX_INPUT_BITS} bits, "
                f"not {self.input_shape} with {self.input_bits}"
            )
        if not (self.layers and all(isinstance(layer, Layer) for layer in self.layers)):
            raise ModelError("a network needs one or more Conv, Dense or Input layers, and nothing else")
        for index, layer in enumerate(self.layers):
            if fault := _layer_fault(layer, self.layers[0]):
                raise ModelError(f"{self.layer_name(index)}: {fault}")
        for index, (layer, shape) in enumerate(zip(self.layers, self.shapes[1:], strict=True)):
            sides = zip(np.shape(layer.bias)[::-1], shape[::-1], strict=False)  # type: ignore[arg-type]
            if np.ndim(layer.bias) > 3 or any(side not in (1, full) for side, full in sides):  # type: ignore[arg-type]
                raise ModelError(f"{self.layer_name(index)}: its bias does not broadcast to shape {shape}")
        for each in self.formats:
            if max(each.shape if isinstance(each, GradedFormat) else each.shape[1:]) > MAX_INDEX:
                raise ModelError(f"shape {each.shape} has a side over the limit of {MAX_INDEX:,}")
