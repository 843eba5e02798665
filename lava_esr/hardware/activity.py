"""Counting what each core does in each step, from the spikes of a run on the `cpu` engine."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lava_esr.backends.cpu import CpuBackend
from lava_esr.hardware.placement import (
    Fanout,
    Indices,
    LayerPlacement,
    blocks_reached,
    fanout_to,
    fanout_to_host,
)
from lava_esr.native.simd import kernel
from lava_esr.network.layers import Conv, Input, Network, Shape
from lava_esr.network.raster import WORD_BITS, Raster

COUNT_BITS = 8

SpikeList = NDArray[np.int32]  # (spikes, step and channel and row and column)


@dataclass(frozen=True)
class Activity:
    """Exact counts as (steps, cores), with the cores of one layer after another.

    A spike's work counts in the step that sends it, and a zero weight is no synaptic operation. `neurons` and
    `active` are (cores); `active` counts the neurons whose state is not zero after the last step.
    `host_spikes`, (steps), enter or leave the chip.
    """

    synaptic_operations: Indices
    received: Indices
    spikes: Indices
    sent: Indices
    neurons: Indices
    active: Indices
    host_spikes: Indices


@kernel
def _list_spikes(raster: Raster, field_bits: int) -> SpikeList:
    """Every field that is not zero: a count is one graded spike."""
    height, steps, words, pitch = raster.shape
    fields, mask = WORD_BITS // field_bits, (1 << field_bits) - 1
    found, count = np.empty((np.count_nonzero(raster) * fields, 4), np.int32), 0
    for y in range(height):
        for step in range(steps):
            for word in range(words):
                for x in range(pitch):
                    bits, channel = np.int64(raster[y, step, word, x]), word * fields
                    while bits:
                        found[count] = step, channel, y, x
                        count += (bits & mask) != 0
                        bits, channel = bits >> field_bits, channel + 1
    return found[:count]


@kernel
def _receive(spikes: SpikeList, rows: Indices, columns: Indices, synapses: Indices, totals: Indices) -> None:
    """`synapses` is (in, rows, columns, blocks); `totals` is (operations and messages, steps, *grid)."""
    for index in range(len(spikes)):
        step, channel, y, x = spikes[index, 0], spikes[index, 1], spikes[index, 2], spikes[index, 3]
        last_row = -1
        for tap_y in range(rows.shape[1]):
            row, last_column = rows[y, tap_y], -1
            if row < 0:
                continue
            for tap_x in range(columns.shape[1]):
                column = columns[x, tap_x]
                if column < 0:
                    continue
                for block in range(synapses.shape[3]):
                    totals[0, step, block, row, column] += synapses[channel, tap_y, tap_x, block]
                    if row != last_row and column != last_column:
                        totals[1, step, block, row, column] += 1
                last_column = column
            last_row = row


@kernel
def _send(
    spikes: SpikeList, block: Shape, channels: int, rows: Indices, columns: Indices, totals: Indices
) -> None:
    """`totals` is (spikes and messages, steps, *grid)."""
    for index in range(len(spikes)):
        step, channel, y, x = spikes[index, 0], spikes[index, 1], spikes[index, 2], spikes[index, 3]
        group, row, column = channel // block[0], y // block[1], x // block[2]
        totals[0, step, group, row, column] += 1
        totals[1, step, group, row, column] += channels * rows[y] * columns[x]


def _per_core(neurons: NDArray[np.bool_], layer: LayerPlacement) -> Indices:
    totals: np.ndarray = neurons
    for axis in (2, 1, 0):
        starts = np.arange(0, layer.shape[axis], layer.block[axis])
        totals = np.add.reduceat(totals, starts, axis, dtype=np.int64)
    return totals.reshape(-1)


class _LayerCounter:
    def __init__(self, conv: Conv, source: Shape, layer: LayerPlacement, onward: Fanout) -> None:
        self._layer, self._onward = layer, onward
        self._reach = blocks_reached(conv, source, layer, 1), blocks_reached(conv, source, layer, 2)
        starts = np.arange(0, layer.shape[0], layer.block[0])
        self._synapses = (
            np.add.reduceat(conv.weight != 0, starts, dtype=np.int64).transpose(1, 2, 3, 0).copy()
        )
        self._neurons = _per_core(np.ones(layer.shape, np.bool_), layer)

    def count(
        self, given: SpikeList, fired: SpikeList, active: NDArray[np.bool_], steps: int
    ) -> dict[str, Indices]:
        """This layer's cores in each field of `Activity` that has cores."""
        totals, onward = np.zeros((4, steps, *self._layer.grid), np.int64), self._onward
        _receive(given, *self._reach, self._synapses, totals[:2])
        _send(fired, self._layer.block, onward.channels, onward.rows, onward.columns, totals[2:])
        names = "synaptic_operations", "received", "spikes", "sent"
        by_step = dict(zip(names, totals.reshape(4, steps, -1), strict=True))
        return by_step | {"neurons": self._neurons, "active": _per_core(active, self._layer)}


class ActivityCounter:
    """Runs a network once, and counts its work under several placements."""

    def __init__(self, network: Network, placements: list[list[LayerPlacement]]) -> None:
        self.engine = CpuBackend(network, probe=True)
        self._counters = []
        for layers in placements:
            parts = list(zip(network.convs, network.shapes, layers, strict=False))
            fanouts = [*(fanout_to(*part) for part in parts[1:]), fanout_to_host(network.shapes[-1])]
            self._counters.append(
                [_LayerCounter(*part, onward) for part, onward in zip(parts, fanouts, strict=True)]
            )

    def run(self, counts: Raster) -> list[Activity]:
        """Advance by the steps of `counts`, and give their activity for each placement."""
        if isinstance(self.engine.network.layers[0], Input):  # nothing is connected to it
            counts = np.zeros_like(counts)
        steps, rasters = counts.shape[1], self.engine.run_layers(counts)
        spikes = [_list_spikes(counts, COUNT_BITS), *(_list_spikes(raster, 1) for raster in rasters)]
        active = [np.logical_or(*layer.state()) for layer in self.engine.layers]
        host_spikes = np.bincount(np.concatenate([spikes[0][:, 0], spikes[-1][:, 0]]), minlength=steps)
        activities = []
        for counters in self._counters:
            layers = [
                each.count(spikes[i], spikes[i + 1], active[i], steps) for i, each in enumerate(counters)
            ]
            fields = {name: np.concatenate([layer[name] for layer in layers], axis=-1) for name in layers[0]}
            activities.append(Activity(**fields, host_spikes=host_spikes))
        return activities
