"""Both stages as one supervised Lava graph.

events ─► upscaler ─► ┌────────┐ ─► frames
wide frames ────────► │ Engram │ ─► requests ─► Eye ─┐
                      └────────┘ ◄─ glimpses ────────┘
"""

from collections.abc import Generator, Iterable
from typing import Any, Literal, get_args

from engram_host.config import EVENT_MODEL, Config
from engram_host.observations import Array, Frame
from engram_host.processes.engram import Engram, Eye, Look, Request
from lava_esr.errors import InputError
from lava_esr.events.array import Recording
from lava_esr.events.stream import EventStream
from lava_esr.models import ModelLike, load
from lava_esr.processes.packets import event_packets
from lava_esr.processes.stock import import_netx
from lava_esr.processes.streams import Source, run_graph
from lava_esr.processes.upscaling import FusedUpscaler, NetxUpscaler

__all__ = ["Request", "SrStage", "graph_frames"]

SrStage = Literal["fused", "netx"]


def graph_frames(
    wide: Iterable[tuple[int, Array | None]],
    events: EventStream | Recording,
    look: Look | None = None,
    config: Config | None = None,
    *,
    model: ModelLike = EVENT_MODEL,
    sr: SrStage = "fused",
    live: bool = False,
) -> Generator[Frame, None, None]:
    """Run the spiking upscaler and the engram stage as Lava Processes, and yield the frames.

    `wide`, `events` and `look` each run in a forked worker: what they change stays there, and they should
    open their files on first use.

    Args:
        wide: Pairs of a time in microseconds and an image, as `EngramStage.push` takes them.
        events: Coarse events on the same clock.
        look: The close-up camera, which gives the glimpses for a `Request`.
        config: The engram stage's settings.
        model: The spiking network: a shipped name, a NetX file or a loaded model.
        sr: Whether our engine ("fused") or Lava's simulator ("netx") runs it.
        live: Let the two sources wait for their cameras without limit.

    Raises:
        LavaEsrError: A Process refused its input, failed or stalled. Every worker has ended.
    """
    if sr not in get_args(SrStage):
        raise InputError(f"there is no SR stage {sr}; choose from {', '.join(get_args(SrStage))}")
    stream = EventStream.of(events)
    model = load(model)
    if sr == "netx":
        import_netx()

    def build() -> Any:
        upscaler = (NetxUpscaler if sr == "netx" else FusedUpscaler)(stream.size, model)
        engram = Engram(config)
        Source(event_packets(stream), live=live, name="EventSource").out.connect(upscaler.inp)
        upscaler.out.connect(engram.events)
        Source(wide, live=live, name="WideSource").out.connect(engram.wide)
        if look:
            eye = Eye(look)
            engram.requests.connect(eye.requests)
            eye.glimpses.connect(engram.glimpses)
        return engram.out

    return run_graph(build)
