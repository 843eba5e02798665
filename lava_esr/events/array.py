"""The event array, and a recording: events with the size of their sensor.

`x` counts columns from the left, `y` rows from the top, `p` is 1 for brighter and 0 for darker, and `t` is
in microseconds. A size is always (width, height).
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lava_esr.errors import InputError
from lava_esr.events.kernels import MAX_TIME_US as MAX_TIME_US
from lava_esr.events.kernels import Extent, extent_of, pack
from lava_esr.events.lanes import LANES

EVENT_DTYPE = np.dtype([("t", "<i8"), ("x", "<i2"), ("y", "<i2"), ("p", "i1")])
MAX_SIDE = 16384
ANY_SENSOR = (MAX_SIDE, MAX_SIDE)

Events = NDArray[Any]  # of EVENT_DTYPE
Column = NDArray[Any]
Size = tuple[int, int]


class Block(NamedTuple):
    """Events that some sensor could have given, with what one pass over them has shown."""

    events: Events
    extent: Extent


def is_whole(value: Any, least: int, most: int) -> bool:
    """Whether `value` is a whole number from `least` to `most`, of any number type."""
    return isinstance(value, Real) and bool(not value < least and value <= most and value % 1 == 0)


def check_whole(name: str, value: Any, least: int, most: int) -> int:
    """Return `value` as an int, or refuse it by its `name`."""
    if not is_whole(value, least, most):
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value}")
    return int(value)


def check_size(size: Iterable[int]) -> Size:
    """Return `size` as (width, height), or refuse it."""
    sides = tuple(size) if isinstance(size, Iterable) else (size,)
    if len(sides) != 2 or not all(is_whole(side, 1, MAX_SIDE) for side in sides):
        raise InputError(f"a sensor size is a width and a height from 1 to {MAX_SIDE}, not {sides}")
    return int(sides[0]), int(sides[1])


def make_events(t: ArrayLike, x: ArrayLike, y: ArrayLike, p: ArrayLike) -> Events:
    """Pack columns that are known to be valid."""
    events = np.empty(np.shape(t), EVENT_DTYPE)
    events["t"], events["x"], events["y"], events["p"] = t, x, y, p
    return events


def no_events() -> Events:
    return np.empty(0, EVENT_DTYPE)


def concatenate(chunks: Iterable[Events]) -> Events:
    """Join event arrays as bytes, which is several times faster than NumPy's copy by field."""
    parts = [np.ascontiguousarray(chunk).view(np.uint8) for chunk in chunks]
    return np.concatenate(parts).view(EVENT_DTYPE) if parts else no_events()


def copy_into(room: Events, start: int, events: Events) -> int:
    """Copy as bytes, like `concatenate`, to `room[start:]`, and give the index after the last."""
    room[start : start + len(events)].view(np.uint8)[:] = np.ascontiguousarray(events).view(np.uint8)
    return start + len(events)


def index_at(events: Events, t_us: int) -> int:
    """The index of the first event at or after `t_us`. `np.searchsorted` would copy the whole column."""
    return bisect_left(events["t"], t_us)


def between(events: Events, start_us: int, end_us: int) -> Events:
    """A view of the sorted events from `start_us` on and before `end_us`."""
    return events[index_at(events, start_us) : index_at(events, end_us)]


def sort_by_time(events: Events) -> Events:
    """A sorted copy, in which simultaneous events keep their order."""
    order = np.argsort(events["t"], kind="stable")
    return events.view(f"V{EVENT_DTYPE.itemsize}").take(order).view(EVENT_DTYPE)


def as_events(array: Any, size: Size) -> Events:
    """Check any structured array with fields t, x, y and p (tonic's, faery's) against a sensor.

    The result has `EVENT_DTYPE` and the same order. The input is never changed, but may be shared.
    """
    return check_events(array, size)[0]


def in_order(array: Any, size: Size) -> Events:
    """`as_events`, sorted by time."""
    events, ascending = check_events(array, size)
    return events if ascending else sort_by_time(events)


def check_events(array: Any, size: Size) -> tuple[Events, bool]:
    """`as_events`, and whether the times ascend."""
    array = np.asarray(array)
    fields = array.dtype.fields or {}
    polarity = "p" if "p" in fields else "on"
    if array.ndim != 1 or not {"t", "x", "y", polarity} <= fields.keys():
        raise InputError("events must be a one-dimensional structured array with fields t, x, y and p")
    if array.dtype == EVENT_DTYPE or _has_our_layout(array.dtype, polarity):
        events = np.ascontiguousarray(array).view(EVENT_DTYPE)
        extent = extent_of(events)
        # Another type's values are ours only while they are not negative.
        if extent.fits(*size) and (array.dtype == EVENT_DTYPE or _from_zero(events, extent.ascending)):
            return events, extent.ascending
    events, extent = from_columns([array[name] for name in ("t", "x", "y", polarity)], size)
    return events, extent.ascending


def from_columns(
    columns: Sequence[Column],
    size: Size = ANY_SENSOR,
    unit_us: float | None = None,
    offset_us: int = 0,
    out: Events | None = None,
) -> Block:
    """Check and pack t, x, y and p of any number types. Polarity may be 0 and 1, -1 and 1, or boolean.

    Given `unit_us`, the length of t's unit, times are rounded to microseconds; else they must be whole ones.
    """
    count = len(columns[0])
    out = np.empty(count, EVENT_DTYPE) if out is None else out
    if any(len(column) != len(out) for column in columns):
        raise InputError("t, x, y and p differ in length; give one value of each for every event")
    if count == 0:
        return Block(out, extent_of(out))
    columns = [_numbers(column, name) for column, name in zip(columns, "txyp", strict=True)]
    if count < LANES:
        rows = np.minimum(np.arange(LANES), count - 1)
        events, extent = from_columns([column[rows] for column in columns], size, unit_us, offset_us)
        out[:] = events[:count]
    elif not (extent := pack(columns, unit_us, offset_us, out)).fits(*size):
        raise InputError(_fault(columns, size, unit_us is not None))
    return Block(out, extent)


def _numbers(column: Column, name: str) -> Column:
    """A column as `pack` takes it. It is read-only, so that `pack` is compiled once for each type."""
    kind = column.dtype.kind
    if kind not in "biuf" or column.ndim != 1:
        raise InputError(f"{name} holds {column.dtype}; it must hold one number for each event")
    if not column.dtype.isnative or column.dtype.char in "eg":
        column = column.astype(np.float64 if kind == "f" else column.dtype.newbyteorder("="))
    column = column.view(np.uint8) if kind == "b" else column.view()
    column.flags.writeable = False
    return column


def _fault(columns: Sequence[Column], size: Size, times_are_rounded: bool) -> str:
    """Why these columns did not pack."""
    t, x, y, p = columns
    for name, column in zip("txyp", columns, strict=True):
        if column.dtype.kind == "f" and not (name == "t" and times_are_rounded):
            whole = np.isfinite(column) & (column == np.rint(column))
            if not whole.all():
                remedy = "give whole microseconds" if name == "t" else "round it or remove the event"
                return f"{name} = {column[whole.argmin()]} is not a whole number; {remedy}"
    for name, column, side in zip("xy", (x, y), size, strict=True):
        low, high = int(column.min()), int(column.max())
        if low < 0 or high >= MAX_SIDE:
            return f"{name} = {low if low < 0 else high} lies outside any sensor; correct or remove the event"
        if high >= side:
            return f"{name} = {high} lies outside the {size[0]}x{size[1]} sensor; check the size"
    low, high = int(p.min()), int(p.max())
    if low < -1 or high > 1 or (low == -1 and not p.all()):
        return f"polarity runs from {low} to {high}; it must be 0 and 1, -1 and 1, or boolean"
    farthest = max(float(t.min()), float(t.max()), key=abs)
    return (
        f"t = {farthest:g} is no time within {MAX_TIME_US:.0e} µs; remove the event, or check the unit of t"
    )


def _from_zero(events: Events, ascending: bool) -> bool:
    return len(events) == 0 or bool((events["t"][0] if ascending else events["t"].min()) >= 0)


def _has_our_layout(dtype: np.dtype[Any], polarity: str) -> bool:
    """Whether the bytes can be read as `EVENT_DTYPE`, as those of faery and of camera drivers can."""
    return dtype.itemsize == EVENT_DTYPE.itemsize and all(
        dtype[name].str[1:] in kinds
        and dtype[name].isnative
        and dtype.fields is not None
        and dtype.fields[name][1] == offset
        for name, kinds, offset in (
            ("t", "i8u8", 0),
            ("x", "i2u2", 8),
            ("y", "i2u2", 10),
            (polarity, "i1u1b1", 12),
        )
    )


@dataclass(frozen=True, eq=False)
class Recording:
    """Events in time order, held in memory. `recording["t"]` is short for `recording.events["t"]`."""

    events: Events
    size: Size

    @property
    def width(self) -> int:
        return self.size[0]

    @property
    def height(self) -> int:
        return self.size[1]

    @property
    def duration_us(self) -> int:
        return int(self.events["t"][-1] - self.events["t"][0]) if len(self) else 0

    def __len__(self) -> int:
        return len(self.events)

    def __getitem__(self, field: str) -> NDArray[Any]:
        return self.events[field]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Events:
        return self.events.copy() if copy else self.events
