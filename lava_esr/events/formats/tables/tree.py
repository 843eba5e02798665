"""Finding the event table among a file's named arrays. NumPy, HDF5 and MATLAB files share the layouts.

A table is a group of four vectors named for t, x, y and p, a structured array, or a matrix of four columns.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import EVENT_DTYPE, MAX_TIME_US, Block, Column, Events, Size, check_size
from lava_esr.events.blocks import BLOCK_EVENTS, Fill, Rows, map_on_cores, surveyed
from lava_esr.events.formats.source import Hints, OpenedFile, choose_stream
from lava_esr.events.formats.tables.columns import role_of, roles_by_name, unit_of
from lava_esr.events.formats.tables.stored import StoredArray
from lava_esr.events.formats.tables.table import Reading, Table, settle_reading

FORMAT_VERSION = 1
VERSION_KEY = "lava_esr_version"
MAX_COLUMNS = 16


class Array(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, key: Any, /) -> Any: ...


Tree = Mapping[str, Array]  # by path, such as "davis/left/events"


def stated(size: Size) -> dict[str, int]:
    """The scalars that our writers store beside the columns."""
    return {"width": size[0], "height": size[1], VERSION_KEY: FORMAT_VERSION}


def tree_source(open_tree: Callable[[], AbstractContextManager[Tree]], hints: Hints) -> OpenedFile:
    with ExitStack() as stack:
        tree = stack.enter_context(open_tree())
        tables = _find_tables(tree)
        if not tables:
            raise InputError(
                f"it holds no event table, only {', '.join(list(tree)[:8]) or 'nothing'}; "
                "save arrays named t, x, y and p, or one matrix of four columns"
            )
        name = choose_stream(list(tables), hints.stream)
        paths = tables[name]
        table, arrays = _facts(tree, name, paths), [tree[path] for path in paths]
        count = _row_count(arrays)
        if count == 0:
            return table.source()
        first = _columns(arrays, 0, BLOCK_EVENTS)
        reading = settle_reading(table, first, hints)
        started = [(stack.pop_all(), arrays, first)]  # the first pass goes on from the rows already read

    @contextmanager
    def open_rows() -> Iterator[Fill]:
        if started:
            opened, arrays, first = started.pop()
            with opened:
                yield _filler(arrays, reading, first)
        else:
            with open_tree() as tree:
                yield _filler([tree[path] for path in paths], reading, None)

    return table.source(Rows(count, open_rows, _sequential(arrays)), reading)


def _find_tables(tree: Tree) -> dict[str, list[str]]:
    """The arrays of each table, by the table's name. Named columns outrank a mere matrix."""
    groups = defaultdict(list)
    named, matrices = {}, {}
    for path, array in tree.items():
        sides = [side for side in array.shape if side != 1]
        if array.dtype.names and sum(role_of(field) is not None for field in array.dtype.names) >= 3:
            named[path] = [path]
        elif len(array.shape) == 2 and (4 in array.shape or 4 < min(array.shape) <= MAX_COLUMNS):
            matrices[path] = [path]
        if len(sides) <= 1 and array.shape and not array.dtype.names:
            groups[path.rpartition("/")[0]].append(path)
    for group, paths in groups.items():
        if roles := roles_by_name([path.rpartition("/")[2] for path in paths]):
            named[group] = [paths[place] for place in roles]
    return named or {path: [path] for path in matrices if "event" in path.lower()} or matrices


def _facts(tree: Tree, name: str, paths: list[str]) -> Table:
    """What the arrays around a table state about it."""

    def near(*keys: str, start: str = name) -> Any:
        """The nearest small value under one of these names, in the table's group or one above."""
        parts = start.split("/")
        for depth in range(len(parts), -1, -1):
            for key in keys:
                array = tree.get("/".join([*parts[:depth], key]).strip("/"))
                if array is not None and math.prod(array.shape) == 1:
                    return np.asarray(array[()]).item()
        return None

    if (near(VERSION_KEY) or 0) > FORMAT_VERSION:
        raise InputError("a newer lava-esr wrote it; upgrade to read it")
    vectors = len(paths) == 4
    if len({math.prod(tree[path].shape) for path in paths}) > 1:
        raise InputError("its t, x, y and p differ in length; save one value of each for every event")
    sides, offset_us = (near("width", "Width"), near("height", "Height")), near("t_offset")
    if (
        not all(isinstance(value, int | float | None) for value in (*sides, offset_us))
        or not abs(offset_us or 0) <= MAX_TIME_US
    ):
        raise InputError("its width, height or t_offset is not a usable number; correct or remove it")
    table = Table(
        [path.rpartition("/")[2] for path in paths] if vectors else tree[name].dtype.names or (),
        None if None in sides else check_size(sides),
        unit=unit_of(str(near("unit", "units", "time_unit", start=paths[0]) or "").removeprefix("b'")),
        whole_is_us=(vectors and None not in sides) or tree[paths[0]].dtype == EVENT_DTYPE,  # our layouts
        offset_us=int(offset_us or 0),
    )
    if name in ("davis/left/events", "davis/right/events"):  # MVSEC
        return replace(table, names="xytp", unit="s", usual_sizes=((346, 260),))
    if offset_us is not None and "ms_to_idx" in tree:  # DSEC
        return replace(table, unit="us", usual_sizes=((640, 480),))
    return table


def _filler(arrays: list[Array], reading: Reading, first: list[Column] | None) -> Fill:
    """`first` are the columns of the first block, if they have been read."""
    array, plain = arrays[0], (reading.roles, reading.unit, reading.offset_us) == ((0, 1, 2, 3), "us", 0)
    as_stored = (
        array.read_into if isinstance(array, StoredArray) and array.dtype == EVENT_DTYPE and plain else None
    )
    # HDF5 serves one thread at a time. Given a whole block in one turn, a thread packs while the next reads.
    turn = nullcontext() if isinstance(array, StoredArray) else threading.Lock()

    def fill(start: int, out: Events) -> Block:
        if start == 0 and first is not None:
            return reading.block(first, out)
        if as_stored:
            return surveyed(as_stored(out, start))
        with turn:
            columns = _columns(arrays, start, start + len(out))
        return reading.block(columns, out)

    return fill


def _sequential(arrays: list[Array]) -> bool:
    return any(isinstance(array, StoredArray) and array.sequential for array in arrays)


def _is_matrix(arrays: list[Array]) -> bool:
    return len(arrays) == 1 and not arrays[0].dtype.names


def _row_count(arrays: list[Array]) -> int:
    shape = arrays[0].shape
    return shape[_long_axis(shape)] if _is_matrix(arrays) else math.prod(shape)


def _columns(arrays: list[Array], start: int, stop: int) -> list[Column]:
    rows = slice(start, stop)
    if _is_matrix(arrays):
        return list(arrays[0][:, rows] if _long_axis(arrays[0].shape) else arrays[0][rows].T)

    def vector(array: Array) -> Any:
        return (array[:, rows] if array.shape[0] == 1 < len(array.shape) else array[rows]).reshape(-1)

    # Where blocks cannot be shared among the cores, their columns are.
    vectors = map_on_cores(vector, arrays, _sequential(arrays) and _row_count(arrays) > BLOCK_EVENTS // 4)
    return vectors if len(vectors) > 1 else [vectors[0][name] for name in vectors[0].dtype.names]


def _long_axis(shape: tuple[int, ...]) -> int:
    """The axis along which a matrix lists its events."""
    return int(shape[1] != 4 and (shape[0] == 4 or shape[0] < shape[1]))
