"""A stream as four columns, for the formats that store each field apart."""

from collections.abc import Iterable, Iterator

import numpy as np

from lava_esr.events.array import EVENT_DTYPE, Column, Events
from lava_esr.events.blocks import BLOCK_EVENTS
from lava_esr.events.kernels import unpack


def column_blocks(chunks: Iterable[Events]) -> Iterator[list[Column]]:
    """t, x, y and p in blocks of `BLOCK_EVENTS` rows, then one with fewer. Each overwrites the last."""
    t, x, y, p = columns = [np.empty(BLOCK_EVENTS, EVENT_DTYPE[name]) for name in "txyp"]
    filled = 0
    for events in chunks:
        while len(events):
            count = min(len(events), BLOCK_EVENTS - filled)
            unpack(events[:count], t, x, y, p, filled)
            events, filled = events[count:], (filled + count) % BLOCK_EVENTS
            if filled == 0:
                yield columns
    yield [column[:filled] for column in columns]
