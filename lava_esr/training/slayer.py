"""Integer layers as lava-dl's own CUBA and sigma-delta blocks, and back."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch

from lava_esr.errors import ModelError
from lava_esr.lava_import import importing_lava
from lava_esr.network.layers import Conv
from lava_esr.network.limits import WEIGHT_RANGE
from lava_esr.network.neurons import DECAY_ONE, Cuba, SigmaDelta

with importing_lava("train"):
    from lava.lib.dl import slayer as slayer

WEIGHT_SCALE = 64
SURROGATE_WIDTH = 0.5  # of the threshold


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
    most = (
        max(1, cast(Cuba, to_layer(block).neuron).max_input_sum // max_count - weight[0].numel())
        / WEIGHT_SCALE
    )
    for side in (weight > 0, weight < 0):
        total = (weight * side).sum((1, 2, 3, 4), keepdim=True).abs()
        weight.mul_(torch.where(side & (total > most), most / total, 1))


def _cuba_block(layer: Conv) -> torch.nn.Module:
    outputs, inputs, rows, columns = layer.weight.shape
    return make_block(inputs, outputs, (rows, columns), cast(Cuba, layer.neuron))


def _sigma_delta_block(layer: Conv) -> torch.nn.Module:
    """Its messages are NetX's over 4096. As on the chip, they leave a tick after the input came."""
    outputs, inputs, *kernel = layer.weight.shape
    threshold = cast(SigmaDelta, layer.neuron).threshold / WEIGHT_SCALE
    parameters = {"threshold": threshold, "activation": torch.relu, "scale": WEIGHT_SCALE}
    geometry = {"stride": tuple(layer.stride), "padding": tuple(layer.padding), "delay_shift": True}
    block: torch.nn.Module = slayer.block.sigma_delta.Conv(
        parameters, inputs, outputs, tuple(kernel), **geometry
    )
    if layer.bias is not None:
        cast(Any, block).neuron.set_bias(torch.tensor(layer.bias / WEIGHT_SCALE, dtype=torch.float32))
    return block


_BLOCKS = {Cuba: _cuba_block, SigmaDelta: _sigma_delta_block}


def from_layers(layers: Sequence[Conv]) -> torch.nn.Sequential:
    """Rebuild a model's layers as stock SLAYER blocks that compute the same spikes.

    Args:
        layers: Padded CUBA or sigma-delta convolutions, such as `model.layers`.

    Returns:
        Blocks that take and give float tensors of (batch, channels, height, width, ticks). A graded message
        of 4096 is 1.0 there.
    """
    blocks = [_BLOCKS[type(layer.neuron)](layer) for layer in layers]
    for block, layer in zip(blocks, layers, strict=True):
        block.get_parameter("synapse.weight").data[..., 0] = torch.from_numpy(layer.weight / WEIGHT_SCALE)
    return torch.nn.Sequential(*blocks)
