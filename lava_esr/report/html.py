"""A comparison as one HTML page, with no script and nothing to fetch."""

import math
from dataclasses import dataclass
from pathlib import Path

import jinja2

from lava_esr.files import PathLike, atomic_output
from lava_esr.hardware.comparison import Comparison
from lava_esr.hardware.rows import FIGURES, Range, Row, cell, quantity, table

PLOTTED = ("real_time", "latency_p50_s", "latency_p99_s", "power_w", "energy_per_event_j", "memory_bytes")
MAX_TICKS = 5


@dataclass(frozen=True)
class Mark:
    """A row's figure. `span` is its two ends in percent of the axis; None draws only the text."""

    row: Row
    text: str
    span: tuple[float, float] | None


@dataclass(frozen=True)
class Plot:
    title: str
    ticks: list[tuple[float, str]]
    marks: list[Mark]


def _exponents(row: Row, name: str) -> list[float]:
    value = getattr(row, name)
    ends = value if isinstance(value, Range) else [value]
    return [math.log10(end) for end in ends] if all(ends) else []


def log_plot(rows: list[Row], name: str) -> Plot | None:
    """One figure of every row, on an axis of whole decades. None if no row has it."""
    exponents = [_exponents(row, name) for row in rows]
    if not (known := [exponent for ends in exponents for exponent in ends]):
        return None
    (title, unit), first = FIGURES[name], math.floor(min(known))
    needed = math.floor(max(known)) + 1 - first
    stride = math.ceil(needed / (MAX_TICKS - 1))
    decades = math.ceil(needed / stride) * stride

    def percent(exponent: float) -> float:
        return round(100 * (exponent - first) / decades, 2)

    ticks = [
        (percent(power), quantity(10.0**power, unit)) for power in range(first, first + decades + 1, stride)
    ]
    marks = [
        Mark(row, cell(row, name), (percent(ends[0]), percent(ends[-1])) if ends else None)
        for row, ends in zip(rows, exponents, strict=True)
    ]
    return Plot(title, ticks, marks)


def comparison_html(comparison: Comparison) -> str:
    source = Path(__file__).with_name("html_comparison.jinja").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    plots = [plot for name in PLOTTED if (plot := log_plot(comparison.rows, name))]
    return str(template.render(comparison=comparison, table=table(comparison.rows), plots=plots))


def write_html(path: PathLike, comparison: Comparison, force: bool = False) -> None:
    with atomic_output(path, force=force) as temporary:
        temporary.write_text(comparison_html(comparison), "utf-8", "backslashreplace")
