"""Text and CSV: an event a line, after any titles, comments and header."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import Column, Events, Size, check_size
from lava_esr.events.blocks import BLOCK_EVENTS
from lava_esr.events.formats.source import DamagedFileError, Hints, OpenedFile
from lava_esr.events.formats.tables.columns import NAME_THEM, role_of, roles_by_name, stated_roles, unit_of
from lava_esr.events.formats.tables.digits import MAX_ROW_BYTES, format_rows, parse_rows
from lava_esr.events.formats.tables.table import Table, settle_reading
from lava_esr.events.stream import EventStream

SEPARATORS = ";\t|, "
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?|true|false|on|off", re.IGNORECASE)
COMMENT = re.compile(r"\s*(%|#(?![A-Z][A-Z/]))")
BLOCK_BYTES = 1 << 20
MAX_COLUMNS = 64
MAX_LINE_BYTES = 1 << 14


@dataclass(frozen=True)
class _Layout:
    preamble: list[str]  # the lines above the first row
    first_row: list[str]
    separator: str
    start: int


def open_file(path: Path, hints: Hints) -> OpenedFile:
    layout = _find_rows(path)
    names = _headings(layout, hints)
    table = Table(names, _stated_size(layout.preamble))
    if not layout.first_row:
        if not names:
            raise InputError(
                "it has no line of four numbers; save t, x, y and p as UTF-8 text, an event a line"
            )
        return table.source()
    needed = np.zeros(max(len(names), len(layout.first_row)), bool)
    roles = stated_roles(names, len(needed), hints.columns)
    needed[list(roles or np.flatnonzero([bool(field) for field in layout.first_row]))] = True
    rest = (block for block in _blocks(path, layout, needed) if len(block[0]))
    first = next(rest, None)
    if first is None:
        return table.source()
    reading = settle_reading(table, first, hints)
    started = [chain([first], rest)]  # the first pass goes on from the block already read

    def chunks() -> Iterator[Events]:
        for columns in started.pop() if started else _blocks(path, layout, needed):
            yield reading.block(columns).events

    return table.source(chunks, reading)


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = re.sub(r" (?=[(\[])", "", " ".join(line.split()))  # "time (s)" is one heading
    return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _count_numbers(fields: list[str]) -> int:
    return sum(NUMBER.fullmatch(field) is not None for field in fields)


def _find_rows(path: Path) -> _Layout:
    with path.open("rb") as file:
        head = file.read(BLOCK_BYTES // 16)
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    preamble: list[str] = []
    for raw in head[start:].splitlines(keepends=True):
        line = raw.decode(errors="replace").rstrip("\r\n")
        if "\0" in line or len(raw) > MAX_LINE_BYTES:
            raise InputError("it is not UTF-8 text with an event a line; save it again as that")
        for separator in "" if COMMENT.match(line) else SEPARATORS:
            fields = _split(line, separator)
            # Three numbers make a row, so that a faulty first row is reported and not taken for a title.
            if _count_numbers(fields) >= max(3, sum(map(bool, fields)) / 2) and len(fields) <= MAX_COLUMNS:
                return _Layout(preamble, fields, separator, start)
        preamble.append(line)
        start += len(raw)
    if path.stat().st_size > len(head):
        raise InputError("its first 64 kB have no line of four numbers; check that it is the right file")
    return _Layout(preamble, [], ",", start)


def _headings(layout: _Layout, hints: Hints) -> list[str]:
    """The column headings, with the time's unit added where a row of units follows them."""
    count = len(layout.first_row)
    lines = [line.lstrip("#% ") for line in layout.preamble if line.strip(SEPARATORS + '#%"')]
    for below, line in zip(["", *reversed(lines)], reversed(lines), strict=False):
        line = re.sub(r"^\w+: ", "", line)  # as in "# Format: t x y p"
        for separator in layout.separator + SEPARATORS:
            names = _split(line, separator)
            filled = len(names) - next((i for i, name in enumerate(reversed(names)) if name), 0)
            fits = count == 0 or filled <= count <= len(names) or (separator == layout.separator != " ")
            if (roles := roles_by_name(names)) and fits and len(names) <= MAX_COLUMNS:
                units = _split(below, separator)
                if len(units) == len(names) and unit_of(units[roles[0]]):
                    names[roles[0]] += f" {units[roles[0]]}"
                return names
            if roles and hints.columns is None:
                raise InputError(f"its header has {len(names)} fields but its rows have {count}; {NAME_THEM}")
    names = _split(lines[-1], layout.separator) if lines else []
    return names if len(names) == count and any(map(role_of, names)) else []


def _stated_size(preamble: list[str]) -> Size | None:
    """From the headings x@346 and y@260, a line "346 260", or "width: 346, height: 260"."""
    patterns = (
        r"\bx@(\d+)[^\n]*\by@(\d+)",
        r"^(\d+)[ ,;\t]+(\d+)[ ,;\t]*$",
        r"width\W+(\d+)\W+height\W+(\d+)",
    )
    for pattern in patterns:
        if sides := re.search(pattern.replace(r"\d+", r"\d{1,9}"), "\n".join(preamble), re.I | re.M):
            return check_size(map(int, sides.groups()))
    return None


def _blocks(path: Path, layout: _Layout, needed: Column) -> Iterator[Sequence[Column]]:
    with path.open("rb") as file:
        place = file.seek(layout.start)
        while data := file.read(BLOCK_BYTES):
            if len(data) < BLOCK_BYTES:
                data += b"\n"
            end = max(data.rfind(b"\n"), data.rfind(b"\r", -MAX_LINE_BYTES)) + 1
            columns = np.zeros((len(needed), BLOCK_EVENTS + 8))  # the 8 keep columns off one cache set
            rows, used = parse_rows(
                np.frombuffer(data, np.uint8, end), ord(layout.separator), needed, columns
            )
            if used == 0:
                raise DamagedFileError(_describe_line(path, place, data))
            columns[~needed] = np.nan
            yield list(columns[:, :rows])
            place = file.seek(place + used)


def _describe_line(path: Path, place: int, data: bytes) -> str:
    with path.open(encoding="latin-1", newline="") as file:
        number = 1
        while place > 0 and (line := file.readline(BLOCK_BYTES)):
            place, number = place - len(line), number + 1
    shown = data[:80].splitlines()[0].decode(errors="replace")
    return f"line {number} ({shown!r}) is not an event like the rest; correct or remove it"


def write(path: Path, stream: EventStream) -> None:
    """Write .txt as the Event Camera Dataset does, in seconds, and .csv and .tsv in microseconds."""
    separator = {".csv": ",", ".tsv": "\t"}.get(path.suffix.lower(), " ")
    seconds = separator == " "
    headings = ("# t_s" if seconds else "t_us", f"x@{stream.size[0]}", f"y@{stream.size[1]}", "p\n")
    with path.open("wb") as file:
        file.write(separator.join(headings).encode())
        for events in stream:
            text = np.empty(len(events) * MAX_ROW_BYTES, np.uint8)
            file.write(text[format_rows(events, ord(separator), seconds, text) :].data)
