"""The Lava graph's throughput beside the same stages in one process, at 346x260 and 1 M events/s.

    python -m benchmarks.graph [--model NAME] [--only events|video] [--recording FILE]

Times run from the first message to the last, so start-up is given apart. Each is the best of --repeats.
"""

import argparse
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import lava_esr
from benchmarks.streams import SIZE, at_rate
from engram_host import EngramStage
from engram_host.eye import look, wide_view
from engram_host.graph import graph_frames
from lava_esr import EventStream, Recording
from lava_esr.events.scenes import demo_scene
from lava_esr.events.simulator import simulate
from lava_esr.processes.packets import PacketReader, event_packets
from lava_esr.processes.streams import Source, run_graph
from lava_esr.processes.upscaling import FusedUpscaler
from netx_models import DEFAULT

FRAME_US = 33_333


def in_packets(recording: Recording, packet_us: int) -> EventStream:
    cuts = np.searchsorted(recording["t"], range(packet_us, recording.duration_us, packet_us))
    return EventStream(recording.size, lambda: np.split(recording.events, cuts))


def race(runs: dict[str, Callable[[], Iterable[Any]]], stream_s: float, repeats: int) -> None:
    """`stream_s` is the stream's time from its first message to its last."""
    best: dict[str, tuple[float, float]] = {}
    results = set()
    for _ in range(repeats):
        for name, run in runs.items():
            start, times, checksum = time.perf_counter(), [], 0
            for message in run():
                times.append(time.perf_counter())
                checksum = zlib.crc32(message.view(np.uint8), checksum)
            best[name] = min(best.get(name, (np.inf, 0)), (times[-1] - times[0], times[0] - start))
            results.add(checksum)
    assert len(results) == 1, "the outputs differ"
    for name, (seconds, first_s) in best.items():
        share = best["one process"][0] / seconds
        print(f"  {name:12} {stream_s / seconds:5.2f}x real time, {share:4.0%}; first after {first_s:.2f} s")


def race_events(coarse: Recording, model: str, packet_us: int, repeats: int) -> None:
    stream = in_packets(coarse, packet_us)

    def build() -> Any:
        upscaler = FusedUpscaler(coarse.size, model)
        Source(event_packets(stream)).out.connect(upscaler.inp)
        return upscaler.out

    def alone() -> Iterator[Any]:
        with lava_esr.Upscaler(coarse.size, model) as upscaler:
            yield from (upscaler.push(events) for events in stream)
            yield upscaler.flush()

    print(f"Up to the decoder, in packets of {packet_us / 1000:g} ms")
    runs = {"one process": alone, "graph": lambda: (packet.events for packet in run_graph(build))}
    race(runs, (coarse.duration_us - packet_us) / 1e6, repeats)


def race_video(coarse: Recording, model: str, frames: int, repeats: int) -> None:
    scene, random = demo_scene((4 * SIZE[0], 4 * SIZE[1])), np.random.default_rng(0)
    times = range(0, frames * FRAME_US, FRAME_US)
    truths = [np.dstack([(255 * scene.brightness(t_us)).astype(np.uint8)] * 3) for t_us in times]
    wide = [(t_us, wide_view(truth, 4, 1.0, random)) for t_us, truth in zip(times, truths, strict=True)]
    stream = in_packets(coarse, FRAME_US)

    def alone() -> Iterator[Any]:
        stage, reader = EngramStage(), PacketReader(event_packets(lava_esr.upscale_stream(stream, model)))
        for (t_us, image), truth in zip(wide, truths, strict=True):
            for packet in reader.before(t_us):
                stage.push_events(packet.events, packet.size)
            yield stage.push(image, look(truth, stage.wanted(SIZE)), t_us)[0].image

    def graph() -> Iterator[Any]:
        frames = graph_frames(wide, stream, lambda asked: look(truths[asked.frame], asked.boxes), model=model)
        return (frame.image for frame in frames)

    print(f"The whole graph, {frames} frames of {4 * SIZE[0]}x{4 * SIZE[1]} at 30 a second")
    race({"one process": alone, "graph": graph}, times[-1] / 1e6, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT)
    parser.add_argument("--only", choices=["events", "video"])
    parser.add_argument("--recording", help="events to use instead of the built-in scene's")
    parser.add_argument("--frames", type=int, default=40)
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    source = (
        lava_esr.read(given.recording) if given.recording else simulate(demo_scene(SIZE).frames(300_000))[0]
    )
    if given.only != "video":
        for packet_us in (FRAME_US, 5000):
            race_events(at_rate(source, 2_000_000), given.model, packet_us, given.repeats)
    if given.only != "events":
        race_video(at_rate(source, given.frames * FRAME_US), given.model, given.frames, given.repeats)


if __name__ == "__main__":
    main()
