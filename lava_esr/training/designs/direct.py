"""The direct design, which is the event paper's: each output spike is an event."""

import numpy as np
import torch

from lava_esr.backends.cpu.synapses import LANES
from lava_esr.decoders.direct import Direct
from lava_esr.errors import InputError
from lava_esr.evaluation.metrics import BLOCK_US
from lava_esr.network.model import POLARITIES, Design
from lava_esr.training.cuba.chain import ChainOutput
from lava_esr.training.cuba.learner import CubaLearner, Head
from lava_esr.training.cuba.recipe import CubaNetworkRecipe, CubaRecipe
from lava_esr.training.data import Sample, Samples
from lava_esr.training.designs import TrainingDesign
from lava_esr.training.slayer import WEIGHT_SCALE
from lava_esr.training.validation import RmseValidation

RELAY_MIN_DECAY = 0.625  # with less, what is left of the current fires a relay a second time


class DirectHead(Head):
    """The paper's loss: half the squared error of spikes, and half that of their counts in 50 ms blocks."""

    def __init__(self, recipe: CubaRecipe) -> None:
        super().__init__(recipe)
        if self.channels != POLARITIES * self.cells:
            raise InputError(f"a direct network's last layer needs {POLARITIES * self.cells} channels")

    def loss(self, output: ChainOutput, sample: Sample, tensors: list[torch.Tensor]) -> torch.Tensor:
        fine, spikes = sample.fine, output.field[:, :, self.delay_steps :]
        word, lane = np.divmod(fine["p"] * self.cells + self.cell(fine), LANES)
        truth = np.zeros(spikes.shape, np.float32)
        truth[fine["y"] // self.scale, word, fine["t"] // self.step_us, fine["x"] // self.scale, lane] = 1
        error = spikes - torch.from_numpy(truth)
        block = torch.arange(error.shape[2]) * self.step_us // BLOCK_US
        blocks = torch.nn.functional.one_hot(block).T.float() @ error.flatten(3)
        weights = self.recipe.loss
        return (weights.temporal * error.square().sum() + weights.spatial * blocks.square().sum()) / 2

    def designs(self) -> list[Design]:
        return [Direct()]


def _fix(weight: torch.Tensor, free: torch.Tensor, values: torch.Tensor) -> None:
    weight.data = torch.where(free, weight.data, values)
    weight.register_hook(lambda grad: grad * free.to(grad.device))


def _add_skip(blocks: torch.nn.Sequential, recipe: CubaNetworkRecipe) -> None:
    """The paper's transposed convolution and bilinear skip, as a chain that NetX loads.

    The last two channels of each hidden layer relay the input. The last layer takes the other channels at
    its centre tap only, which is the transposed convolution, and the relays at fixed bilinear weights.
    """
    if recipe.input_bits != 1:
        raise InputError("a relay carries binary input only; set input_bits = 1 or skip_gain = 0")
    for index, block in enumerate(blocks):
        weight = block.get_parameter("synapse.weight")
        free, values = torch.ones_like(weight, dtype=torch.bool), torch.zeros_like(weight)
        centre, layer = weight.shape[2] // 2, recipe.layers[index]
        if index < len(blocks) - 1:
            if recipe.decays(index)[0] < RELAY_MIN_DECAY or layer.threshold > 3.9 or layer.channels < 3:
                raise InputError(
                    f"layer {index + 1} cannot relay the input; give it 3 or more channels, a current "
                    f"decay of {RELAY_MIN_DECAY} or more and a threshold under 3.9, or set skip_gain = 0"
                )
            free[-POLARITIES:] = False
            free[:, -POLARITIES:] &= index == 0
            for relay in (-2, -1):
                values[relay, relay, centre, centre] = (
                    (int(layer.threshold * WEIGHT_SCALE) // 2 + 1) * 2 / WEIGHT_SCALE
                )
        else:
            free[:] = False
            free[:, :-POLARITIES, centre, centre] = True
            offsets = (torch.arange(recipe.scale)[:, None] + 0.5) / recipe.scale - 0.5
            taps = (1 - (offsets - torch.arange(-centre, centre + 1)).abs()).clamp(min=0)
            bilinear = torch.einsum("ay,bx->abyx", taps, taps).flatten(0, 1)[..., None]
            for relay, outputs in zip((-2, -1), values.chunk(POLARITIES), strict=True):
                outputs[:, relay] = recipe.skip_gain * bilinear
        _fix(weight, free, values)


class DirectLearner(CubaLearner):
    head_type = DirectHead

    def build(self) -> None:
        super().build()
        if self.recipe.network.skip_gain:
            _add_skip(self.blocks, self.recipe.network)


DESIGN = TrainingDesign(CubaRecipe, Samples, DirectLearner, RmseValidation)
