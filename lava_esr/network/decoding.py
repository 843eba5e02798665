"""From a network's spikes to finer events."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from lava_esr.events.array import Events, Size, make_events, no_events, sort_by_time
from lava_esr.network.model import Direct, Model, Placed, Split
from lava_esr.network.placing import CreditRule
from lava_esr.network.raster import WORD_BITS, Raster
from lava_esr.network.readout import ReadoutFilter
from lava_esr.network.rows import Rows
from lava_esr.network.splitting import SplitRule


class Decoder(ABC):
    """Takes the steps in order; any that it is not given had neither events nor spikes."""

    spontaneous = False  # it makes events from spikes alone, so the network must run on until it is at rest

    @abstractmethod
    def decode(self, events: Events, spikes: Any, first_step: int) -> Events:
        """Decode the input steps from `first_step` on, from their events and the raster a delay later."""

    @property
    def at_rest(self) -> bool:
        """It holds no events, so silent steps may be left out."""
        return True

    def flush(self) -> Events:
        """Give whatever was held back to keep the output sorted."""
        return no_events()


class PlacedDecoder(Decoder):
    def __init__(self, model: Model, placed: Placed, size: Size, threads: int) -> None:
        self._filter = ReadoutFilter(placed.readout, model.network(size).shapes[-1], threads)
        self._rule = CreditRule(size, model.scale, placed.greed, placed.leak, threads)
        self._step_us = model.step_us

    def decode(self, events: Events, spikes: Raster, first_step: int) -> Events:
        rows = Rows.of(events, len(spikes), first_step, self._step_us)
        return self._rule.place(events, rows, self._filter.read(rows, spikes, first_step), first_step)


class SplitDecoder(Decoder):
    def __init__(self, model: Model, split: Split, size: Size, threads: int) -> None:
        self._filter = ReadoutFilter(split.readout, model.network(size).shapes[-1], threads)
        self._rule = SplitRule(model.scale, model.step_us, split, threads)
        self._step_us = model.step_us

    def decode(self, events: Events, spikes: Raster, first_step: int) -> Events:
        rows = Rows.of(events, len(spikes), first_step, self._step_us)
        values = self._filter.read(rows, spikes, first_step)
        return self._rule.split(events, rows, values, first_step, spikes.shape[1])

    @property
    def at_rest(self) -> bool:
        return not self._rule.holding

    def flush(self) -> Events:
        return self._rule.flush()


class DirectDecoder(Decoder):
    """A spike takes the time of its pixel's first input event in the step, or else the step's start.

    An input event of the spike's own polarity is preferred.
    """

    spontaneous = True

    def __init__(self, model: Model) -> None:
        self._scale, self._step_us = model.scale, model.step_us

    def decode(self, events: Events, spikes: Raster, first_step: int) -> Events:
        height, steps, _, pitch = spikes.shape
        fired = np.flatnonzero(spikes != 0)
        bits = np.unpackbits(spikes.reshape(-1)[fired, None].view(np.uint8), axis=1, bitorder="little")
        which, bit = np.nonzero(bits)
        y, step, word, x = np.unravel_index(fired[which], spikes.shape)
        p, row, column = np.unravel_index(word * WORD_BITS + bit, (2, self._scale, self._scale))
        t = (first_step + step) * self._step_us
        if len(events):
            grid = (steps, height, pitch, 2)
            given = (events["t"] // self._step_us - first_step, events["y"], events["x"], events["p"])
            voxels, first = np.unique(np.ravel_multi_index(given, grid), return_index=True)
            for polarity in (1 - p, p):
                wanted = np.ravel_multi_index((step, y, x, polarity), grid)
                nearest = np.minimum(np.searchsorted(voxels, wanted), len(voxels) - 1)
                t = np.where(voxels[nearest] == wanted, events["t"][first[nearest]], t)
        finer = make_events(t, x * self._scale + column, y * self._scale + row, p)
        return sort_by_time(finer)


def make_decoder(model: Model, size: Size, threads: int = 1) -> Decoder:
    match model.decoding:
        case Direct():
            return DirectDecoder(model)
        case Placed() as placed:
            return PlacedDecoder(model, placed, size, threads)
        case Split() as split:
            return SplitDecoder(model, split, size, threads)
