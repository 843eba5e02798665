"""The words of Prophesee's EVT 2.0, 2.1 and 3.0. The top four bits of a word give its type.

Events that come before the first time word have no time, and are skipped as Prophesee's own decoders do.
"""

from numba import int64, uint32

from lava_esr.events.array import Events
from lava_esr.events.formats.cameras.binary import WIDEST_WORD_EVENTS, State, Words
from lava_esr.events.kernels import get, put
from lava_esr.native.simd import inline, kernel, lowest_bit, store

ORIGIN, HIGH, STARTED, LOW, ROW, COLUMN, POLARITY, TIME = range(8)  # places in the state
TIME_HIGH = 0x8
EVT2_HIGH_BITS = 28
GLITCH_US = 32  # Gen4 time words step back this little; as in faery, the clock then stands still


@inline
def _unwrapped(high: int, field: int, bits: int) -> int:
    """The time-high counter after reading its low `bits` as `field`."""
    step = field - (high & ((1 << bits) - 1))
    if high >> bits and step > (1 << bits) - 16:  # a stale word from just before the wrap
        return high + step - (1 << bits)
    return high + step + ((1 << bits) if step <= -(1 << (bits - 1)) else 0)


@inline
def _put_run(out: Events, made: int, t: int, x: int, y: int, p: int, mask: int) -> int:
    """Add an event at x + i for each set bit i."""
    while mask:
        put(out, made, t, min(x + lowest_bit(mask), 0x7FFF), y, p)
        mask &= mask - 1
        made += 1
    return made


@inline
def _is_evt2_type(kind: int) -> bool:
    """Of the words that are neither events nor times: a trigger, a vendor's word, or its continuation."""
    return kind == 0xA or kind >= 0xE


@kernel
def decode_evt2(words: Words, state: State, out: Events) -> tuple[int, int]:
    origin, high, started = state[ORIGIN], state[HIGH], state[STARTED]
    used = made = 0
    for raw in words:
        word = int64(raw)
        kind = word >> 28
        if kind <= 1:
            put(out, made, origin + (high << 6 | word >> 22 & 63), word >> 11 & 2047, word & 2047, kind)
            made += started
        elif kind == TIME_HIGH:
            high, started = _unwrapped(high, word & 0xFFFFFFF, EVT2_HIGH_BITS), 1
        elif not _is_evt2_type(kind):
            break
        used += 1
    state[HIGH], state[STARTED] = high, started
    return used, made


@kernel
def encode_evt2(events: Events, state: State, out: Words) -> int:
    """Return the bytes made. `state[HIGH]` starts at -1, so that a time word comes first."""
    origin, high, made = state[ORIGIN], state[HIGH], 0
    for i in range(len(events)):
        t, x, y, p = get(events, i)
        t -= origin
        if t >> 6 != high:
            high = t >> 6
            store(out, made, uint32(TIME_HIGH << 28 | high & 0xFFFFFFF))
            made += 4
        store(out, made, uint32(p << 28 | (t & 63) << 22 | x << 11 | y))
        made += 4
    state[HIGH] = high
    return made


@kernel
def decode_evt21(words: Words, state: State, out: Events) -> tuple[int, int]:
    """Each row of `words` is an EVT 2.0 word and a mask of 32 columns."""
    origin, high, started = state[ORIGIN], state[HIGH], state[STARTED]
    used = made = 0
    while used < len(words) and made + WIDEST_WORD_EVENTS <= len(out):
        word, mask = int64(words[used, 0]), int64(words[used, 1])
        kind = word >> 28
        if kind <= 1:
            t = origin + (high << 6 | word >> 22 & 63)
            made = _put_run(out, made, t, word >> 11 & 2047, word & 2047, kind, mask * started)
        elif kind == TIME_HIGH:
            high, started = _unwrapped(high, word & 0xFFFFFFF, EVT2_HIGH_BITS), 1
        elif not _is_evt2_type(kind):
            break
        used += 1
    state[HIGH], state[STARTED] = high, started
    return used, made


@kernel
def decode_evt3(words: Words, state: State, out: Events) -> tuple[int, int]:
    origin, high, started, low = state[ORIGIN], state[HIGH], state[STARTED], state[LOW]
    y, x, p, t = state[ROW], state[COLUMN], state[POLARITY], state[TIME]
    used = made = 0
    for word in words:
        if made + WIDEST_WORD_EVENTS > len(out):
            break
        kind, value = word >> 12, int64(word & 0xFFF)
        if kind == 0x2:  # one event
            put(out, made, t, value & 2047, y, value >> 11)
            made += started
        elif kind == 0x0:
            y = value & 2047
        elif kind == 0x3:  # the start of a run
            x, p = value & 2047, value >> 11
        elif kind == 0x4 or kind == 0x5:  # a run of 12 or 8
            length = 12 if kind == 0x4 else 8
            made = _put_run(out, made, t, x, y, p, (value & ((1 << length) - 1)) * started)
            x += length
        elif kind == 0x6 or kind == TIME_HIGH:
            if kind == 0x6:
                low = value
            elif value != high & 0xFFF:
                high, low = _unwrapped(high, value, 12), 0
            stated = origin + (high << 12 | low)
            t = t if started and 0 < t - stated <= GLITCH_US else stated
            started |= kind == TIME_HIGH
        elif not (kind == 0x7 or _is_evt2_type(kind)):
            break
        used += 1
    state[HIGH], state[STARTED], state[LOW] = high, started, low
    state[ROW], state[COLUMN], state[POLARITY], state[TIME] = y, x, p, t
    return used, made
