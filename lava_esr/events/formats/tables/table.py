"""Events from a table of numbers, whichever kind of file holds it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lava_esr.errors import InputError, option
from lava_esr.events.array import ANY_SENSOR, Column, Events, Size, from_columns
from lava_esr.events.formats.source import Hints, OpenedFile, TimeUnit
from lava_esr.events.formats.tables.columns import roles_by_value, stated_roles, unit_by_value, unit_of

MICROSECONDS = {"s": 10**6, "ms": 1000, "us": 1, "ns": 1e-3}
SAMPLE_ROWS = 1 << 14


@dataclass(frozen=True)
class TableFacts:
    """What a file states about its table. `whole_is_us` if whole-numbered times are microseconds there."""

    names: Sequence[str] = ()
    size: Size | None = None
    usual_sizes: tuple[Size, ...] = ()
    unit: TimeUnit | None = None
    whole_is_us: bool = False
    offset_us: int = 0


def open_rows(
    facts: TableFacts, first: Sequence[Column], blocks: Callable[[], Iterable[Sequence[Column]]], hints: Hints
) -> OpenedFile:
    """Turn a table's `blocks` of columns into events. The `first` is empty if the table has no rows.

    The columns' roles and the time's unit come from the user, else from the file, else from the first block.
    """
    if not first:
        return OpenedFile(tuple, facts.size, facts.usual_sizes, table=True)
    stated = stated_roles(facts.names, len(first), hints.columns)
    roles = stated or roles_by_value(_sample(first))
    t, x, y, _ = (first[place] for place in roles)
    if any(column.dtype.kind not in "biuf" for column in (t, x, y)):
        raise InputError("its t, x or y is not numbers; save them as integers")
    unit = hints.time_unit or _stated_unit(facts, roles[0], t)
    order = ",".join("txyp"[roles.index(place)] for place in sorted(roles))
    notes = [] if stated else [f"it names no columns; read as {order}, which {option('columns')} overrides"]
    if unit is None:
        t, x, y = (column[:SAMPLE_ROWS] if facts.whole_is_us else column for column in (t, x, y))
        unit = unit_by_value(t, x, y, facts.whole_is_us)
        if not (facts.whole_is_us and unit == "us"):
            notes.append(f"it states no time unit; read as {unit}, which {option('time_unit')} overrides")

    def chunks() -> Iterable[Events]:
        for columns in blocks():
            ordered = [columns[place] for place in roles]
            yield from_columns(ordered, ANY_SENSOR, MICROSECONDS[unit], facts.offset_us)

    return OpenedFile(chunks, facts.size, facts.usual_sizes, table=True, axes_assumed=not stated, notes=notes)


def _sample(block: Sequence[Column]) -> list[Column]:
    """A few thousand rows from all over a block."""
    return [column[:: -(-len(column) // 4096)].astype(np.float64) for column in block]


def _stated_unit(facts: TableFacts, place: int, t: Column) -> TimeUnit | None:
    unit = facts.unit or (unit_of(facts.names[place]) if facts.names else None)
    if unit in ("us", "ns") and t.dtype.kind == "f" and t.max() < 1000 and (t != np.rint(t)).any():
        raise InputError(
            f"times such as {t[-1]:g} {unit} may have a thousands separator; "
            f"remove it, or give {option('time_unit')}"
        )
    return unit
