"""The engram memory: for each instance, a few glimpses that differ as much as possible."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from engram_host.observations import Array

BACKGROUND = 0  # the background's identity


@dataclass(frozen=True, eq=False)
class MemoryEntry:
    """An RGB crop in output pixels, its mask in wide pixels, and the frame at which it was seen."""

    identity: int
    image: Array
    mask: Array
    embedding: Array
    frame: int

    @property
    def nbytes(self) -> int:
        return self.image.nbytes + self.mask.nbytes + self.embedding.nbytes


def slot_to_replace(stored: Array, new: Array) -> int | None:
    """The row of `stored` whose replacement by `new` most raises the smallest pairwise distance, if any does.

    Only a member of the closest pair can do so. A single row has no pair, and gives way to the newer one.
    """
    if len(stored) == 1:
        return 0
    points = np.vstack([stored, new]).astype(np.float64)
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    np.fill_diagonal(distances, np.inf)
    before = distances[:-1, :-1]
    closest = divmod(int(before.argmin()), len(stored))
    after = {row: np.delete(np.delete(distances, row, 0), row, 1).min() for row in closest}
    best = max(after, key=after.__getitem__)
    return best if after[best] > before.min() else None


class EngramMemory:
    """At most `capacity` entries an instance and `limit_bytes` in all. Past the limit, the instance that was
    used longest ago loses its oldest entry."""

    def __init__(self, capacity: int, limit_bytes: float) -> None:
        self.capacity = capacity
        self.limit_bytes = limit_bytes
        self.nbytes = 0
        self._entries: dict[int, list[MemoryEntry]] = {}  # in order of last use

    def __iter__(self) -> Iterator[MemoryEntry]:
        return (entry for entries in self._entries.values() for entry in entries)

    def __len__(self) -> int:
        return sum(map(len, self._entries.values()))

    def of(self, identity: int) -> list[MemoryEntry]:
        """An instance's entries, oldest first. This counts as a use."""
        if identity in self._entries:
            self._entries[identity] = self._entries.pop(identity)
        return list(self._entries.get(identity, ()))

    def latest(self, count: int) -> list[MemoryEntry]:
        """Up to `count` foreground entries, of the instances used last."""
        found: list[MemoryEntry] = []
        for identity in reversed(self._entries):
            found += self._entries[identity] if identity != BACKGROUND else []
            if len(found) >= count:
                break
        return found[:count]

    def offer(self, entry: MemoryEntry) -> bool:
        """Consolidate `entry` and return True, or inhibit it."""
        if self.capacity == 0 or entry.nbytes > self.limit_bytes:
            return False
        others = self.of(entry.identity)
        if len(others) >= self.capacity:
            slot = slot_to_replace(np.stack([other.embedding for other in others]), entry.embedding)
            if slot is None:
                return False
            self.forget(others[slot])
        while self.nbytes + entry.nbytes > self.limit_bytes:
            self.forget(next(iter(self)))
        self._entries.setdefault(entry.identity, []).append(entry)
        self.nbytes += entry.nbytes
        return True

    def forget(self, entry: MemoryEntry) -> None:
        self._entries[entry.identity].remove(entry)
        self.nbytes -= entry.nbytes
        if not self._entries[entry.identity]:
            del self._entries[entry.identity]
