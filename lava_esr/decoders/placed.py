"""The `placed` design: a credit rule turns the network's shares into one sub-pixel for each event."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lava_esr.decoders.counting import CountingDesign
from lava_esr.decoders.readout import READOUT_ONE, Readout, ReadoutFilter
from lava_esr.decoders.rows import EventsByRow
from lava_esr.events.array import Events, Size, concatenate, make_events
from lava_esr.native.simd import kernel, prefetch, take_ticket
from lava_esr.native.threads import Tickets, share_work
from lava_esr.network.layers import Integers
from lava_esr.network.model import POLARITIES, Decoder, Model, check_setting
from lava_esr.network.neurons import DECAY_ONE, STATE_SHIFT
from lava_esr.network.raster import Raster, pack_spikes

Floats = NDArray[np.float32]
FETCH_AHEAD = 8  # events
TIE_BREAK = 32  # in 1024ths: more than a forgotten credit, and far less than a fresh one

# softplus(z) - max(z, 0) by |z|, as a table: it is fast, and the same on every machine.
_BEND_SHIFT = 3
_BEND = np.log1p(np.exp(-(np.arange(2048) << _BEND_SHIFT) / READOUT_ONE)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Placed(CountingDesign):
    """The network says where, and the input says when: each event moves to one of its pixel's sub-pixels.

    Each sub-pixel's share is in proportion to the softplus of its readout, and is added to its credit. The
    event goes to the largest credit + `greed` * share, which then pays 1. Credits lose the fraction `leak`
    each step.

    An event with no other near it says nothing of its place, and the least bias in its shares would send
    every such event to one sub-pixel. So an event whose readout is exactly that of an isolated one gets
    even shares, and a pixel's sub-pixels take turns to win the tie.
    """

    name = "placed"
    format_version = 1

    readout: Readout
    greed: float
    leak: float

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Placed":
        return cls(Readout.from_settings(settings), float(settings["greed"]), float(settings["leak"]))

    def settings(self) -> dict[str, Any]:
        return vars(self.readout) | {"greed": self.greed, "leak": self.leak}

    def check(self, model: Model) -> None:
        super().check(model)
        self.readout.check(model, outputs=model.scale**2)
        check_setting("greed", self.greed, 0, 1000, Real)
        check_setting("leak", self.leak, 0, 1, Real)

    def decoder(self, model: Model, size: Size, threads: int) -> Decoder:
        return PlacedDecoder(model, self, size, threads)


@kernel
def _choose(
    rows: EventsByRow,
    values: Integers,
    first_step: int,
    credits: Floats,
    history: NDArray[np.int64],
    kept: Floats,
    bend: Floats,
    greed: float,
    choices: NDArray[np.uint8],
    tickets: Tickets,
) -> None:
    """`history` holds each pixel's last step, and a bit for each sub-pixel that was taken in that step."""
    cells = values.shape[1]
    shares = np.empty(cells, np.float32)
    while True:
        y = take_ticket(tickets)
        if y >= len(credits):
            return
        for k in range(rows.start[y], rows.start[y + 1]):
            ahead = min(k + FETCH_AHEAD, len(rows.x) - 1)
            ahead_y = y + (ahead >= rows.start[y + 1])
            coming = ahead_y * credits.shape[1] + POLARITIES * rows.x[ahead] + rows.p[ahead]
            prefetch(credits, coming * cells)
            prefetch(history, coming * 2)
            total = np.float32(0)
            for j in range(cells):
                z = values[k, j]
                shares[j] = max(z, 0) / READOUT_ONE + bend[min(abs(z) >> _BEND_SHIFT, len(bend) - 1)]
                total += shares[j]
            pixel = POLARITIES * rows.x[k] + rows.p[k]
            step = first_step + rows.step[k]
            gap, taken = step - history[y, pixel, 0], history[y, pixel, 1]
            taken *= (gap == 0) & (taken != (1 << cells) - 1)
            keep = kept[min(abs(gap), len(kept) - 1)]
            unit = np.float32(1) / total
            best, best_score = 0, -np.inf
            for j in range(cells):
                share = shares[j] * unit
                credit = credits[y, pixel, j] = credits[y, pixel, j] * keep + share
                score = credit + greed * share - 1e9 * (taken >> j & 1)
                best, best_score = (j if score > best_score else best), max(score, best_score)
            credits[y, pixel, best] -= 1
            history[y, pixel, 0], history[y, pixel, 1] = step, taken | 1 << best
            choices[k] = best


@kernel
def _move(events: Events, origin: Integers, choices: NDArray[np.uint8], scale: int) -> None:
    rows, columns = np.divmod(np.arange(scale * scale), scale)
    for k in range(len(origin)):
        event = events[origin[k]]
        event["x"] = event["x"] * scale + columns[choices[k]]
        event["y"] = event["y"] * scale + rows[choices[k]]


class CreditRule:
    """See `Placed`. Events of one pixel, polarity and step take different sub-pixels while any is free."""

    def __init__(self, size: Size, scale: int, greed: float, leak: float, threads: int = 1) -> None:
        width, height = size
        self._credits = np.zeros((height, width * POLARITIES, scale * scale), np.float32)
        self._history = np.zeros((height, width * POLARITIES, 2), np.int64)
        steps = np.arange(min(2 + int(10 / max(leak, 1e-6)), 1 << 20))  # until next to nothing is left
        self._kept = ((1 - leak) ** steps).astype(np.float32)
        self._scale = scale
        self._greed = float(greed)
        self._threads = threads

    def place(self, events: Events, rows: EventsByRow, values: Integers, first_step: int) -> Events:
        """Move `events` to the finer grid. `values` are in 1024ths and in the order of `rows`."""
        choices = np.empty(len(events), np.uint8)
        arguments = (rows, values, first_step, self._credits, self._history, self._kept, _BEND, self._greed)
        share_work(lambda _, tickets: _choose(*arguments, choices, tickets), rows.threads(self._threads))
        placed = concatenate([events])
        _move(placed, rows.origin, choices, self._scale)
        return placed


def _isolated_spikes(model: Model, polarity: int) -> NDArray[np.bool_]:
    """(steps, channels, 1, 1): what the last layer sends at an isolated event's pixel until it is decoded."""
    reach = sum(max(layer.padding) for layer in model.layers) // 2  # from further out, nothing comes back
    spikes = np.zeros((model.delay_steps + 1, POLARITIES, 2 * reach + 1, 2 * reach + 1), np.bool_)
    spikes[0, polarity, reach, reach] = True
    for layer in model.layers:
        neuron: Any = layer.neuron
        earlier = np.pad(spikes[:-1], [(1, 0), (0, 0), *((side, side) for side in layer.padding)])
        fields = np.lib.stride_tricks.sliding_window_view(earlier, (1, *layer.weight.shape[1:]))
        sums = np.einsum("tyxiab,oiab->toyx", fields[:, 0, :, :, 0], layer.weight, dtype=np.int64)
        spikes = np.zeros(sums.shape, np.bool_)
        current = voltage = 0 * sums[0]
        for step, total in enumerate(sums):
            current = _decayed(current, neuron.current_decay) + (total << STATE_SHIFT)
            voltage = _decayed(voltage, neuron.voltage_decay) + current
            spikes[step] = voltage > neuron.threshold << STATE_SHIFT
            voltage[spikes[step]] = 0
    return spikes[:, :, reach, reach, None, None]


def _decayed(state: NDArray[np.int64], decay: int) -> NDArray[np.int64]:
    return np.sign(state) * (np.abs(state) * (DECAY_ONE - decay) // DECAY_ONE)


@lru_cache(8)
def _isolated_values(model: Model, readout: Readout) -> Integers:
    """(polarities, sub-pixels): the readout of an event with no other near it in space and time."""
    values = []
    for polarity in range(POLARITIES):
        spikes = _isolated_spikes(model, polarity)
        rows = EventsByRow.of(make_events([0], 0, 0, polarity), 1, -model.delay_steps, model.step_us)
        values.append(ReadoutFilter(readout, (spikes.shape[1], 1, 1)).read(rows, pack_spikes(spikes), 0)[0])
    return np.array(values)


@kernel
def _even_out(rows: EventsByRow, values: Integers, isolated: Integers, turns: NDArray[np.uint8]) -> None:
    """Give isolated events even `values`. A hash of the pixel says which sub-pixel has the first turn."""
    cells = values.shape[1]
    for y in range(len(turns)):
        for k in range(rows.start[y], rows.start[y + 1]):
            equal = 0
            while equal < cells and values[k, equal] == isolated[rows.p[k], equal]:
                equal += 1
            if equal == cells:
                pixel = POLARITIES * rows.x[k] + rows.p[k]
                mixed = ((y << 15) + pixel + 1) * 0x9E3779B1 & 0x7FFFFFFF
                first = (mixed ^ mixed >> 15) * 0x85EBCA6B >> 24
                values[k] = 0
                values[k, (first + turns[y, pixel]) % cells] = TIE_BREAK
                turns[y, pixel] += 1


class PlacedDecoder(Decoder):
    def __init__(self, model: Model, placed: Placed, size: Size, threads: int) -> None:
        self._filter = ReadoutFilter(placed.readout, model.network(size).shapes[-1], threads)
        self._rule = CreditRule(size, model.scale, placed.greed, placed.leak, threads)
        self._isolated = _isolated_values(model, placed.readout)
        self._turns = np.zeros((size[1], size[0] * POLARITIES), np.uint8)
        self._step_us = model.step_us

    def decode(self, events: Events, output: Raster, first_step: int) -> Events:
        rows = EventsByRow.of(events, len(output), first_step, self._step_us)
        values = self._filter.read(rows, output, first_step)
        _even_out(rows, values, self._isolated, self._turns)
        return self._rule.place(events, rows, values, first_step)
