"""Printing results as plain tables or JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

Scores = Mapping[str, Mapping[str, float]]


def aligned(lines: Sequence[Sequence[str]]) -> list[str]:
    """Columns that are never wrapped or cut. The first is set left and the others right."""
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines]


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.{4 if abs(value) < 10 else 2}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    print(*aligned([list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]), sep="\n")


def print_scores(title: str, scores: Scores, heading: str = "method") -> None:
    print(f"{title} (measured)")
    print_table([{heading: name, **figures} for name, figures in scores.items()])
    print()


def print_json(value: Any) -> None:
    """Strict JSON on one line: a figure that is not finite becomes null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))
