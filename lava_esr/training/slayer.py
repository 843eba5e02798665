"""A recipe's network as lava-dl's own CUBA blocks, and those blocks as integer layers."""

from collections.abc import Sequence

import numpy as np
import torch

from lava_esr.errors import InputError, ModelError
from lava_esr.lava_import import importing_lava
from lava_esr.network.layers import Conv
from lava_esr.network.limits import WEIGHT_RANGE, max_input_sum
from lava_esr.network.model import POLARITIES
from lava_esr.network.neurons import DECAY_ONE, Cuba
from lava_esr.training.recipe import NetworkRecipe

with importing_lava("train"):
    from lava.lib.dl import slayer as slayer

WEIGHT_SCALE = 64
SURROGATE_WIDTH = 0.5  # of the threshold
RELAY_MIN_DECAY = 0.625  # with less, what is left of the current fires a relay a second time


def make_block(inputs: int, outputs: int, kernel: int | tuple[int, int], neuron: Cuba) -> torch.nn.Module:
    """A padded `slayer.block.cuba.Conv`, with Loihi's 8-bit weights in its forward pass."""
    parameters = {
        "threshold": neuron.threshold / WEIGHT_SCALE,
        "current_decay": neuron.current_decay / DECAY_ONE,
        "voltage_decay": neuron.voltage_decay / DECAY_ONE,
        "tau_grad": SURROGATE_WIDTH / slayer.neuron.cuba.TAU_RHO_MULT,
        # SLAYER's gradient ignores the reset, so it grows as the voltage leaks less. This evens that out.
        "scale_grad": neuron.voltage_decay / DECAY_ONE / slayer.neuron.cuba.SCALE_RHO_MULT,
        "scale": WEIGHT_SCALE,
    }
    padding = tuple(int(side) // 2 for side in np.broadcast_to(kernel, 2))
    block: torch.nn.Module = slayer.block.cuba.Conv(parameters, inputs, outputs, kernel, padding=padding)
    return block


def weight_of(block: slayer.block.cuba.Conv) -> torch.Tensor:
    """The quantised (out, in, rows, columns) weights, through which gradients pass unchanged."""
    weight: torch.Tensor = block.synapse.pre_hook_fx(block.synapse.weight)
    return weight[..., 0]


def to_layer(block: slayer.block.cuba.Conv) -> Conv:
    neuron, synapse = block.neuron, block.synapse
    centred = all(2 * pad + 1 == taps for pad, taps in zip(synapse.padding, synapse.kernel_size, strict=True))
    plain_synapse = centred and synapse.groups == 1 and synapse.stride == synapse.dilation == (1, 1, 1)
    plain_neuron = neuron.shared_param and neuron.scale == WEIGHT_SCALE and neuron.norm is neuron.drop is None
    extras = neuron.requires_grad or neuron.graded_spike or neuron.persistent_state or block.delay is not None
    if not (plain_synapse and plain_neuron and block.delay_shift) or extras:
        raise ModelError(
            "only padded CUBA convolutions with fixed, shared decays are supported; use make_block"
        )
    weight = (weight_of(block).detach() * WEIGHT_SCALE).cpu().numpy().astype(np.int32)
    decays = int(neuron.cx_current_decay), int(neuron.cx_voltage_decay)
    return Conv(weight, Cuba(neuron.v_th_mant, *decays), synapse.padding[:2])


def keep_in_range(block: slayer.block.cuba.Conv, max_count: int) -> None:
    """Shrink weights, where needed, so that no input can overflow Loihi."""
    weight = block.synapse.weight.data.clamp_(*(limit / WEIGHT_SCALE for limit in WEIGHT_RANGE))
    # Rounding can add one to each weight.
    most = max(1, max_input_sum(to_layer(block).neuron) // max_count - weight[0].numel()) / WEIGHT_SCALE
    for side in (weight > 0, weight < 0):
        total = (weight * side).sum((1, 2, 3, 4), keepdim=True).abs()
        weight.mul_(torch.where(side & (total > most), most / total, 1))


def from_layers(layers: Sequence[Conv]) -> torch.nn.Sequential:
    """Stock SLAYER blocks that compute the same spikes, on (batch, channels, height, width, steps)."""
    blocks = []
    for layer in layers:
        outputs, inputs, rows, columns = layer.weight.shape
        blocks.append(make_block(inputs, outputs, (rows, columns), layer.neuron))
        blocks[-1].get_parameter("synapse.weight").data[..., 0] = torch.from_numpy(
            layer.weight / WEIGHT_SCALE
        )
    return torch.nn.Sequential(*blocks)


def _fix(weight: torch.Tensor, free: torch.Tensor, values: torch.Tensor) -> None:
    weight.data = torch.where(free, weight.data, values)
    weight.register_hook(lambda grad: grad * free.to(grad.device))


def _add_skip(blocks: torch.nn.Sequential, recipe: NetworkRecipe) -> None:
    """The paper's transposed convolution and bilinear skip, as a chain that NetX loads.

    The last two channels of each hidden layer relay the input. The last layer takes the other channels at
    its centre tap only, which is the transposed convolution, and the relays at fixed bilinear weights.
    """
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


def build_blocks(recipe: NetworkRecipe) -> torch.nn.Sequential:
    """Untrained blocks, with weights large enough that every layer fires from the start."""
    blocks, inputs = torch.nn.Sequential(), POLARITIES
    for index, layer in enumerate(recipe.layers):
        current, voltage = (round(decay * DECAY_ONE) for decay in recipe.decays(index))
        neuron = Cuba(int(layer.threshold * WEIGHT_SCALE), current, voltage)
        blocks.append(make_block(inputs, layer.channels, layer.kernel, neuron))
        spread = 2.5 * layer.threshold * (current / DECAY_ONE) / (inputs * layer.kernel**2) ** 0.5
        blocks[-1].get_parameter("synapse.weight").data.normal_(0, spread)
        inputs = layer.channels
    if recipe.design == "direct" and recipe.skip_gain:
        if recipe.input_bits != 1:
            raise InputError("a relay carries binary input only; set input_bits = 1 or skip_gain = 0")
        _add_skip(blocks, recipe)
    return blocks
