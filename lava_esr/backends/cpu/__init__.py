"""The `cpu` back end: Lava's fixed-point arithmetic, bit for bit, on vector instructions and threads."""

import logging
from typing import Any

import numpy as np
from numba.core import event

from lava_esr.backends.base import Backend
from lava_esr.backends.cpu.cuba import CpuCubaLayer
from lava_esr.backends.cpu.cuba_kernels import run_layer
from lava_esr.native.threads import thread_count
from lava_esr.network.layers import Network
from lava_esr.network.raster import Raster


class _CompileNotice(event.Listener):
    """Explains the wait when numba finds no compiled engine on disk."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"] is run_layer:
            logging.getLogger("compiler").warning(
                "lava-esr is compiling its kernels for this machine, only this once"
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


class CpuBackend(Backend):
    def __init__(self, network: Network, threads: int | None = None, probe: bool = False) -> None:
        super().__init__(network)
        self.layers = [
            CpuCubaLayer(conv, source, counts=index == 0, threads=thread_count(threads), probe=probe)
            for index, (conv, source) in enumerate(zip(network.convs, network.shapes, strict=False))
        ]

    def run_layers(self, counts: Raster) -> list[Raster]:
        """Like `run`, but gives the spikes of every layer."""
        self.check(counts)
        rasters = [np.ascontiguousarray(counts)]
        for layer in self.layers:
            rasters.append(layer.run(rasters[-1]))
        return rasters[1:]

    def run(self, counts: Raster) -> Raster:
        return self.run_layers(counts)[-1]

    @property
    def at_rest(self) -> bool:
        return self.settling_steps is not None and all(layer.at_rest for layer in self.layers)
