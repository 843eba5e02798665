"""What every back end does: spikes in, spikes out, state kept."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from lava_esr.decoders.decoding import Decoder, make_decoder
from lava_esr.errors import InputError, ModelError
from lava_esr.events.array import Events, Size
from lava_esr.native.memory import ScratchBuffer
from lava_esr.network.encoding import encode
from lava_esr.network.layers import Network
from lava_esr.network.model import Model
from lava_esr.network.raster import Raster, raster_shape

MAX_NEURONS = 1 << 29

AnyBackend = TypeVar("AnyBackend", bound="Backend")


class Backend(ABC):
    """Runs one network. Back ends differ in speed, never in spikes."""

    def __init__(self, network: Network) -> None:
        if network.neurons > MAX_NEURONS:
            _, height, width = network.input_shape
            raise ModelError(
                f"at {width}x{height} the network has {network.neurons:,} neurons, over the limit of "
                f"{MAX_NEURONS:,}; use a smaller sensor or model"
            )
        self.network = network
        self._count_room = ScratchBuffer(np.uint16)

    @abstractmethod
    def run(self, counts: Raster) -> Raster:
        """Advance by the steps of `counts`, and give the last layer's spikes, valid until the next call."""

    def run_events(self, events: Events, first_step: int, steps: int, step_us: int) -> Any:
        """`encode` and `run`. A back end may leave the spikes where only its own `decoder` can read them."""
        return self.run(encode(events, self.network, first_step, steps, step_us, self._count_room))

    def decoder(self, model: Model, size: Size, threads: int) -> Decoder:
        return make_decoder(model, size, threads)

    @property
    @abstractmethod
    def at_rest(self) -> bool:
        """True only if silent steps would change nothing, so that the caller may leave them out."""

    def close(self) -> None:  # noqa: B027  (most back ends hold nothing but memory)
        """Release processes and devices."""

    @cached_property
    def settling_steps(self) -> int | None:
        return self.network.settling_steps()

    def check(self, counts: Raster) -> None:
        steps = counts.shape[1] if counts.ndim == 4 else 0
        if (
            steps == 0
            or counts.dtype != np.uint16
            or counts.shape != raster_shape(self.network.input_shape, steps, 2)
        ):
            raise InputError(
                f"the input is no raster of counts for shape {self.network.input_shape}; use pack_counts"
            )

    def __enter__(self: AnyBackend) -> AnyBackend:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
