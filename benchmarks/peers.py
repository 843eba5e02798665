"""A model's network in snnTorch, Norse and SpikingJelly beside the `cpu` engine, at 346x260 and 1 M events/s.

Run from the checkout: python -m benchmarks.peers [--model NAME] [--threads N] [LIBRARY ...]

It needs: pip install snntorch norse spikingjelly. Each library runs in several ways, and its fastest counts.
All get their input ready in their own layout, and none decodes. With one thread the clock is processor time.
"""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
import torch

import lava_esr
from benchmarks.peers_nir import agreement
from benchmarks.streams import RATE_HZ, at_rate, moving_edges
from lava_esr.backends.cpu import CpuBackend
from lava_esr.hardware.workload import Workload
from lava_esr.native.threads import thread_count
from lava_esr.network import Network
from lava_esr.network.raster import unpack_counts, unpack_spikes

SLAB_STEPS, SLABS = 32, 16
WARM_STEPS, TIMED_STEPS = 8, 16
# Whether channels come last in memory, torch.compile is used, and convolutions are in bfloat16.
WAYS = {
    "eager": (False, False, False),
    "channels last": (True, False, False),
    "compiled": (True, True, False),
    "compiled, bfloat16": (True, True, True),
}

Neurons = Callable[[torch.Tensor, tuple], tuple[torch.Tensor, tuple]]  # input and (u, v) to spikes and (u, v)


def in_snntorch(current: float, voltage: float, threshold: float) -> Neurons:
    import snntorch

    cell = snntorch.Synaptic(1 - current, 1 - voltage, threshold, reset_mechanism="zero").eval()

    def step(given: torch.Tensor, state: tuple) -> tuple[torch.Tensor, tuple]:
        spikes, u, v = cell(given, *state)
        return spikes, (u, v * (1 - spikes))  # snnTorch's own reset would also drop the next step's input

    return step


def in_norse(current: float, voltage: float, threshold: float) -> Neurons:
    from norse.torch.functional import lif

    # Norse's voltage is ours times the voltage decay.
    constants = {"tau_syn_inv": current, "tau_mem_inv": voltage, "v_th": threshold * voltage}
    parameters = lif.LIFParameters(**{name: torch.tensor(value) for name, value in constants.items()})

    def step(given: torch.Tensor, state: tuple) -> tuple[torch.Tensor, tuple]:
        spikes, after = lif.lif_feed_forward_step(
            given, lif.LIFFeedForwardState(*state[::-1]), parameters, dt=1
        )
        return spikes, (after.i, after.v)

    return step


def in_spikingjelly(current: float, voltage: float, threshold: float) -> Neurons:
    """Its scripted inference step, with the current added: its CubaLIFNode quantises, which is slower."""
    from spikingjelly.activation_based.neuron import LIFNode

    def step(given: torch.Tensor, state: tuple) -> tuple[torch.Tensor, tuple]:
        u = torch.add(given, state[0], alpha=1 - current)
        fire = LIFNode.jit_eval_single_step_forward_hard_reset_no_decay_input
        spikes, v = fire(u, state[1], threshold, 0.0, 1 / voltage)
        return spikes, (u, v)

    return step


LIBRARIES = {"snntorch": in_snntorch, "norse": in_norse, "spikingjelly": in_spikingjelly}


def run_peer(library: str, way: str, network: Network, counts: np.ndarray, clock: Callable) -> tuple:
    """The median seconds a step, and the spikes."""
    channels_last, compiled, brain_float = WAYS[way]
    layout = torch.channels_last if channels_last else torch.contiguous_format
    kind = torch.bfloat16 if brain_float else torch.float32
    weights = [
        torch.tensor(conv.weight, dtype=kind).contiguous(memory_format=layout) for conv in network.convs
    ]
    cells = [
        LIBRARIES[library](each.current_decay / 4096, each.voltage_decay / 4096, each.threshold + 1 / 128)
        for each in (conv.neuron for conv in network.convs)
    ]
    paddings = [conv.padding for conv in network.convs]

    def step(spikes: torch.Tensor, states: list[tuple]) -> tuple[torch.Tensor, list[tuple]]:
        after = []
        for weight, padding, cell, state in zip(weights, paddings, cells, states, strict=True):
            spikes, state = cell(torch.conv2d(spikes.to(kind), weight, padding=padding).float(), state)
            after.append(state)
        return spikes, after

    torch.compiler.reset()
    run, seconds, outputs = torch.compile(step, dynamic=False) if compiled else step, [], []
    states = [
        tuple(torch.zeros(1, *shape).contiguous(memory_format=layout) for _ in "uv")
        for shape in network.shapes[1:]
    ]
    with torch.no_grad():
        for dense in counts:
            given = torch.tensor(dense[None], dtype=kind).contiguous(memory_format=layout)
            began = clock()
            spikes, states = run(given, states)
            seconds.append(clock() - began)
            outputs.append(spikes[0].numpy() > 0)
    return float(np.median(seconds[WARM_STEPS:])), np.stack(outputs)


def run_engine(workload: Workload, threads: int, clock: Callable) -> float:
    """The median seconds a step."""
    engine, seconds = CpuBackend(workload.network, threads), []
    inputs = workload.inputs()
    for start in range(0, SLABS * SLAB_STEPS, SLAB_STEPS):
        counts, began = inputs(start, start + SLAB_STEPS), clock()
        engine.run(counts)
        seconds.append((clock() - began) / SLAB_STEPS)
    return float(np.median(seconds[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=list(LIBRARIES))
    parser.add_argument("--model", default="camera-split", help="a CUBA model")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--recording", help="looped at 1 M events/s, in place of moving edges with noise")
    parser.add_argument("--way", action="append", choices=list(WAYS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    model, threads = lava_esr.load(options.model), thread_count(options.threads)
    clock = time.process_time if threads == 1 else time.perf_counter
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # decaying states would otherwise slow the peers down
    duration_us = SLABS * SLAB_STEPS * model.step_us
    if options.recording:
        recording = at_rate(lava_esr.read(options.recording), duration_us)
    else:
        recording = moving_edges(round(duration_us * RATE_HZ / 1e6))
    workload = Workload.of(recording, model)
    network, lead, steps = workload.network, len(model.layers), WARM_STEPS + TIMED_STEPS
    counts = unpack_counts(workload.inputs()(0, steps), network.input_shape)
    expected = unpack_spikes(CpuBackend(network).run(workload.inputs()(0, steps + lead)), network.shapes[-1])[
        lead:
    ]
    print(
        f"{model.name}, {threads} threads\n| Library | Way | Steps a second | `cpu`'s | Ratio | Agreement |"
    )
    print("|---" * 6 + "|")
    for library in options.libraries:
        for way in options.way or WAYS:
            step_s, spikes = run_peer(library, way, network, counts, clock)
            ours_s = run_engine(workload, threads, clock)
            speeds = f"{1 / step_s:.1f} | {1 / ours_s:,.0f} | {step_s / ours_s:.1f}×"
            print(f"| {library} | {way} | {speeds} | {agreement(spikes, expected):.1%} |", flush=True)


if __name__ == "__main__":
    main()
