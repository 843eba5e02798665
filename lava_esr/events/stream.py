"""A lazy stream of event chunks that knows its sensor size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lava_esr.events.array import EVENT_DTYPE, Events, Recording, Size, concatenate, copy_into

CHUNK_EVENTS = 1 << 18


@dataclass(frozen=True)
class EventStream:
    """Chunks of `EVENT_DTYPE`, on the sensor and in time order. Each iteration starts from the beginning."""

    size: Size
    chunks: Callable[[], Iterable[Events]]

    def __iter__(self) -> Iterator[Events]:
        return iter(self.chunks())

    def collect(self, room_events: int = 0) -> Recording:
        """All events in memory. Those that fit `room_events` are stored as they come, which is faster."""
        room, count, chunks = np.empty(room_events, EVENT_DTYPE), 0, iter(self)
        for chunk in chunks:
            if count + len(chunk) > room_events:
                return Recording(concatenate([room[:count], chunk, *chunks]), self.size)
            count = copy_into(room, count, chunk)
        room.resize(count, refcheck=False)
        return Recording(room, self.size)

    @classmethod
    def of(cls, recording: Recording) -> "EventStream":
        events = recording.events
        starts = range(0, len(events), CHUNK_EVENTS)
        return cls(recording.size, lambda: (events[start : start + CHUNK_EVENTS] for start in starts))
