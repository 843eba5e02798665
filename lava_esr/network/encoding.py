"""From events to a network's input.

Steps lie on the events' own clock, step k covering [k, k + 1) * step_us, so they do not depend on where a
recording or a packet starts.
"""

import math
import sys
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lava_esr.errors import ModelError
from lava_esr.events.array import MAX_TIME_US, Events, between, check_size, check_whole, in_order
from lava_esr.native.memory import ScratchBuffer
from lava_esr.native.simd import kernel
from lava_esr.network.layers import Network
from lava_esr.network.messages import CountFormat, Messages
from lava_esr.network.raster import WORD_COUNTS, Raster, raster_shape

POLARITIES = 2
MAX_RASTER_WORDS = 1 << 33


class Encoder(ABC):
    """Turns one stream's events into a network's input. It may keep state from call to call."""

    # Where the messages take memory for each event, a call gets only about this many, or a single step.
    slab_events: ClassVar[int] = sys.maxsize

    @abstractmethod
    def encode(self, events: Events, first_step: int, steps: int) -> Messages:
        """The input of `steps * model.ticks_per_step` ticks, valid until the next call.

        The caller vouches that `events` are contiguous, sorted, on the sensor and within the steps. Calls
        come in the order of their steps, and leave steps out only while the encoder is at rest.
        """

    @property
    def at_rest(self) -> bool:
        """Whether steps with no events would give no messages, so that they may be left out."""
        return True


@kernel
def _count(events: Events, first_us: int, step_us: int, max_count: int, counts: NDArray[np.uint8]) -> None:
    step, end_us = 0, first_us + step_us
    for event in events:
        while event["t"] >= end_us:
            step, end_us = step + 1, end_us + step_us
        place = event["y"], step, 0, 2 * event["x"] + event["p"]
        counts[place] = min(counts[place] + 1, max_count)


class CountEncoder(Encoder):
    """Counts the events of each pixel and polarity in each step, up to `network.max_count`."""

    def __init__(self, network: Network, step_us: int) -> None:
        self._network = network
        self._step_us = step_us
        self._counts = ScratchBuffer(np.uint16)

    def encode(self, events: Events, first_step: int, steps: int) -> Raster:
        counts: Raster = self._counts.shaped(*raster_shape(self._network.input_shape, steps, WORD_COUNTS))
        counts[:] = 0
        first_us = first_step * self._step_us
        _count(events, first_us, self._step_us, self._network.max_count, counts.view(np.uint8))
        return counts


def encode(events: Any, network: Network, first_step: int, steps: int, step_us: int) -> Raster:
    """Count events by pixel, polarity and step, as the input of a CUBA network.

    Args:
        events: A structured array with fields t, x, y and p, in any order. Those outside the steps are
            left out.
        network: Its input is (2, height, width), with OFF in channel 0. Counts stop at its `max_count`.
        first_step: The first step starts at `first_step * step_us` on the events' clock.
        steps: The number of steps.
        step_us: The length of a step in microseconds.

    Returns:
        A raster of counts for `Backend.run`.

    Raises:
        InputError: An event is off the sensor, or the steps are no range of time that fits memory.
        ModelError: The network takes some other input; use `Model.encoder` then.

    Example:
        >>> counts = encode(recording.events, network, first_step=0, steps=60, step_us=1000)
        >>> spikes = unpack_spikes(CpuBackend(network).run(counts), network.shapes[-1])
    """
    network.check()
    channels, height, width = network.input_shape
    if channels != POLARITIES or not isinstance(network.formats[0], CountFormat):
        raise ModelError("the network does not take counts of two polarities; use its model's encoder")
    most_steps = MAX_RASTER_WORDS // math.prod(raster_shape(network.input_shape, 1, WORD_COUNTS))
    steps = check_whole("steps", steps, 1, most_steps)
    step_us = check_whole("step_us", step_us, 1, MAX_TIME_US // steps)
    first_step = check_whole("first_step", first_step, -MAX_TIME_US // step_us, MAX_TIME_US // step_us)
    start_us = first_step * step_us
    within = between(in_order(events, check_size((width, height))), start_us, start_us + steps * step_us)
    return CountEncoder(network, step_us).encode(within, first_step, steps)
