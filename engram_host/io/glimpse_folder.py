"""A folder of close-ups, listed in `glimpses.csv` with the columns frame, x, y and file."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from engram_host.io.media import read_image, write_image
from engram_host.observations import Glimpse
from lava_esr.errors import InputError

INDEX = "glimpses.csv"
COLUMNS = ("frame", "x", "y", "file")
SEPARATORS = ",;\t| "
MAX_INDEX_BYTES = 1 << 28
COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")  # but not a spreadsheet's #REF! or #N/A
BLANKS = ("", "na", "n/a", "nan", "null", "none")


class GlimpseFolder:
    """The list is checked at once; the images are read when their frame comes."""

    def __init__(self, folder: Path) -> None:
        index = folder if folder.is_file() else folder / INDEX
        if not index.is_file():
            raise InputError(
                f"{index} does not exist; give a folder with images and a {INDEX} that lists them"
            )
        self._rows: dict[int, list[tuple[Path, int | None, int | None]]] = defaultdict(list)
        for where, row in _rows(index):
            frame, x, y = (_whole_number(row[name], name, where) for name in COLUMNS[:3])
            if frame is None or frame < 0:
                raise InputError(f"{where} needs a frame: the wide frame's index, from 0")
            if (x is None) != (y is None):
                raise InputError(
                    f"{where} has only one of x and y; give both, or neither to have it registered"
                )
            self._rows[frame].append((_find(index.parent, row["file"], where), x, y))
        self.files = {index, *(file for rows in self._rows.values() for file, _, _ in rows)}

    def at(self, frame: int) -> list[Glimpse]:
        return [Glimpse(read_image(file), x, y, file.name) for file, x, y in self._rows.get(frame, ())]

    def count_from(self, frame: int) -> int:
        return sum(len(rows) for number, rows in self._rows.items() if number >= frame)


def _find(folder: Path, name: str, where: str) -> Path:
    if not name:
        raise InputError(f"{where} has an empty file column; give the image's path from {folder}")
    name = PureWindowsPath(name).as_posix()
    # macOS stores é as two characters, and other systems as one.
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        if (folder / spelling).is_file():
            return folder / spelling
    remedy = "save the list as UTF-8" if "\ufffd" in name else f"give a path from {folder}"
    raise InputError(f"{where} names {name!r}, which is no file; {remedy}")


def _rows(index: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row below the header, with words that say where it is."""
    if index.stat().st_size > MAX_INDEX_BYTES:
        raise InputError(f"{index} is over 256 MB; split the video into parts")
    lines = index.read_text("utf-8-sig", errors="replace").splitlines(keepends=True)
    try:
        number, separator, names = _header(lines, index)
        body = ["" if COMMENT.match(line) else line for line in lines[number:]]
        reader = csv.reader([*body, "\n"], delimiter=separator, skipinitialspace=True)
        start = number + 1
        for record in reader:
            where, fields = f"line {start} of {index}", [field.strip() for field in record]
            if record and reader.line_num > len(body):  # it took in the empty line that we added
                raise InputError(f'{where} opens a " that is never closed; close or remove it')
            if any(fields) and [field.lower() for field in fields] != names:
                yield where, defaultdict(str, zip(names, fields, strict=False))
            start = number + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{index} is not a table ({error}); save it as UTF-8 CSV") from error


def _header(lines: list[str], index: Path) -> tuple[int, str, list[str]]:
    """The header's line number, its separator and its names. Titles may come before it."""
    candidates = ((number, line) for number, line in enumerate(lines, 1) if "file" in line.lower())
    for number, line in candidates:
        for separator in SEPARATORS:
            (fields,) = csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True)
            names = [field.strip().lower() for field in fields]
            if not set(COLUMNS) <= set(names):
                continue
            if any(names.count(name) > 1 for name in COLUMNS):
                raise InputError(
                    f"{index} has two columns of one name; keep one each of {', '.join(COLUMNS)}"
                )
            return number, separator, names
    raise InputError(f"{index} has no header with frame, x, y and file; add one, and save it as UTF-8")


def _whole_number(text: str, column: str, where: str) -> int | None:
    text = text.replace("−", "-")  # some spreadsheets save a typographic minus
    if text.lower() in BLANKS:
        return None
    if re.fullmatch(r"[+-]?\d(\.\d+)?[eE]\+?0?\d", text) and float(text).is_integer():  # from np.savetxt
        return int(float(text))
    number = re.fullmatch(r"([+-]?\d{1,12})([.,](0{1,2}|0{4,}))?", text)  # 1.000 may mean a thousand
    if not number:
        raise InputError(f"{where} has {text!r} for {column}; give a whole number in plain digits")
    return int(number[1])


class GlimpseWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir()
        (folder / INDEX).write_text(",".join(COLUMNS) + "\n")

    def write(self, frame: int, glimpses: list[Glimpse]) -> None:
        with (self._folder / INDEX).open("a") as index:
            for number, glimpse in enumerate(glimpses):
                name = f"{frame:06d}-{number}.png"
                write_image(self._folder / name, glimpse.image)
                index.write(f"{frame},{glimpse.x},{glimpse.y},{name}\n")
