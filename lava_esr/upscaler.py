"""Upscaling: events are encoded, run on a back end and decoded, a slab of steps at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lava_esr.backends import BackendName, open_backend
from lava_esr.backends.base import Backend
from lava_esr.errors import InputError
from lava_esr.events.array import (
    Events,
    Recording,
    Size,
    as_events,
    check_size,
    concatenate,
    index_at,
    no_events,
    sort_by_time,
)
from lava_esr.events.kernels import survey
from lava_esr.events.stream import EventStream
from lava_esr.memory import Room
from lava_esr.network import ModelLike, Split, load
from lava_esr.network.decoding import make_decoder
from lava_esr.network.encoding import encode
from lava_esr.threads import thread_count
from netx_models import DEFAULT

SLAB_PIXEL_STEPS = 1 << 22  # a slab's rasters stay in the last-level cache
SLAB_STEPS = (32, 512)


def _in_order(packet: Any, size: Size) -> Events:
    events = as_events(packet, size)
    return events if survey(events, *size)[1] else sort_by_time(events)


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
        self._network, self._threads = self.model.network(self.size), thread_count(threads)
        self.backend = (
            backend if isinstance(backend, Backend) else open_backend(backend, self._network, threads, tile)
        )
        self._slab_steps = int(np.clip(SLAB_PIXEL_STEPS // (size[0] * size[1]) // 16 * 16, *SLAB_STEPS))
        self._counts = Room(np.uint16)
        self._start_stream()

    def _start_stream(self) -> None:
        self._decoder = make_decoder(self.model, self.size, self._threads)
        self._queue = no_events()  # every event that is not decoded yet
        self._step: int | None = None  # the next step to run
        self._flushed = False

    def push(self, packet: Any) -> Events:
        """Take events with fields t, x, y and p, and give the finer events that are ready."""
        return _joined(self._take(packet))

    def stream(self, packets: Iterable[Any]) -> Iterator[Events]:
        """Push every packet and then flush, giving the finer events in pieces as they are made."""
        for packet in packets:
            yield from self._take(packet)
        yield from filter(len, [self.flush()])

    def _take(self, packet: Any) -> Iterator[Events]:
        events = _in_order(packet, self.size)
        if len(events) == 0:
            return
        first_us, last_us = int(events[0]["t"]), int(events[-1]["t"])
        if self._flushed:
            self._settle()
            self._start_stream()
        if self._step is not None and first_us < self._step * self.model.step_us:
            raise InputError(
                f"an event at {first_us} µs came after the stream had reached "
                f"{self._step * self.model.step_us} µs; push packets in time order, or flush() first"
            )
        overlaps = len(self._queue) > 0 and first_us < self._queue[-1]["t"]
        self._queue = concatenate([self._queue, events])
        if overlaps:
            self._queue = sort_by_time(self._queue)
        if self._step is None:
            self._step = first_us // self.model.step_us
        yield from self._run_until(last_us // self.model.step_us)

    def advance(self, t_us: int) -> Events:
        """Promise that no event before `t_us` will come, and give what that makes ready."""
        return no_events() if self._flushed else _joined(self._run_until(t_us // self.model.step_us))

    def flush(self) -> Events:
        """End the stream, and give the remaining events. The next push starts a new stream."""
        if self._step is None or self._flushed:
            return no_events()
        last_step = int(self._queue[-1]["t"]) // self.model.step_us if len(self._queue) else self._step
        finer = list(self._run_until(last_step + self.model.delay_steps + 1))
        while self._decoder.spontaneous and not self.backend.at_rest:
            finer += self._run_until(self._step + SLAB_STEPS[0])
        self._flushed = True
        return concatenate([*finer, self._decoder.flush()])

    def _settle(self) -> None:
        while not self.backend.at_rest:
            self.backend.run(encode(no_events(), self._network, 0, SLAB_STEPS[0], self.model.step_us))

    def _run_until(self, end_step: int) -> Iterator[Events]:
        step_us, delay = self.model.step_us, self.model.delay_steps
        while self._step is not None and self._step < end_step:
            queue, step = self._queue, self._step
            next_step = min(int(queue[0]["t"]) // step_us, end_step) if len(queue) else end_step
            if next_step > step and self._decoder.at_rest and self.backend.at_rest:
                self._step = next_step
                continue
            steps = min(end_step - step, self._slab_steps)
            first, last, decodable = (
                index_at(queue, edge * step_us) for edge in (step, step + steps, step + steps - delay)
            )
            spikes = self.backend.run(
                encode(queue[first:last], self._network, step, steps, step_us, self._counts)
            )
            finer = self._decoder.decode(queue[:decodable], spikes, step - delay)
            self._queue, self._step = queue[decodable:], step + steps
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
    stream = EventStream.of(Recording(_in_order(recording.events, size), size))
    expected = len(recording) * (model.scale**2 + 1 if isinstance(model.decoding, Split) else 1)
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
