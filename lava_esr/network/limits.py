"""Loihi's number ranges. The simulator accepts far more than a chip does, so they are checked here."""

import numpy as np

from lava_esr.errors import ModelError
from lava_esr.network.layers import Conv, Network
from lava_esr.network.neurons import DECAY_ONE, STATE_LIMIT, STATE_SHIFT, Cuba

WEIGHT_RANGE = (-256, 254)
MAX_THRESHOLD = (1 << 17) - 1
MAX_BIAS = (1 << 12) - 1
MAX_INPUT_SUM = (1 << 15) - 1


def neuron_fault(neuron: Cuba) -> str | None:
    if not 0 <= neuron.threshold <= MAX_THRESHOLD:
        return f"its threshold {neuron.threshold} is outside 0 to {MAX_THRESHOLD}"
    if not (0 <= neuron.current_decay <= DECAY_ONE and 0 <= neuron.voltage_decay <= DECAY_ONE):
        return f"its decays {neuron.current_decay} and {neuron.voltage_decay} must be 0 to {DECAY_ONE}"
    return None


def max_input_sum(neuron: Cuba) -> int:
    """The largest input sum that fits 16 bits and, held for ever, does not wrap the current around."""
    return min(MAX_INPUT_SUM, max(0, STATE_LIMIT * neuron.current_decay // DECAY_ONE - 1) >> STATE_SHIFT)


def _chip_fault(conv: Conv, max_count: int) -> str | None:
    weight = conv.weight.reshape(len(conv.weight), -1).astype(np.int64)
    if weight.min() < WEIGHT_RANGE[0] or weight.max() > WEIGHT_RANGE[1] or (weight & 1).any():
        return f"its weights are not all even and within {WEIGHT_RANGE[0]} to {WEIGHT_RANGE[1]}"
    if conv.bias is not None and not -MAX_BIAS - 1 <= conv.bias.min() <= conv.bias.max() <= MAX_BIAS:
        return "its bias needs more than 13 bits"
    largest = max_count * max(weight.clip(min=0).sum(1).max(), -weight.clip(max=0).sum(1).min())
    if largest > MAX_INPUT_SUM:
        return f"its input sum can reach {largest}, beyond 16 bits"
    if largest > max_input_sum(conv.neuron):
        return f"with an input sum of up to {largest} its current can wrap around 24 bits"
    return neuron_fault(conv.neuron)


def check_chip_ranges(network: Network) -> None:
    """Refuse a network that any input could drive out of Loihi's ranges.

    The voltage may saturate: the chip and every back end clip it alike.
    """
    for index, conv in enumerate(network.convs):
        if fault := _chip_fault(conv, network.max_count if index == 0 else 1):
            raise ModelError(
                f"{network.layer_name(index)} does not fit Loihi: {fault}; "
                "retrain with smaller weights, fewer input bits or a faster current decay"
            )
