"""Decoding for the `cuda` back end, whose spikes stay on the GPU. Each step equals the host's, bit for bit.

So every float operation is a tensor operation of its own, in the host's order: a fused one rounds otherwise.
"""

from typing import Any

import numpy as np
import torch
import triton

from lava_esr.backends.cuda.cuba_kernel import add_taps
from lava_esr.backends.cuda.device import DeviceEvents, download, memory_errors, upload
from lava_esr.decoders.bucket_queue import address, cell_addresses, located
from lava_esr.decoders.decoding import Decoder, DirectDecoder
from lava_esr.decoders.direct import Direct
from lava_esr.decoders.placed import CreditRule, Placed
from lava_esr.decoders.readout import READOUT_ONE, Readout
from lava_esr.decoders.rows import EventsByRow
from lava_esr.decoders.split import MAX_SPLIT, Split
from lava_esr.events.array import Events, Size, no_events
from lava_esr.network.layers import Shape
from lava_esr.network.model import Model
from lava_esr.network.raster import WORD_BITS, raster_shape

BLOCK_VALUES = 1024  # events times sums that one program adds up


def _byte_table(readout: Readout, words: int, lanes: int) -> np.ndarray:
    """The kernel's sum for each value of each byte of spikes: (polarities, ages, bytes, 256, lanes)."""
    polarities, window, channels, width = readout.kernel.shape
    kernel = np.zeros((polarities, window, words * WORD_BITS, lanes), np.float32)
    kernel[:, :, :channels, :width] = readout.kernel
    bits = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(np.float32)
    return (bits @ kernel.reshape(polarities, window, 2 * words, 8, lanes)).astype(np.int32)


class DeviceReadout:
    """See `Readout`. It keeps the spikes of its window from one raster to the next."""

    def __init__(self, readout: Readout, shape: Shape, step_us: int, device: torch.device) -> None:
        _, window, _, self._width = readout.kernel.shape
        height, kept, words, pitch = raster_shape(shape, window - 1)
        self._lanes = triton.next_power_of_2(self._width)
        self.constants = {
            "WINDOW": window,
            "WORDS": words,
            "PITCH": pitch,
            "WIDTH": self._lanes,
            "EVENTS": max(1, BLOCK_VALUES // self._lanes),
        }
        self._table = upload(_byte_table(readout, words, self._lanes), device)
        self._bias = upload(readout.bias.astype(np.int32), device)
        self._mix = upload((readout.mix / READOUT_ONE).astype(np.float32), device)
        self._past = torch.zeros((height, kept, words, pitch), dtype=torch.int16, device=device)
        self._step_us = step_us
        self._next_step: int | None = None

    def remember(self, spikes: torch.Tensor, first_step: int) -> None:
        """Take the next raster. Steps left out since the last had no spikes."""
        kept = self.constants["WINDOW"] - 1
        silent = 0 if self._next_step is None else min(first_step - self._next_step, kept)
        recent = self._past[:, self._past.shape[1] - kept + silent :]
        self._past = torch.cat([recent, torch.zeros_like(self._past[:, :silent]), spikes], dim=1)
        self._next_step = first_step + spikes.shape[1]

    def read(self, events: DeviceEvents) -> torch.Tensor:
        """The readout in 1024ths, as (values, events), of events that are decoded within the last raster."""
        assert self._next_step is not None
        count, (_, steps, words, pitch) = len(events.t), self._past.shape
        now = events.t // self._step_us + (steps - self._next_step)
        newest = (events.y * steps + now) * (words * pitch) + events.x
        sums = torch.empty((self._lanes, count), dtype=torch.int32, device=now.device)
        grid = (triton.cdiv(count, self.constants["EVENTS"]),)
        add_taps[grid](self._past, newest, events.p, self._table, sums, count, **self.constants)
        linear, hidden = (sums[: self._width] + self._bias.T[:, events.p]).split(self._mix.shape[::-1])
        mixed = torch.zeros_like(linear, dtype=torch.float32)
        for weights, active in zip(self._mix, hidden.clamp(min=0).float(), strict=True):
            mixed += weights[:, None] * active
        return linear + mixed.int()


class DeviceSplitDecoder(Decoder):
    """See `Split` and `SplitRule`. Only events cross the bus."""

    def __init__(self, model: Model, split: Split, size: Size, device: torch.device) -> None:
        self._readout = DeviceReadout(split.readout, model.network(size).shapes[-1], model.step_us, device)
        self._scale, self._step_us, self._device = model.scale, model.step_us, device
        self._reach_us, self._hold_us = split.reach_us, split.hold_us(model.step_us)
        self._cells = upload(cell_addresses(model.scale, 1), device)
        # What is held, sorted: times and addresses.
        self._times = self._places = torch.empty(0, dtype=torch.int64, device=device)
        self._first_us: int | None = None

    @memory_errors()
    def decode(self, events: Events, spikes: torch.Tensor, first_step: int) -> Events:
        self._readout.remember(spikes, first_step)
        limit_us = (first_step + spikes.shape[1]) * self._step_us - self._hold_us
        if len(events):
            self._first_us = int(events[0]["t"]) if self._first_us is None else self._first_us
            times, places = self._split(DeviceEvents.of(events, self._device))
            # Times from the limit fit 32 bits, which halves the sort's passes.
            times = torch.cat([self._times, times])
            order = torch.argsort((times - limit_us).int(), stable=True)
            self._times, self._places = times[order], torch.cat([self._places, places])[order]
        return self._release(int((self._times < limit_us).sum()))

    def _split(self, given: DeviceEvents) -> tuple[torch.Tensor, torch.Tensor]:
        z = self._readout.read(given).T.contiguous().float()
        amount, shift = (z / (z.abs() + READOUT_ONE)).chunk(2, dim=1)
        number = ((amount + 1) * (MAX_SPLIT / 2) + 0.5).int()
        moved_us = (shift * shift.abs() * self._reach_us).int() - ((number - 1) * self._step_us >> 1)
        event, cell, repeat = (number[..., None] > torch.arange(MAX_SPLIT, device=self._device)).nonzero().T
        own = address(given.x * self._scale, given.y * self._scale, given.p)
        return given.t[event] + moved_us[event, cell] + repeat * self._step_us, own[event] + self._cells[cell]

    def _release(self, count: int) -> Events:
        if count == 0:
            return no_events()
        times, places = self._times[:count].clamp(min=self._first_us), self._places[:count]
        self._times, self._places = self._times[count:], self._places[count:]
        return DeviceEvents(times, *located(places)).download()

    @property
    def at_rest(self) -> bool:
        return len(self._times) == 0

    @memory_errors()
    def flush(self) -> Events:
        return self._release(len(self._times))


class DevicePlacedDecoder(Decoder):
    """The credit rule goes event by event, so it runs on the host."""

    def __init__(self, model: Model, placed: Placed, size: Size, threads: int, device: torch.device) -> None:
        self._readout = DeviceReadout(placed.readout, model.network(size).shapes[-1], model.step_us, device)
        self._rule = CreditRule(size, model.scale, placed.greed, placed.leak, threads)
        self._step_us, self._device = model.step_us, device

    @memory_errors()
    def decode(self, events: Events, spikes: torch.Tensor, first_step: int) -> Events:
        self._readout.remember(spikes, first_step)
        if len(events) == 0:
            return no_events()
        values = self._readout.read(DeviceEvents.of(events, self._device))
        rows = EventsByRow.of(events, len(spikes), first_step, self._step_us)
        by_row = download(values.T[upload(rows.origin, self._device)])
        return self._rule.place(events, rows, by_row, first_step)


class DeviceDirectDecoder(DirectDecoder):
    def decode(self, events: Events, spikes: Any, first_step: int) -> Events:
        return super().decode(events, download(spikes).view(np.uint16), first_step)


@memory_errors()
def make_device_decoder(model: Model, size: Size, threads: int, device: torch.device) -> Decoder:
    match model.design:
        case Direct():
            return DeviceDirectDecoder(model, threads)
        case Placed() as placed:
            return DevicePlacedDecoder(model, placed, size, threads, device)
        case Split() as split:
            return DeviceSplitDecoder(model, split, size, device)
