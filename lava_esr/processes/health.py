"""What each process of a graph is doing, in memory that all of them share, and what that says of a fault."""

import logging
import math
import mmap
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import format_exception
from typing import Any

import numpy as np
from numba.core import event
from numpy.typing import NDArray

from lava_esr import errors
from lava_esr.errors import BackendError, LavaEsrError, needs_extra

with needs_extra("lava"):
    import psutil

MAX_PROCESSES = 1024
HOST_NAME = "The process that builds the graph"
HOST = 0  # the row of the process that builds the graph and forks the workers
WORKING, AT_PORT, OUTSIDE, FINISHED = range(4)
NOTICE_S = 4.0  # of computing without a port

log = logging.getLogger(__name__)

_ROW = np.dtype(
    [
        ("pid", np.int64),
        ("state", np.int64),
        ("moves", np.int64),  # uses of a port
        ("compiles", np.int64),  # numba's, in progress
        ("failed_at", np.float64),
        ("name", "S80"),
        ("kind", "S40"),
        ("message", "S1000"),
        ("trace", "S7000"),
    ]
)


def _text(value: bytes) -> str:
    return value.decode(errors="replace")


class WorkerTraceback(Exception):
    """The `__cause__` of an error from another process: its traceback there."""


class StatusTable:
    """A row for each process. The memory has no name, so it ends with the last process that maps it."""

    own: "tuple[StatusTable, int] | None" = None  # in a supervised process, its table and row

    def __init__(self) -> None:
        memory = mmap.mmap(-1, 16 + MAX_PROCESSES * _ROW.itemsize)
        self._header: NDArray[Any] = np.ndarray(2, np.int64, memory)  # rows in use, and 1 once dismissed
        self._rows: NDArray[Any] = np.ndarray(MAX_PROCESSES, _ROW, memory, 16)
        self.pid, self.state, self.moves, self.compiles = (
            self._rows[field] for field in ("pid", "state", "moves", "compiles")
        )

    def release(self) -> None:
        """Unmap the memory now: the traceback of an error may keep this object for long."""
        del self._header, self._rows, self.pid, self.state, self.moves, self.compiles

    def __len__(self) -> int:
        return int(self._header[0])

    def add(self, name: str) -> int:
        if (row := len(self)) == MAX_PROCESSES:
            raise BackendError(f"the graph has over {MAX_PROCESSES} processes; fuse some of them")
        self._rows["name"][row] = name.encode()
        self._header[0] += 1
        return row

    def name(self, row: int) -> str:
        return _text(self._rows["name"][row])

    def dismiss(self) -> None:
        self._header[1] = 1

    @property
    def over(self) -> bool:
        return bool(self._header[1] or self._rows["failed_at"][: len(self)].any())

    def fail(self, row: int, error: BaseException) -> None:
        """Record a process's first error. One of this package's own keeps its type and words."""
        entry, kind = self._rows[row], type(error)
        if entry["failed_at"]:
            return
        ours = kind.__module__ == errors.__name__
        entry["kind"] = (kind if ours else BackendError).__name__.encode()
        entry["message"] = (
            str(error) if ours else f"{self.name(row)} raised {kind.__name__}: {error}"
        ).encode()
        if error.__traceback__:
            entry["trace"] = "".join(["\n", *format_exception(error)]).encode()[-_ROW["trace"].itemsize :]
        entry["failed_at"] = time.monotonic()

    def first_error(self) -> LavaEsrError | None:
        times = self._rows["failed_at"][: len(self)].copy()
        if not times.any():
            return None
        entry = self._rows[np.where(times > 0, times, np.inf).argmin()]
        error: LavaEsrError = getattr(errors, _text(entry["kind"]))(_text(entry["message"]))
        error.__cause__ = WorkerTraceback(_text(entry["trace"])) if entry["trace"] else None
        return error


@contextmanager
def waiting(state: int = OUTSIDE) -> Iterator[None]:
    """Wrap a wait for the outside world, such as a camera, so that the supervisor takes it for no fault."""
    if StatusTable.own is None:
        yield
        return
    table, row = StatusTable.own
    before, table.state[row] = table.state[row], state
    try:
        yield
    finally:
        table.state[row] = before
        table.moves[row] += 1


def note_polling() -> None:
    """A Process that polls its ports is alive, though it never waits on one."""
    if StatusTable.own is not None:
        table, row = StatusTable.own
        if table.state[row] == WORKING:
            table.moves[row] += 1


class CompileListener(event.Listener):
    """Puts numba's compiles in the table. They take many seconds, but they end."""

    def on_start(self, _: event.Event) -> None:
        self._count(1)

    def on_end(self, _: event.Event) -> None:
        self._count(-1)

    @staticmethod
    def _count(change: int) -> None:
        if StatusTable.own is not None:
            table, row = StatusTable.own
            table.compiles[row] += change


def death(name: str, status: int) -> BackendError:
    """The error for a process that ended unasked, from its wait status."""
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return BackendError(f"{name} exited with status {code} before its work was done")
    hint = "; the system may be out of memory" if code == -signal.SIGKILL else ""
    return BackendError(f"{name} was killed by {signal.Signals(-code).name}{hint}")


@dataclass
class _Pulse:
    moves: int = -1
    cpu_s: float = 0.0
    stopped: bool = False
    still_s: float = 0.0  # since it last used a port
    busy_s: float = 0.0  # the part of that in which it computed, compiling aside
    idle_s: float = 0.0  # since it last used a port or the processor


class StallWatch:
    """Finds a stuck graph by its use of ports and of the processor, so a slow machine is no fault."""

    def __init__(self, table: StatusTable, stall_s: float, busy_s: float) -> None:
        self._table, self._stall_s, self._busy_s = table, stall_s, busy_s
        self._pulses: dict[int, _Pulse] = {}
        self._noticed: set[int] = set()

    def _take_pulse(self, row: int, elapsed_s: float) -> _Pulse:
        try:
            process = psutil.Process(int(self._table.pid[row]))
            with process.oneshot():
                status, cpu_s = process.status(), sum(process.cpu_times()[:2])
        except psutil.NoSuchProcess:  # its parent reports how it ended
            return _Pulse()
        last = self._pulses.get(row, _Pulse())
        pulse = _Pulse(int(self._table.moves[row]), cpu_s, status == psutil.STATUS_STOPPED)
        if pulse.moves == last.moves:
            # Many threads use more processor time than passes, which makes a step no more suspect.
            busy_s = 0 if self._table.compiles[row] else min(cpu_s - last.cpu_s, elapsed_s)
            pulse.still_s, pulse.busy_s = last.still_s + elapsed_s, last.busy_s + busy_s
            if cpu_s == last.cpu_s and status not in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
                pulse.idle_s = last.idle_s + elapsed_s
        return pulse

    def _is_working(self, row: int) -> bool:
        """The host is never held to a limit: it runs Lava's compiler, and whatever else its caller likes."""
        return bool(row != HOST and self._table.state[row] == WORKING)

    def _fault(self, row: int, pulse: _Pulse) -> str | None:
        working, idle = self._is_working(row), pulse.idle_s >= self._stall_s
        if idle and pulse.stopped:
            return f"a signal stopped it {self._stall_s:g} s ago"
        if idle and working:
            return (
                f"it has neither computed nor used a port for {self._stall_s:g} s; "
                "if it waits for a device, wrap that in `with waiting():`"
            )
        if working and pulse.busy_s >= self._busy_s:
            return f"it has computed for {self._busy_s:g} s without using a port; if it must, raise busy_s"
        return None

    def _notice_if_busy(self, row: int, pulse: _Pulse) -> None:
        """Only its author can tell an endless loop from a long step, so say early where the graph stands."""
        will_be_ended = self._is_working(row) and self._busy_s < math.inf
        if will_be_ended and pulse.busy_s >= NOTICE_S and row not in self._noticed:
            self._noticed.add(row)
            log.warning(
                "%s has computed for %g s without using a port; if it goes on, it is ended at %g s",
                self._table.name(row),
                NOTICE_S,
                self._busy_s,
            )

    def diagnose(self, elapsed_s: float, waited_s: float) -> BackendError | None:
        """Look at every process, `elapsed_s` after the last look. The caller has waited for `waited_s`."""
        table = self._table
        rows = [row for row in range(len(table)) if table.pid[row] and table.state[row] != FINISHED]
        self._pulses = {row: self._take_pulse(row, elapsed_s) for row in rows}
        for row, pulse in self._pulses.items():
            if fault := self._fault(row, pulse):
                return BackendError(f"{table.name(row)} is stuck: {fault}")
            self._notice_if_busy(row, pulse)
        blocked = (table.state[row] == AT_PORT and self._pulses[row].still_s >= self._stall_s for row in rows)
        if waited_s >= self._stall_s and all(blocked):
            return BackendError(
                f"the graph is deadlocked: every Process has waited on a port for {self._stall_s:g} s; "
                "check that each message sent is received, and each one awaited is sent"
            )
        return None
