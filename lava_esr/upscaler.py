"""Upscaling: events are encoded, run on a back end and decoded, a slab of steps at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lava_esr.backends import BackendName, open_backend
from lava_esr.backends.base import Backend
from lava_esr.decoders.split import Split
from lava_esr.errors import InputError
from lava_esr.events.array import (
    Events,
    Recording,
    Size,
    check_size,
    concatenate,
    in_order,
    index_at,
    no_events,
)
from lava_esr.events.backlog import Backlog
from lava_esr.events.stream import EventStream
from lava_esr.models import ModelLike, load
from lava_esr.native.threads import thread_count
from netx_models import DEFAULT

SLAB_PIXEL_STEPS = 1 << 22  # a slab's rasters stay in the last-level cache
SLAB_STEPS = (32, 512)
BULK_EVENTS = 1 << 15  # so large a packet is from a file, so its last steps may wait to fill a slab
MAX_BACKLOG_EVENTS = 1 << 22  # beyond this, nothing waits for that


def _joined(pieces: Iterable[Events]) -> Events:
    parts = list(pieces)
    return parts[0] if len(parts) == 1 else concatenate(parts)


class Upscaler:
    """Upscales a stream packet by packet. The output does not depend on how the stream is cut.

    An event comes out once the stream has moved `delay_us` past it. Events may be out of order within a
    packet, but not earlier than the step of an earlier packet's last event. `backend` is a name, or a
    running back end for `model.network(size)`, which the upscaler then owns.
    """

    def __init__(
        self,
        size: Size,
        model: ModelLike = DEFAULT,
        backend: BackendName | Backend = "cpu",
        threads: int | None = None,
        tile: Size | None = None,
    ) -> None:
        self.size, self.model = check_size(size), load(model)
        self.output_size, self.delay_us = self.model.output_size(self.size), self.model.delay_us
        self._threads = thread_count(threads)
        if not isinstance(backend, Backend):
            backend = open_backend(backend, self.model.network(self.size), threads, tile)
        self.backend, self._decoder = backend, backend.decoder(self.model, self.size, self._threads)
        self._slab_steps = int(np.clip(SLAB_PIXEL_STEPS // (size[0] * size[1]) // 16 * 16, *SLAB_STEPS))
        self._backlog = Backlog()  # every event that is not decoded yet
        self._step = 0  # the next to run
        self._running = self._used = False  # a stream has begun; one has ended

    def push(self, packet: Any) -> Events:
        """Take events with fields t, x, y and p, and give the finer events that are ready."""
        if self._take(packet) == 0:
            return no_events()
        return _joined(self._run_until(self._newest_step))

    def stream(self, packets: Iterable[Any]) -> Iterator[Events]:
        """Push every packet and then flush, giving the finer events in pieces as they are made."""
        for packet in packets:
            if taken := self._take(packet):
                end_step = self._newest_step
                if taken >= BULK_EVENTS and len(self._backlog.events) < MAX_BACKLOG_EVENTS:
                    end_step -= (end_step - self._step) % self._slab_steps
                yield from self._run_until(end_step)
        yield from filter(len, [self.flush()])

    def advance(self, t_us: int) -> Events:
        """Promise that no event before `t_us` will come, and give what that makes ready."""
        return _joined(self._run_until(t_us // self.model.step_us)) if self._running else no_events()

    def flush(self) -> Events:
        """End the stream, and give the remaining events. The next push starts a new stream."""
        if not self._running:
            return no_events()
        finer = list(self._run_until(self._newest_step + self.model.delay_steps + 1))
        while self._decoder.spontaneous and not self.backend.at_rest:
            finer += self._run_until(self._step + SLAB_STEPS[0])
        self._running, self._used = False, True
        return concatenate([*finer, self._decoder.flush()])

    @property
    def _newest_step(self) -> int:
        waiting = self._backlog.events
        return int(waiting[-1]["t"]) // self.model.step_us if len(waiting) else self._step

    def _take(self, packet: Any) -> int:
        """Add a packet to the backlog, and count its events."""
        events = in_order(packet, self.size)
        if len(events) == 0:
            return 0
        first_us, step_us = int(events[0]["t"]), self.model.step_us
        if not self._running:
            self._start_stream(first_us // step_us)
        if first_us < self._step * step_us:
            raise InputError(
                f"an event at {first_us} µs came after the stream had reached "
                f"{self._step * step_us} µs; push packets in time order, or flush() first"
            )
        self._backlog.add(events)
        return len(events)

    def _start_stream(self, step: int) -> None:
        if self._used:
            while not self.backend.at_rest:
                self.backend.run_events(no_events(), 0, SLAB_STEPS[0], self.model.step_us)
            self._decoder = self.backend.decoder(self.model, self.size, self._threads)
        self._step, self._running = step, True

    def _run_until(self, end_step: int) -> Iterator[Events]:
        step_us, delay = self.model.step_us, self.model.delay_steps
        while self._step < end_step:
            waiting, step = self._backlog.events, self._step
            next_step = min(int(waiting[0]["t"]) // step_us, end_step) if len(waiting) else end_step
            if next_step > step and self._decoder.at_rest and self.backend.at_rest:
                self._step = next_step
                continue
            steps = min(end_step - step, self._slab_steps)
            first, last, decodable = (
                index_at(waiting, edge * step_us) for edge in (step, step + steps, step + steps - delay)
            )
            spikes = self.backend.run_events(waiting[first:last], step, steps, step_us)
            finer = self._decoder.decode(waiting[:decodable], spikes, step - delay)
            self._backlog.drop(decodable)
            self._step = step + steps
            if len(finer):
                yield finer

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> "Upscaler":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def upscale_stream(
    stream: EventStream,
    model: ModelLike = DEFAULT,
    backend: BackendName = "cpu",
    threads: int | None = None,
    tile: Size | None = None,
) -> EventStream:
    """Upscale lazily, in memory that does not grow with the stream's length."""
    model = load(model)

    def chunks() -> Iterator[Events]:
        with Upscaler(stream.size, model, backend, threads, tile) as upscaler:
            yield from upscaler.stream(stream)

    return EventStream(model.output_size(stream.size), chunks)


def upscale(
    recording: Recording,
    model: ModelLike = DEFAULT,
    backend: BackendName = "cpu",
    threads: int | None = None,
    tile: Size | None = None,
) -> Recording:
    """The recording at the model's finer resolution, sorted and on the same clock."""
    if not isinstance(recording, Recording):
        raise InputError("upscale needs the sensor size; pass lava_esr.Recording(events, (width, height))")
    model, size = load(model), check_size(recording.size)
    stream = EventStream.of(Recording(in_order(recording.events, size), size))
    expected = len(recording) * (model.scale**2 + 1 if isinstance(model.design, Split) else 1)
    return upscale_stream(stream, model, backend, threads, tile).collect(expected)


@dataclass
class Upscale:
    """A transform for `tonic.transforms.Compose`. It keeps its input's fields, and their types."""

    sensor_size: tuple[int, ...]
    model: ModelLike = DEFAULT
    backend: BackendName = "cpu"
    threads: int | None = 1  # data loaders bring their own workers
    output_sensor_size: tuple[int, int, int] = field(init=False)

    def __post_init__(self) -> None:
        self.model = load(self.model)
        self.output_sensor_size = (*self.model.output_size(check_size(self.sensor_size[:2])), 2)

    def __call__(self, events: Any) -> Events:
        size = check_size(self.sensor_size[:2])
        finer = upscale(Recording(events, size), self.model, self.backend, self.threads).events
        names = [name for name in events.dtype.names if name in ("t", "x", "y", "p")]
        if len(names) < 4:  # faery's polarity goes by another name
            return finer
        result = np.empty(
            len(finer),
            [
                (n, events.dtype[n] if n in "tp" else np.promote_types(events.dtype[n], np.int16))
                for n in names
            ],
        )
        for name in names:
            result[name] = finer[name]
        if len(events) and events["p"].min() < 0:
            result["p"] = 2 * finer["p"] - 1
        return result
