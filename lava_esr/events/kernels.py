"""Compiled access to a contiguous event array. NumPy needs a strided pass for each field."""

from typing import Any

from numba import int64, uint8, uint16, uint64
from numpy.typing import NDArray

from lava_esr.native.simd import inline, kernel


@inline
def put(events: NDArray[Any], index: int, t: int, x: int, y: int, p: int) -> None:
    event = events[uint64(index)]  # unsigned, to spare the test for a negative index
    event["t"], event["x"], event["y"], event["p"] = t, x, y, p


@inline
def get(events: NDArray[Any], index: int) -> tuple[int, int, int, int]:
    event = events[uint64(index)]
    return event["t"], int64(event["x"]), int64(event["y"]), int64(event["p"])


@kernel
def survey(events: NDArray[Any], width: int, height: int) -> tuple[bool, bool]:
    """Whether all events lie on the sensor with a polarity of 0 or 1 and, if so, whether times ascend."""
    ascending = True
    previous_us = -(1 << 63)
    for event in events:
        if uint16(event["x"]) >= width or uint16(event["y"]) >= height or uint8(event["p"]) > 1:
            return False, False
        if event["t"] < previous_us:
            ascending = False
        previous_us = event["t"]
    return True, ascending
