"""LZ4 frames of AEDAT 4 events, made without the library's search: where events repeat is known in advance.

A stored event is two 64-bit words: its time, and its address `x | y << 16 | p << 32`. An LZ4 sequence is a
token with two lengths, some bytes spelled out, and the distance back to a match for those that follow.
Each word becomes at most one sequence, which spells out its low bytes and copies the rest.
"""

import struct

import numpy as np
from numba import int32, int64, uint64

from lava_esr.events.array import Events
from lava_esr.events.formats.cameras.binary import Words
from lava_esr.events.kernels import get
from lava_esr.native.simd import inline, kernel, store

EVENT_BYTES = 16
FRAME_START = bytes.fromhex("04224d18 60 60 51")  # the magic; independent blocks; of up to 1 MB; a checksum
FRAME_END = bytes(4)
MIN_MATCH_BYTES = 4
REACH_EVENTS = 8  # looking four times as far saves under 4% of the bytes
TILE_EVENTS = 1024  # the work on these stays in the first-level cache


def compress(start: bytes, events: Events, out: Words) -> list[bytes | memoryview]:
    """The parts of a frame that holds `start` and then `events`, at most 1 MB in all. One part lies in `out`.

    The events' times ascend and share their upper four bytes.
    """
    spelled = start + b"".join(struct.pack("<qhhb3x", *event) for event in events[:REACH_EVENTS].tolist())
    match, made = b"", 0
    if len(events) > REACH_EVENTS:
        spelled += struct.pack("<I", int(events["t"][REACH_EVENTS]) & 0xFFFFFFFF)
        match, made = struct.pack("<H", EVENT_BYTES), _sequences(events, out)
    first = bytes([15 << 4, len(spelled) - 15]) + spelled + match
    return [FRAME_START + struct.pack("<I", len(first) + made) + first, out[:made].data, FRAME_END]


@kernel
def _sequences(events: Events, out: Words) -> int:
    """Write the sequences from the address of event `REACH_EVENTS` on, and return their length."""
    times = np.empty(REACH_EVENTS + TILE_EVENTS + 1, np.int32)
    addresses = np.empty_like(times)
    matches = np.empty(TILE_EVENTS, np.int32)
    words, lengths = np.empty((2, TILE_EVENTS), np.int64), np.empty(TILE_EVENTS, np.uint8)
    made = 0
    for start in range(REACH_EVENTS, len(events) - 1, TILE_EVENTS):
        count = min(TILE_EVENTS, len(events) - 1 - start)
        for i in range(REACH_EVENTS + count + 1):
            t, x, y, p = get(events, start - REACH_EVENTS + i)
            times[uint64(i)], addresses[uint64(i)] = t, x | y << 16 | p << 30
        _find_matches(times, addresses, count, matches)
        _spell(times, addresses, matches, count, words, lengths)
        lengths[count:] = 0
        made = _join(words, lengths.view(np.int64), count, out, made)
    _, x, y, p = get(events, len(events) - 1)
    out[made] = 8 << 4  # a block must end with bytes that are spelled out
    store(out, made + 1, x | y << 16 | p << 32)
    return made + 9


@inline
def _find_matches(times: Words, addresses: Words, count: int, matches: Words) -> None:
    """For each event, the bits in which the likest address differs, with the distance to it in the low byte.

    Where the time stands still, a match runs on through the next time, so that must be equal too.
    """
    for row in range(count):
        i = row + REACH_EVENTS
        t, address, best = times[uint64(i)], addresses[uint64(i)], int32(0x7FFFFFFF)
        moves = times[uint64(i + 1)] != t
        for back in range(1, REACH_EVENTS + 1):
            match = int32((address ^ addresses[uint64(i - back)]) & ~0xFF | back)
            best = min(best, match if moves | (times[uint64(i - back + 1)] == t) else best)
        matches[uint64(row)] = best


@inline
def _low_bytes(bits: int) -> int:
    """How many bytes reach up to the highest of 32 bits that is set, and at least one."""
    return 1 + (bits > 0xFF) + (bits > 0xFFFF) + (bits > 0xFFFFFF)


@inline
def _tail(word: int, spelled: int, back_events: int) -> int:
    """What follows a token: the low bytes of `word`, and the distance to the match."""
    return word & (1 << 8 * spelled) - 1 | back_events * EVENT_BYTES << 8 * spelled


@inline
def _token(spelled: int, total_bytes: int) -> int:
    return spelled << 4 | total_bytes - spelled - MIN_MATCH_BYTES


@inline
def _spell(times: Words, addresses: Words, matches: Words, count: int, words: Words, lengths: Words) -> None:
    """The bytes for each address and for the time after it, as two words. Their lengths share a byte."""
    for row in range(count):
        i, match = row + REACH_EVENTS, int64(matches[uint64(row)])
        address = int64(addresses[uint64(i)]) & 0x3FFFFFFF | int64(addresses[uint64(i)]) >> 30 << 32
        next_t = int64(times[uint64(i + 1)])
        step = (next_t ^ int64(times[uint64(i)])) & 0xFFFFFFFF
        of_address, of_time = _low_bytes(match) + (match >> 30), _low_bytes(step)
        first = _tail(address, of_address, match & 0xFF) << 8 | _token(of_address, 8 if step else 16)
        second = _tail(next_t, of_time, 1) << 8 | _token(of_time, 8)
        if step and 8 - of_address < MIN_MATCH_BYTES:  # no match: one sequence spells out all the address
            first, second = address << 8 | _token(8 + of_time, 16), second & ~0xFF
        words[0, uint64(row)], words[1, uint64(row)] = first, second
        lengths[uint64(row)] = 3 + of_address | (3 + of_time if step else 0) << 4


@inline
def _join(words: Words, lengths: Words, count: int, out: Words, made: int) -> int:
    """Lay the words end to end. Lengths are loaded 16 at once, so that few loads wait for a store."""
    for group in range((count + 7) // 8):
        nibbles = lengths[uint64(group)]
        for i in range(16):
            store(out, made, words[i & 1, uint64(8 * group + (i >> 1))])
            made += nibbles >> 4 * i & 15
    return made
