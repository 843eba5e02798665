"""A super-resolution model: a chain of convolutions that fits any sensor, and how to read its spikes."""

from dataclasses import dataclass
from typing import ClassVar

from lava_esr.events.array import Size, check_size
from lava_esr.network.layers import Conv, Network

POLARITIES = 2


class Design:
    """A way from a network's output to finer events."""

    name: ClassVar[str]

    def hold_us(self, step_us: int) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    layers: tuple[Conv, ...]
    design: Design
    scale: int = 2
    step_us: int = 1000
    lookahead_steps: int = 0
    input_bits: int = 1

    @property
    def delay_steps(self) -> int:
        """Steps from an event to the spikes that decode it: one for each layer, and the look-ahead."""
        return len(self.layers) + self.lookahead_steps

    @property
    def delay_us(self) -> int:
        """The longest that an event waits in a stream: its own step, `delay_steps` more, and any sorting."""
        hold_us = self.design.hold_us(self.step_us)
        return (self.delay_steps + 1) * self.step_us + hold_us

    @property
    def weights(self) -> int:
        return sum(layer.weight.size for layer in self.layers)

    def network(self, size: Size) -> Network:
        width, height = check_size(size)
        return Network((POLARITIES, height, width), self.layers, self.input_bits)

    def output_size(self, size: Size) -> Size:
        return check_size(side * self.scale for side in size)
