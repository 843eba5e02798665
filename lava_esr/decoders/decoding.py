"""From a network's spikes to finer events."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from lava_esr.decoders.direct import Direct, TimingRule
from lava_esr.decoders.placed import CreditRule, Placed
from lava_esr.decoders.readout import ReadoutFilter
from lava_esr.decoders.rows import EventsByRow
from lava_esr.decoders.split import Split, SplitRule
from lava_esr.events.array import Events, Size, no_events
from lava_esr.network.model import Model
from lava_esr.network.raster import Raster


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
        rows = EventsByRow.of(events, len(spikes), first_step, self._step_us)
        return self._rule.place(events, rows, self._filter.read(rows, spikes, first_step), first_step)


class SplitDecoder(Decoder):
    def __init__(self, model: Model, split: Split, size: Size, threads: int) -> None:
        self._filter = ReadoutFilter(split.readout, model.network(size).shapes[-1], threads)
        self._rule = SplitRule(model.scale, model.step_us, split, threads)
        self._step_us = model.step_us

    def decode(self, events: Events, spikes: Raster, first_step: int) -> Events:
        rows = EventsByRow.of(events, len(spikes), first_step, self._step_us)
        values = self._filter.read(rows, spikes, first_step)
        return self._rule.split(events, rows, values, first_step, spikes.shape[1])

    @property
    def at_rest(self) -> bool:
        return not self._rule.holding

    def flush(self) -> Events:
        return self._rule.flush()


class DirectDecoder(Decoder):
    spontaneous = True

    def __init__(self, model: Model, threads: int) -> None:
        self._rule, self._step_us = TimingRule(model.scale, model.step_us, threads), model.step_us

    def decode(self, events: Events, spikes: Raster, first_step: int) -> Events:
        rows = EventsByRow.of(events, len(spikes), first_step, self._step_us)
        return self._rule.time(events, rows, np.ascontiguousarray(spikes), first_step)


def make_decoder(model: Model, size: Size, threads: int = 1) -> Decoder:
    match model.design:
        case Direct():
            return DirectDecoder(model, threads)
        case Placed() as placed:
            return PlacedDecoder(model, placed, size, threads)
        case Split() as split:
            return SplitDecoder(model, split, size, threads)
