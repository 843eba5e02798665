"""Stock NetX networks, and what it takes to put a network of ours through one."""

import dataclasses
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lava_esr.backends.base import Backend
from lava_esr.lava_import import importing_lava
from lava_esr.network.layers import Input, Layer, Network, Shape
from lava_esr.network.netx import save_network
from lava_esr.network.raster import Raster, pack_spikes, raster_shape, unpack_counts

COUNT_BITS = 16


def import_netx() -> Any:
    """It takes seconds. Call it before a graph starts, so that later graphs need not import it again."""
    with importing_lava():
        from lava.lib.dl import netx
    return netx


def message_bits(network: Network) -> int:
    """Lava's width for the network's input, where 0 means plain spikes."""
    return COUNT_BITS if network.input_bits > 1 else 0


def _storable(layer: Layer, shape: Shape) -> Layer:
    per_channel = not isinstance(layer, Input) and np.shape(layer.bias) == (shape[0], 1, 1)  # type: ignore[arg-type]
    return layer if per_channel else dataclasses.replace(layer, bias=None)


def load_netx(network: Network) -> Any:
    """The network as a `netx.hdf5.Network`, loaded from a NetX file.

    NetX has no field for a bias of each neuron, so that is set on the Process, as Intel's examples do.
    """
    shapes = network.shapes[1:]
    stored = tuple(map(_storable, network.layers, shapes))
    file: Any = io.BytesIO()
    save_network(dataclasses.replace(network, layers=stored), file)
    net = import_netx().hdf5.Network(file, input_message_bits=message_bits(network))
    for block, layer, kept, shape in zip(net.layers, network.layers, stored, shapes, strict=True):
        if layer.bias is not None and kept.bias is None:
            block.neuron.bias_mant.init = to_lava(np.broadcast_to(layer.bias, shape), block.shape)
    return net


def to_lava(step: NDArray[Any], port_shape: tuple[int, ...]) -> NDArray[Any]:
    """From (channels, height, width) to Lava's (width, height, channels), or flat for a dense layer."""
    return step.reshape(-1) if len(port_shape) == 1 else step.T


def run_steps(
    counts: Raster,
    network: Network,
    send: Callable[[NDArray[np.uint8]], None],
    receivers: Sequence[Callable[[], NDArray[Any]]],
) -> list[Raster]:
    """Send each step of `counts` as (channels, height, width), and gather the spikes of the last layers."""
    shapes = network.shapes[-len(receivers) :]
    rasters = [np.empty(raster_shape(shape, counts.shape[1]), np.uint16) for shape in shapes]
    for step in range(counts.shape[1]):
        send(unpack_counts(counts[:, step : step + 1], network.input_shape)[0])
        for raster, receive, shape in zip(rasters, receivers, shapes, strict=True):
            raster[:, step : step + 1] = pack_spikes(receive().T.reshape(1, *shape))
    return rasters


class OpaqueBackend(Backend):
    """A back end whose state cannot be read in reasonable time. It is at rest after enough silence."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._silent_steps = self.settling_steps or 0

    def note(self, counts: Raster) -> None:
        """Check and count the steps that are about to run."""
        self.check(counts)
        busy, steps = np.flatnonzero(counts.any(axis=(0, 2, 3))), counts.shape[1]
        self._silent_steps = steps - 1 - int(busy[-1]) if len(busy) else self._silent_steps + steps

    @property
    def at_rest(self) -> bool:
        return self.settling_steps is not None and self._silent_steps >= self.settling_steps
