"""The two ends of a graph, and running one as an iterator."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from lava_esr.lava_import import importing_lava
from lava_esr.processes.health import waiting
from lava_esr.processes.packets import PACKETS_IN, PACKETS_OUT, SHAPE, messages, send_all
from lava_esr.processes.supervisor import BUSY_S, STALL_S, Link, Supervisor

with importing_lava():
    from lava.magma.compiler.compiler_graphs import ProcGroupDiGraphs, find_processes
    from lava.magma.core.decorator import implements, requires
    from lava.magma.core.model.py.model import PyAsyncProcessModel
    from lava.magma.core.process.ports.ports import InPort, OutPort
    from lava.magma.core.process.process import AbstractProcess
    from lava.magma.core.resources import CPU
    from lava.magma.core.run_conditions import RunContinuous
    from lava.magma.core.run_configs import Loihi2SimCfg
    from lava.magma.core.sync.protocols.async_protocol import AsyncProtocol

CHANNEL_SLOTS = 8


class Source(AbstractProcess):
    """Sends each of `items` on `out`. They are drawn in the worker, so open files and devices lazily.

    A `live` source, such as a camera, may wait for its next item as long as it likes.
    """

    def __init__(self, items: Iterable[object], *, live: bool = False, name: str = "Source") -> None:
        super().__init__(items=items, live=live, name=name)
        self.out = OutPort(SHAPE)


def _without_time_limit(items: Iterable[object]) -> Iterator[object]:
    """The items, each waited for without limit."""
    end = object()
    with waiting():
        iterator = iter(items)
    while True:
        with waiting():
            item = next(iterator, end)
        if item is end:
            return
        yield item


@implements(proc=Source, protocol=AsyncProtocol)
@requires(CPU)
class SourceModel(PyAsyncProcessModel):
    out = PACKETS_OUT

    def run_async(self) -> None:
        items = self.proc_params["items"]
        send_all(self.out, _without_time_limit(items) if self.proc_params["live"] else items)


class Sink(AbstractProcess):
    """Calls `consume`, in the worker, with each message on `inp`, and at the end with None."""

    def __init__(self, consume: Callable[[Any], object], *, name: str = "Sink") -> None:
        super().__init__(consume=consume, name=name)
        self.inp = InPort(SHAPE)


@implements(proc=Sink, protocol=AsyncProtocol)
@requires(CPU)
class SinkModel(PyAsyncProcessModel):
    inp = PACKETS_IN

    def run_async(self) -> None:
        consume = self.proc_params["consume"]
        for message in messages(self.inp):
            consume(message)
        consume(None)


def _known_models(process: AbstractProcess) -> dict[AbstractProcess, type]:
    """The asynchronous models that stand beside their Process. Lava's search takes 0.1 s for each."""
    found = {
        other: ProcGroupDiGraphs._find_proc_models_in_module(other, sys.modules[other.__module__])
        for other in find_processes(process)
    }
    return {
        other: models[0]
        for other, models in found.items()
        if len(models) == 1 and issubclass(models[0], PyAsyncProcessModel)
    }


def run_graph(
    build: Callable[[], OutPort], *, stall_s: float = STALL_S, busy_s: float = BUSY_S
) -> Generator[Any, None, None]:
    """Run a graph under a `Supervisor`, and yield the messages of the port that `build` returns.

    The graph ends with that port's stream, or with the iterator.

    Args:
        build: Makes and connects the Processes.
        stall_s: A Process is stuck if it neither computes nor waits on a port for this many seconds.
        busy_s: It is also stuck if it computes for this many without using a port.

    Raises:
        BackendError: A Process died, is stuck or raised. A `LavaEsrError` that it raised keeps its own class.
    """

    def main(link: Link) -> None:
        sink = Sink(link.send)
        build().connect(sink.inp)
        config = Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=_known_models(sink))
        sink.run(RunContinuous(), config, {"pypy_channel_size": CHANNEL_SLOTS})
        sink.wait()

    with Supervisor(main, stall_s=stall_s, busy_s=busy_s) as supervisor:
        while (message := supervisor.receive()) is not None:
            yield message
