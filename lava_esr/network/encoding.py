"""From events to a network's input: the count of each pixel and polarity in each step.

Steps lie on the events' own clock, step k covering [k, k + 1) * step_us, so they do not depend on where a
recording or a packet starts.
"""

import numpy as np
from numpy.typing import NDArray

from lava_esr.events.array import Events
from lava_esr.native.memory import ScratchBuffer
from lava_esr.native.simd import kernel
from lava_esr.network.layers import Network
from lava_esr.network.raster import Raster, raster_shape


@kernel
def _count(events: Events, first_us: int, step_us: int, max_count: int, counts: NDArray[np.uint8]) -> None:
    step, end_us = 0, first_us + step_us
    for event in events:
        while event["t"] >= end_us:
            step, end_us = step + 1, end_us + step_us
        place = event["y"], step, 0, 2 * event["x"] + event["p"]
        counts[place] = min(counts[place] + 1, max_count)


def encode(
    events: Events,
    network: Network,
    first_step: int,
    steps: int,
    step_us: int,
    room: ScratchBuffer | None = None,
) -> Raster:
    """Count sorted events, all on the sensor and within the steps. Counts stop at `network.max_count`."""
    counts: Raster = (room or ScratchBuffer(np.uint16)).shaped(*raster_shape(network.input_shape, steps, 2))
    counts[:] = 0
    _count(events, first_step * step_us, step_us, network.max_count, counts.view(np.uint8))
    return counts
