"""Running a Lava graph so that any fault ends it at once, with its cause, and leaves nothing behind.

    caller ── fork ──► host: builds the graph, holds Lava's runtime ── fork ──► a worker for each Process

The caller holds none of Lava's state, which Lava never frees. It watches the others while it waits for them.
"""

import math
import os
import pickle
import signal
import socket
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from lava_esr.errors import BackendError, needs_extra
from lava_esr.processes.health import AT_PORT, HOST_NAME, OUTSIDE, StallWatch, StatusTable, death, waiting
from lava_esr.processes.host import POLL_S, be_host, flush_output

with needs_extra("lava"):
    import psutil

STALL_S = 3.0
BUSY_S = 120.0  # a large frame, or a detector on a CPU, may take a good part of this
CHECK_S = 0.2
DISMISS_S = 1.0

Result = TypeVar("Result")

_hosts: set[int] = set()


class Link:
    """One end of the line between the caller and the graph. One process at a time may use an end."""

    def __init__(self, end: socket.socket, check: Callable[[], None] | None = None) -> None:
        self._end, self._check = end, check

    def _transfer(self, move: Callable[[memoryview], int], data: bytes | bytearray) -> None:
        rest = memoryview(data)
        while rest:
            if self._check:
                self._check()
            with suppress(TimeoutError), waiting(OUTSIDE if self._check else AT_PORT):
                try:
                    moved = move(rest)
                except ConnectionError:
                    moved = 0
                if not moved:  # the other end is gone, and whoever watches it is about to say why
                    time.sleep(POLL_S)
                rest = rest[moved:]

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._transfer(self._end.send, len(data).to_bytes(8, "little"))
        self._transfer(self._end.send, data)

    def receive(self) -> Any:
        self._transfer(self._end.recv_into, size := bytearray(8))
        self._transfer(self._end.recv_into, data := bytearray(int.from_bytes(size, "little")))
        return pickle.loads(data)


def _exit_on_sigterm(number: int, frame: object) -> NoReturn:
    print("lava-esr: ended by SIGTERM", file=sys.stderr)
    raise SystemExit(128 + number)


def _swap_sigterm_handler(old: Any, new: Any) -> None:
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == old:
        signal.signal(signal.SIGTERM, new)


def _has_ended(host: int) -> bool:
    """Without reaping it, so that its number cannot pass to another process group."""
    return bool(psutil.Process(host).status() == psutil.STATUS_ZOMBIE)


def _end(caller: int, host: int, table: StatusTable, end: socket.socket) -> int | None:
    """End the host and every worker, and give the host's wait status."""
    if os.getpid() != caller:
        return None
    try:
        table.dismiss()
        deadline = time.monotonic() + DISMISS_S
        while not _has_ended(host) and time.monotonic() < deadline:
            time.sleep(0.005)
    finally:
        end.close()
        table.release()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(host, signal.SIGKILL)
        status = os.waitpid(host, 0)[1]
        _hosts.discard(host)
        if not _hosts:
            _swap_sigterm_handler(_exit_on_sigterm, signal.SIG_DFL)
    return status


class Supervisor:
    """Runs `main(link)` in a process of its own, where it builds and runs a Lava graph as usual.

    `send` and `receive` talk to the holder of `link`. If the graph has failed, or they are interrupted, they
    end it and raise the cause. A Process is stuck if it neither computes nor waits on a port for `stall_s`
    seconds, or computes for `busy_s` seconds without using a port. numba's compiling does not count.
    """

    def __init__(
        self, main: Callable[[Link], object], *, stall_s: float = STALL_S, busy_s: float = BUSY_S
    ) -> None:
        if not hasattr(os, "fork"):
            raise BackendError("a supervised Lava graph needs fork; on Windows, use WSL or the cpu back end")
        self._table, caller = StatusTable(), os.getpid()
        self._table.add(HOST_NAME)
        near, far = socket.socketpair()
        flush_output()
        self._host = os.fork()
        if self._host == 0:
            be_host(self._table, caller, lambda: main(Link(far)))
        self._finish = weakref.finalize(self, _end, caller, self._host, self._table, near)
        with suppress(ProcessLookupError, PermissionError):
            os.setpgid(self._host, self._host)  # as the host does, since either may run first
        far.close()
        near.settimeout(CHECK_S)
        _hosts.add(self._host)
        _swap_sigterm_handler(signal.SIG_DFL, _exit_on_sigterm)
        self._near, self._watch = near, StallWatch(self._table, stall_s, busy_s)
        self._checked_at, self._waited_s = time.monotonic(), 0.0

    @property
    def running(self) -> bool:
        return self._finish.alive

    def _check(self, timeout_s: float) -> None:
        if not self.running:
            raise BackendError("the Lava graph has ended; start a new one")
        due = (now := time.monotonic()) - self._checked_at >= CHECK_S
        ended = due and _has_ended(self._host)  # first, as a host writes its reason before it ends
        if error := self._table.first_error():
            raise error
        if ended:
            raise death(HOST_NAME, self._finish() or 0)
        if not due:
            return
        watched_s = min(now - self._checked_at, 2 * CHECK_S)  # the caller may have been busy or suspended
        self._checked_at, self._waited_s = now, self._waited_s + watched_s
        if error := self._watch.diagnose(watched_s, self._waited_s):
            raise error
        if self._waited_s > timeout_s:
            raise BackendError(f"the Lava graph gave no answer within {timeout_s:g} s, and was ended")

    def _use_link(self, use: Callable[[Link], Result], timeout_s: float = math.inf) -> Result:
        self._waited_s = 0.0
        try:
            return use(Link(self._near, lambda: self._check(timeout_s)))
        except BaseException:
            self.close()
            raise

    def send(self, message: object) -> None:
        self._use_link(lambda link: link.send(message))

    def receive(self, timeout_s: float = math.inf) -> Any:
        return self._use_link(Link.receive, timeout_s)

    def close(self) -> None:
        """End the graph wherever it is. It needs no `stop()`."""
        self._finish()

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def supervise(main: Callable[[], Result], *, stall_s: float = STALL_S, busy_s: float = BUSY_S) -> Result:
    """Call a function that builds and runs a Lava graph, under a `Supervisor`, and give what it returns.

    `stall_s`, `busy_s` and the errors are as for `streams.run_graph`.
    """
    with Supervisor(lambda link: link.send(main()), stall_s=stall_s, busy_s=busy_s) as supervisor:
        result: Result = supervisor.receive()
    return result
