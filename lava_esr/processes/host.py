"""The inside of a supervised run: the host process, which builds the graph, and the workers that it forks.

Lava's compiler, runtime, channels and models stay stock. In the host alone, its way to start workers and
to share memory is replaced, and its blocking calls report to the table.
"""

import gc
import mmap
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NoReturn

from numba.core import event

from lava_esr.lava_import import importing_lava
from lava_esr.processes.health import (
    AT_PORT,
    FINISHED,
    HOST,
    CompileListener,
    StatusTable,
    death,
    note_polling,
    waiting,
)

with importing_lava():
    import lava.magma.compiler.compiler  # noqa: F401  (else every host would import it again)
    from lava.magma.compiler.channels import pypychannel
    from lava.magma.compiler.channels.pypychannel import CspRecvPort, CspSelector, CspSendPort
    from lava.magma.runtime.message_infrastructure.factory import MessageInfrastructureFactory
    from lava.magma.runtime.message_infrastructure.multiprocessing import MultiProcessing

POLL_S = 0.02
RECHECK_S = 0.5


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _start_work(table: StatusTable, row: int, work: Callable[[], object]) -> threading.Thread:
    """Run `work` in a process that was just forked.

    It gets a new thread because OpenMP keeps a team for each thread, and that of the thread which forked is
    gone: torch would wait for it for ever.
    """

    def run() -> None:
        try:
            work()
            table.state[row] = FINISHED
        except BaseException as error:
            table.fail(row, error)

    StatusTable.own = table, row
    table.pid[row] = os.getpid()
    thread = threading.Thread(target=run, name=table.name(row))
    thread.start()
    return thread


class _Worker:
    exception = None  # Lava asks; the table has it

    def __init__(self, table: StatusTable, name: str, work: Callable[[], object]) -> None:
        self._table, self._row, self._alive = table, table.add(name), True
        flush_output()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                _start_work(table, self._row, work).join()
                flush_output()
            finally:
                os._exit(0)

    def reap(self, *, kill: bool) -> None:
        if not self._alive:
            return
        if kill:
            os.kill(self._pid, signal.SIGKILL)
        pid, status = os.waitpid(self._pid, 0 if kill else os.WNOHANG)
        if pid and not kill and self._table.state[self._row] != FINISHED:
            self._table.fail(self._row, death(self._table.name(self._row), status))
        self._alive = not pid

    def join(self) -> None:
        with waiting(AT_PORT):
            while self._alive:
                time.sleep(POLL_S)


class _Infrastructure(MultiProcessing):
    def __init__(self, table: StatusTable, workers: list[_Worker]) -> None:
        super().__init__()
        self._table, self._workers = table, workers

    def start(self) -> None:
        self._smm = self

    def create_shared_memory(self, size: int) -> SimpleNamespace:
        """Memory with no name, which no way of ending can leave behind."""
        return SimpleNamespace(buf=memoryview(mmap.mmap(-1, size)))

    def build_actor(self, target_fn: Callable[..., None], builder: Any, exception_q: Any = None) -> _Worker:
        def work() -> None:
            actor = builder.build()
            exception_q.put(None)
            actor.start()

        name = "Lava's runtime service"
        if model := getattr(builder, "proc_model", None):
            name = f"Process {builder.proc_params.get('name') or model.implements_process.__name__}"
        worker = _Worker(self._table, name, work)
        self._actors.append(worker)
        self._workers.append(worker)
        return worker

    def stop(self) -> None:
        for worker in self._actors:
            worker.join()


class _RecheckingCondition(threading.Condition):
    """A port does not wake Lava's selector for a message that lands just as the one before it is taken."""

    def wait(self, timeout: float | None = RECHECK_S) -> bool:
        return super().wait(timeout)


def _adapt_lava(table: StatusTable, workers: list[_Worker]) -> None:
    def probe(port: Any, stock: Callable[[Any], bool] = CspRecvPort.probe) -> bool:
        note_polling()
        return stock(port)

    warnings.filterwarnings("ignore", category=ImportWarning, module="networkx")  # from Lava's compiler
    CspRecvPort.probe, pypychannel.Condition = probe, _RecheckingCondition
    MessageInfrastructureFactory.create = lambda _: _Infrastructure(table, workers)
    for kind, name in (
        (CspSendPort, "send"),
        (CspRecvPort, "recv"),
        (CspRecvPort, "peek"),
        (CspSelector, "select"),
    ):
        setattr(kind, name, waiting(AT_PORT)(getattr(kind, name)))


def be_host(table: StatusTable, caller: int, work: Callable[[], object]) -> NoReturn:
    """Run `work`, and end its whole process group on a fault, on dismissal, or when the caller is gone."""
    workers: list[_Worker] = []
    try:
        os.setpgid(0, 0)  # Ctrl-C reaches the caller alone
        gc.freeze()  # the caller's garbage is not ours to finalise
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        _adapt_lava(table, workers)
        event.register("numba:compile", CompileListener())
        _start_work(table, HOST, work)
        while os.getppid() == caller and not table.over:
            time.sleep(POLL_S)
            for worker in workers:
                worker.reap(kill=False)
        for worker in workers:
            worker.reap(kill=True)
        flush_output()
    except BaseException as error:
        table.fail(HOST, error)
    finally:
        with suppress(OSError):
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)
