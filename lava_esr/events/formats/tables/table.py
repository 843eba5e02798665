"""Events from a table of numbers, whichever kind of file holds it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import ANY_SENSOR, Block, Column, Events, Size, from_columns
from lava_esr.events.formats.source import Chunks, Hints, OpenedFile, TimeUnit
from lava_esr.events.formats.tables.columns import Roles, roles_by_value, stated_roles, unit_by_value, unit_of

MICROSECONDS = {"s": 10**6, "ms": 1000, "us": 1, "ns": 1e-3}
SAMPLE_ROWS = 1 << 14


@dataclass(frozen=True)
class Table:
    """What a file states about its table. `whole_is_us` if whole-numbered times are microseconds there."""

    names: Sequence[str] = ()
    size: Size | None = None
    usual_sizes: tuple[Size, ...] = ()
    unit: TimeUnit | None = None
    whole_is_us: bool = False
    offset_us: int = 0

    def source(self, chunks: Chunks = tuple, reading: "Reading | None" = None) -> OpenedFile:
        """With no arguments, the source of a table that has no rows."""
        assumed, notes = (reading.axes_assumed, reading.notes) if reading else (False, ())
        return OpenedFile(chunks, self.size, self.usual_sizes, table=True, axes_assumed=assumed, notes=notes)


@dataclass(frozen=True)
class Reading:
    """How a table's rows become events, and what had to be inferred for that."""

    roles: Roles
    unit: TimeUnit
    offset_us: int
    axes_assumed: bool
    notes: tuple[str, ...]

    def block(self, columns: Sequence[Column], out: Events | None = None) -> Block:
        ordered = [columns[place] for place in self.roles]
        return from_columns(ordered, ANY_SENSOR, MICROSECONDS[self.unit], self.offset_us, out)


def settle_reading(table: Table, first: Sequence[Column], hints: Hints) -> Reading:
    """Take the roles and the unit from the user, else from the file, else from the first rows' values."""
    stated = stated_roles(table.names, len(first), hints.columns)
    roles = stated or roles_by_value(_sample(first))
    t, x, y, _ = (first[place] for place in roles)
    if any(column.dtype.kind not in "biuf" for column in (t, x, y)):
        raise InputError("its t, x or y is not numbers; save them as integers")
    unit = hints.time_unit or _stated_unit(table, roles[0], t)
    order = ",".join("txyp"[roles.index(place)] for place in sorted(roles))
    notes = [] if stated else [f"it names no columns; read as {order}, which --columns overrides"]
    if unit is None:
        t, x, y = (column[:SAMPLE_ROWS] if table.whole_is_us else column for column in (t, x, y))
        unit = unit_by_value(t, x, y, table.whole_is_us)
        if not (table.whole_is_us and unit == "us"):
            notes.append(f"it states no time unit; read as {unit}, which --time-unit overrides")
    return Reading(roles, unit, table.offset_us, stated is None, tuple(notes))


def _sample(block: Sequence[Column]) -> list[Column]:
    """A few thousand rows from all over a block."""
    return [column[:: -(-len(column) // 4096)].astype(np.float64) for column in block]


def _stated_unit(table: Table, place: int, t: Column) -> TimeUnit | None:
    unit = table.unit or (unit_of(table.names[place]) if table.names else None)
    if unit in ("us", "ns") and t.dtype.kind == "f" and t.max() < 1000 and (t != np.rint(t)).any():
        raise InputError(
            f"times such as {t[-1]:g} {unit} may have a thousands separator; remove it, or give --time-unit"
        )
    return unit
