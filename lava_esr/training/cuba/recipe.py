"""The recipe of a chain of CUBA layers. Its designs share one set of keys: a run's recipe lists them all."""

from dataclasses import dataclass, field
from typing import Annotated

from lava_esr.errors import InputError
from lava_esr.network.neurons import DECAY_ONE
from lava_esr.settings import within
from lava_esr.training.data import CropRecipe
from lava_esr.training.recipe import NetworkRecipe, Recipe, Share

MAX_SAMPLE_NEURON_STEPS = 1 << 29

LossWeight = Annotated[float, within(0, 1e6)]


@dataclass(frozen=True)
class CubaLayerRecipe:
    """Decays are what a state loses in one step, from 0 to 1. The threshold is in SLAYER's units."""

    channels: Annotated[int, within(1, 256)] = 16
    kernel: Annotated[int, within(1, 15)] = 3
    threshold: Annotated[float, within(1 / 64, 63)] = 2.0
    current_decay: Share = 0.5
    voltage_decay: Share = 0.1

    def __post_init__(self) -> None:
        if self.kernel % 2 == 0:
            raise InputError(f"a kernel must be odd to keep the image's size, not {self.kernel}")


@dataclass(frozen=True, kw_only=True)
class CubaNetworkRecipe(NetworkRecipe):
    """The decays of `layers` are for steps of `decay_step_us`, and are converted to `step_us`."""

    layers: tuple[CubaLayerRecipe, ...]
    decay_step_us: Annotated[int, within(1, 50_000)] = 1000
    input_bits: Annotated[int, within(1, 8)] = 3
    lookahead_steps: Annotated[int, within(0, 1023)] = 6
    window_steps: Annotated[int, within(2, 1024)] = 48
    readout_units: Annotated[int, within(0, 256)] = 0
    reach_steps: Annotated[int, within(0, 1000)] = 16
    skip_gain: Annotated[float, within(0, 7)] = 1.0

    def __post_init__(self) -> None:
        if not self.layers:
            raise InputError("a network needs at least one [[network.layers]] table")
        if self.readout_units % 4:
            raise InputError(f"readout_units is {self.readout_units}; it must be a multiple of 4")
        for index in range(len(self.layers)):
            self.decays(index)

    def decays(self, index: int) -> tuple[float, float]:
        """A layer's current and voltage decay for one step of `step_us`."""
        layer, ratio = self.layers[index], self.step_us / self.decay_step_us
        current, voltage = (1 - (1 - decay) ** ratio for decay in (layer.current_decay, layer.voltage_decay))
        for decay in (current, voltage):
            exact = decay * DECAY_ONE
            if exact < 0.5 or abs(round(exact) - exact) > 0.1 * exact:
                raise InputError(
                    f"layer {index + 1} needs a decay of {exact:.2f}/4096 for steps of {self.step_us} µs, "
                    "which Loihi's 12 bits cannot express within 10%; use a longer step or a faster decay"
                )
        return current, voltage


@dataclass(frozen=True)
class CubaLossRecipe:
    temporal: LossWeight = 1.0
    spatial: LossWeight = 0.5
    brightness: LossWeight = 1.0
    count: LossWeight = 1.0
    spikes: LossWeight = 0.0  # the price of each spike beyond `free_spikes` an input event
    free_spikes: LossWeight = 0.0


@dataclass(frozen=True, kw_only=True)
class CubaRecipe(Recipe):
    network: CubaNetworkRecipe
    data: CropRecipe = field(default_factory=CropRecipe)
    loss: CubaLossRecipe = CubaLossRecipe()

    def __post_init__(self) -> None:
        pixels = (self.data.crop // self.network.scale) ** 2
        channels = sum(layer.channels for layer in self.network.layers)
        neuron_steps = pixels * channels * self.data.duration_steps
        if neuron_steps > MAX_SAMPLE_NEURON_STEPS:
            raise InputError(
                f"a sample has {neuron_steps:,} neuron steps, over the limit of {MAX_SAMPLE_NEURON_STEPS:,}; "
                "lower crop or duration_steps"
            )
