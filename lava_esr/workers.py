"""Running batches of work on local processes or on a Dask cluster.

Both yield each batch with its result as it finishes. The result is None for work that kills its worker.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from itertools import chain
from typing import Any, TypeVar

from lava_esr.errors import InputError, needs_extra

Item = TypeVar("Item")
Result = TypeVar("Result")

CONNECT_TIMEOUT_S = 10

_assigned: dict[str, Any] = {}  # in a local worker


def on_processes(
    work: Callable[[list[Item]], Result], batches: list[list[Item]], workers: int
) -> Generator[tuple[list[Item], Result | None], None, None]:
    """One worker is the calling process itself."""
    if workers == 1:
        yield from ((batch, work(batch)) for batch in batches)
        return
    while batches:
        unfinished = yield from _on_one_pool(work, batches, workers)
        # A pool starts batches in order, so the one that killed it is among the first left.
        suspects, batches = unfinished[:workers], unfinished[workers:]
        for item in chain.from_iterable(suspects):
            for fatal in (yield from _on_one_pool(work, [[item]], 1)):
                yield fatal, None


def _on_one_pool(
    work: Callable[[list[Item]], Result], batches: list[list[Item]], workers: int
) -> Generator[tuple[list[Item], Result], None, list[list[Item]]]:
    """Yield what finishes before any worker dies, and return the other batches."""
    # A forked worker starts at once with everything imported, but forking beside threads is unsafe.
    method = "fork" if sys.platform == "linux" and threading.active_count() == 1 else "spawn"
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context(method), _start_worker, (work, batches))
    left = dict(enumerate(batches))
    try:
        with suppress(BrokenProcessPool):
            futures = {pool.submit(_run_batch, index): index for index in left}
            for future in as_completed(futures):
                result = future.result()
                yield left.pop(futures[future]), result
    finally:
        if left:  # shutting down would wait for the batches that have started
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
        pool.shutdown(cancel_futures=True)
    return list(left.values())


def _run_batch(index: int) -> Any:
    return _assigned["work"](_assigned["batches"][index])


def _start_worker(work: Callable[[list[Item]], Result], batches: list[list[Item]]) -> None:
    """A worker gets everything at its start, so that only numbers are queued for it.

    On Python 3.10, a pool whose queue is more than a pipe holds never ends once a worker has died.
    """

    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    _assigned.update(work=work, batches=batches)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=die_with_parent, daemon=True).start()


def on_cluster(
    work: Callable[[list[Item]], Result], batches: list[list[Item]], scheduler: str
) -> Generator[tuple[list[Item], Result | None], None, None]:
    """Dask hands a dead worker's batches to the others, and gives up on one that keeps killing them."""
    with needs_extra("cluster"):
        import distributed
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {scheduler}; start one, or check the address"
        ) from error
    with client:
        futures = dict(zip(client.map(work, batches, pure=False), batches, strict=True))
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield futures[future], future.result()
            except distributed.KilledWorker:
                yield futures[future], None
            except (distributed.client.FutureCancelledError, ImportError) as error:
                raise InputError(
                    f"the cluster failed ({error}); check that it is up and has lava-esr, then run again"
                ) from error
