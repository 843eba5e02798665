"""Cuba kinds."""

from dataclasses import dataclass

DECAY_ONE = 4096
STATE_LIMIT = 1 << 23
STATE_SHIFT = 6


@dataclass(frozen=True)
class Cuba:
    """Loihi's current-based leaky integrate-and-fire (CUBA) neuron."""

    threshold: int
    current_decay: int
    voltage_decay: int
