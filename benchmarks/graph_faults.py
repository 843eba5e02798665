"""How soon each fault ends a supervised graph with `busy_s=4`, and whether many runs leak.

Run from the checkout: python -m benchmarks.graph_faults [RUNS]
"""

import itertools
import mmap
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from lava_esr import EventStream, LavaEsrError, Recording, load, upscale
from lava_esr.backends.lava import LavaBackend
from lava_esr.events.array import make_events
from lava_esr.network.raster import no_counts
from lava_esr.processes.packets import event_packets
from lava_esr.processes.streams import Source, run_graph
from lava_esr.processes.upscaling import FusedUpscaler
from tests.processes.leaks import holdings, nothing_leaks

CALLER = os.getpid()
SIZE = 8, 6
FAULTS: dict[str, Callable[[], object]] = {
    "exception": lambda: 1 / 0,
    "worker killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "worker stopped": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "worker asleep": lambda: time.sleep(60),
    "endless loop": lambda: sum(itertools.count()),
    "Ctrl-C": lambda: os.kill(CALLER, signal.SIGINT),
    "SIGTERM": lambda: os.kill(CALLER, signal.SIGTERM),
}


def seconds_to_end(fault: Callable[[], object]) -> tuple[float, BaseException]:
    injected = np.ndarray(1, np.float64, mmap.mmap(-1, 8))

    def items() -> Iterator[int]:
        yield 0
        injected[0] = time.monotonic()
        fault()
        time.sleep(60)

    try:
        list(run_graph(lambda: Source(items()).out, busy_s=4))
    except (LavaEsrError, KeyboardInterrupt, SystemExit) as error:
        return time.monotonic() - injected[0], error
    raise AssertionError("the fault went unnoticed")


def many_runs(runs: int) -> None:
    """In turn: a fused graph to its end, one left early, one that fails, and the `lava` back end."""
    model, t = load("general"), np.arange(200)
    coarse = Recording(make_events(100 * t, t % 8, t % 6, t % 2), SIZE)
    upscale(coarse, model)

    def fused() -> object:
        upscaler = FusedUpscaler(SIZE, model)
        Source(event_packets(EventStream.of(coarse))).out.connect(upscaler.inp)
        return upscaler.out

    def failing() -> None:
        with suppress(LavaEsrError):
            list(run_graph(lambda: Source(map(os._exit, [1])).out))

    def stock() -> None:
        with LavaBackend(network := model.network(SIZE)) as backend:
            backend.run(no_counts(network.input_shape, 2))

    def state() -> dict[str, int]:
        return {**holdings(), "/dev/shm": len(list(Path("/dev/shm").iterdir())), "resident kB": resident_kb()}

    kinds = [lambda: list(run_graph(fused)), lambda: next(run_graph(fused)), failing, stock]
    stock()  # imports NetX
    before = state()
    with nothing_leaks():
        for run in itertools.islice(itertools.cycle(kinds), runs):
            run()
    print(f"before {runs} runs: {before}\nafter: {state()}")


def resident_kb() -> int:
    return int(psutil.Process().memory_info().rss) // 1024


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name, fault in FAULTS.items():
        seconds, error = seconds_to_end(fault)
        print(f"{name:15} {seconds:5.2f} s  {error!r}", flush=True)
    many_runs(int(sys.argv[1]) if sys.argv[1:] else 100)
