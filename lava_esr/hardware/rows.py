"""One line of a comparison, and how its figures are written."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

REFERENCE = "cpu"


class Range(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Range":
        ordered = sorted(map(float, values))
        return cls(ordered[0], ordered[-1])


Figure = float | Range | None


@dataclass(frozen=True)
class Row:
    """Every figure has the row's `basis`. A modelled one is a range, and one that is not known is None.

    `part_us` and `events` are the start of the recording that the throughput was taken on. `agreement` is the
    share of the `compared_spikes`, those that this back end or the reference sent, that both sent.
    """

    backend: str
    basis: Literal["measured", "modelled"]
    part_us: int
    events: int
    agreement: float | None = None
    compared_spikes: int | None = None
    startup_s: float | None = None
    events_per_s: Figure = None
    real_time: Figure = None
    latency_p50_s: Figure = None
    latency_p99_s: Figure = None
    memory_bytes: int | None = None
    power_w: Figure = None
    energy_per_event_j: Figure = None
    cores: int | None = None
    chips: int | None = None
    chip_step_s: Figure = None
    static_w: Figure = None
    synaptic_operations_per_step: float | None = None
    host_spikes_per_step: float | None = None
    notes: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()


# The label and the unit of each figure.
FIGURES = {
    "part_us": ("Part of the recording", "s"),
    "agreement": ("Agreement with cpu", "%"),
    "startup_s": ("Start-up", "s"),
    "events_per_s": ("Events a second", ""),
    "real_time": ("Speed over real time", "×"),
    "latency_p50_s": ("Latency, p50", "s"),
    "latency_p99_s": ("Latency, p99", "s"),
    "memory_bytes": ("Memory", "B"),
    "power_w": ("Power", "W"),
    "energy_per_event_j": ("Energy an event", "J"),
    "cores": ("Cores", "count"),
    "chips": ("Chips", "count"),
    "chip_step_s": ("Step without the host", "s"),
    "static_w": ("Static power", "W"),
    "synaptic_operations_per_step": ("Synaptic operations a step", ""),
    "host_spikes_per_step": ("Host spikes a step", ""),
}
_PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T"}


def quantity(value: float, unit: str) -> str:
    """Three digits, with an SI prefix where that reads better."""
    if unit == "count":
        return f"{value:,}"
    value = float(f"{value:.3g}")
    if unit == "×":
        return f"{value:,g}×"
    if unit == "s" and value >= 1:
        return f"{value:,g} s"
    least = min(_PREFIXES) if unit else 0  # 0.5 spikes are not 500 m
    power = min(max(math.floor(math.log10(value) / 3), least), max(_PREFIXES)) if value > 0 else 0
    return f"{value / 1000**power:.3g} {_PREFIXES[power]}{unit}".strip()


def cell(row: Row, name: str) -> str:
    value, unit = getattr(row, name), FIGURES[name][1]
    if value is None:
        if name == "agreement" and row.basis == "measured":
            return "reference" if row.backend == REFERENCE else "no spikes"
        return "unavailable" if name in ("power_w", "energy_per_event_j") else "–"
    if name == "agreement":  # rounded down, so that only equal spikes show as 100%
        return f"{math.floor(value * 10_000) / 100:g}% of {row.compared_spikes:,} spikes"
    ends = value if isinstance(value, Range) else [value / 1e6 if name == "part_us" else value]
    return " to ".join(dict.fromkeys(quantity(end, unit) for end in ends))


def table(rows: list[Row]) -> dict[str, list[str]]:
    """Each label with one cell for each row. Figures that no row could have are left out."""
    cells = {label: [cell(row, name) for row in rows] for name, (label, _) in FIGURES.items()}
    known = {label: texts for label, texts in cells.items() if set(texts) != {"–"}}
    return {"Basis": [row.basis for row in rows], **known}
