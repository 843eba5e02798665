"""Upscaling through each interface, from 34x34 to 1280x720, with stock Lava's simulator in the same run.

python -m benchmarks.upscale [--model NAME ...] [--only PART ...] [--recording FILE]

Figures are multiples of real time, encoding and decoding included: the best of a few runs.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import lava_esr
from benchmarks.long import run
from benchmarks.streams import SIZE, at_rate, moving_edges, uniform_noise
from lava_esr import Recording, Upscaler
from lava_esr.backends.cpu import CpuBackend
from lava_esr.backends.cpu.cuba_kernels import BLOCK, decayed
from lava_esr.batch import upscale_file
from lava_esr.events.array import between, index_at
from lava_esr.native.memory import aligned_zeros
from lava_esr.native.simd import kernel, load, store
from lava_esr.network import Cuba, Model
from lava_esr.network.encoding import encode
from netx_models import DEFAULT, MERGED_DEFAULT

Rows = Iterator[tuple[str, str]]


def best_s(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def pace(recording: Recording, work: Callable[[], object], repeats: int = 3) -> str:
    return f"{recording.duration_us / 1e6 / best_s(work, repeats):.2f}"


def arrays(model: Model, real: Recording | None) -> Rows:
    inputs = {
        "34x34, 15 k events/s, edges": moving_edges(5000, (34, 34), 15e3),
        "128x128, 100 k events/s, edges": moving_edges(300_000, (128, 128), 1e5),
        "346x260, 1 k events/s, noise": uniform_noise(5000, SIZE, 1e3),
        "346x260, 1 M events/s, edges": moving_edges(2_000_000),
        "346x260, 1 M events/s, noise": uniform_noise(2_000_000),
        **({"a real recording at 1 M events/s": at_rate(real, 2_000_000)} if real else {}),
        "640x480, 3 M events/s, edges": moving_edges(3_000_000, (640, 480), 3e6),
        "1280x720, 1 M events/s, edges": moving_edges(1_000_000, (1280, 720)),
        "1280x720, 20 M events/s, edges": moving_edges(4_000_000, (1280, 720), 2e7),
    }
    for name, each in inputs.items():
        yield f"upscale(), {name}", pace(each, lambda each=each: lava_esr.upscale(each, model))


def files(model: Model, real: Recording | None) -> Rows:
    inputs = {
        "346x260, 1 M events/s, edges": moving_edges(10_000_000),
        **({"a real recording at 1 M events/s": at_rate(real, 10_000_000)} if real else {}),
        "640x480, 3 M events/s, edges": moving_edges(9_000_000, (640, 480), 3e6),
    }
    with tempfile.TemporaryDirectory() as folder:
        source, target, net = (Path(folder, name) for name in ("in.aedat4", "out.aedat4", "model.net"))
        lava_esr.export(model, net, SIZE)
        for name, each in inputs.items():
            lava_esr.write(source, each, force=True)
            yield (
                f"AEDAT 4 to AEDAT 4, {name}",
                pace(each, lambda: upscale_file(source, target, model, force=True), 2),
            )
            yield (
                "  as a command, with start-up",
                pace(each, lambda: run("upscale", source, target, "--model", net, "--force"), 1),
            )


def packets(model: Model, real: Recording | None) -> Rows:
    recording = at_rate(real, 1_000_000) if real else moving_edges(1_000_000)
    for packet_ms in (1, 5, 33):
        edges = [index_at(recording.events, t_us) for t_us in range(0, 1_000_000, 1000 * packet_ms)]

        def push(parts: list = np.split(recording.events, edges[1:])) -> None:  # noqa: B008
            upscaler = Upscaler(recording.size, model)
            for part in parts:
                upscaler.push(part)

        yield f"Upscaler.push, packets of {packet_ms} ms", pace(recording, push)


def against_lava(model: Model, real: Recording | None) -> Rows:
    recording = at_rate(real, 2_000_000) if real else moving_edges(2_000_000)
    with Upscaler(recording.size, model, "lava") as stock:
        start, end = (index_at(recording.events, steps * model.step_us) for steps in (3, 15))
        stock.push(recording.events[: start + 1])
        stock_rate = 12 / best_s(lambda: stock.push(recording.events[start + 1 : end + 1]), 1)
    our_rate = recording.duration_us / model.step_us / best_s(lambda: lava_esr.upscale(recording, model))
    yield "steps/s: stock Lava, cpu, ratio", f"{stock_rate:.2f}, {our_rate:.0f}, {our_rate / stock_rate:.0f}"


def stages(model: Model, real: Recording | None) -> Rows:
    """Where one core's time goes, after the first 200 ms."""
    recording = at_rate(real, 1_000_000) if real else moving_edges(1_000_000)
    network = model.network(recording.size)
    encoder, decoder = model.encoder(recording.size), model.decoder(recording.size)
    layers = CpuBackend(network, 1).layers
    seconds, counts = np.zeros((2, len(layers) + 2))
    inputs = 0
    for step in range(0, 1_000_000 // model.step_us - 32, 32):
        now, delayed = (
            between(recording.events, first * model.step_us, (first + 32) * model.step_us)
            for first in (step, step - model.delay_steps)
        )
        times = [time.thread_time()]
        messages = [encoder.encode(now, step, 32)]
        for layer in layers:
            times.append(time.thread_time())
            messages.append(layer.run(messages[-1]))
        times.append(time.thread_time())
        finer = decoder.decode(delayed, messages[-1], step - model.delay_steps)
        if step * model.step_us >= 200_000:
            seconds += np.diff([*times, time.thread_time()])
            sent = (len(kind.to_list(each)) for kind, each in zip(network.formats, messages, strict=True))
            counts += [*sent, len(finer)]
            inputs += len(now)
    names = ["encoder", *map(network.layer_name, range(len(layers))), "decoder"]
    for name, spent, count in zip(names, seconds, counts, strict=True):
        yield (
            f"{name}: ns and messages for each input event",
            f"{spent / inputs * 1e9:.0f}, {count / inputs:.1f}",
        )


@kernel
def _bare_decay(voltages: np.ndarray, keep: int, laps: int) -> None:
    for _ in range(laps):
        for place in range(0, voltages.size, BLOCK):
            store(voltages, place, decayed(load(voltages, place, BLOCK), keep, True))


def limit(model: Model, real: Recording | None) -> Rows:
    """The engine on one core, beside nothing but the voltages' decay on data in the first-level cache."""
    if not isinstance(model.layers[0].neuron, Cuba):
        return
    voltages = aligned_zeros((64, BLOCK), np.int32)
    bare = voltages.size * 100_000 / best_s(lambda: _bare_decay(voltages, 3000, 100_000))
    network = model.network(SIZE)
    engine, counts = CpuBackend(network, 1), encode(uniform_noise(32_000).events, network, 0, 32, 1000)
    whole = network.neurons * 32 / best_s(lambda: engine.run(counts), 16)
    yield (
        "G neuron updates/s: bare, engine, share",
        f"{bare / 1e9:.1f}, {whole / 1e9:.1f}, {whole / bare:.0%}",
    )


def main() -> None:
    parts = {
        "array": arrays,
        "file": files,
        "packets": packets,
        "stages": stages,
        "limit": limit,
        "lava": against_lava,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append")
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--recording", help="a real recording, to be looped at 1 M events/s")
    options = parser.parse_args()
    real = lava_esr.read(options.recording) if options.recording else None
    for name in options.model or [DEFAULT, MERGED_DEFAULT]:
        for part in options.only or parts:
            for label, figure in parts[part](lava_esr.load(name), real):
                print(f"| {name} | {label} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
