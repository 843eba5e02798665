"""Quality against operations and delay, for the models that take merged pixels at twice the resolution.

python -m benchmarks.models RECORDINGS [--picture docs/images/models.png]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import lava_esr
import netx_models
from lava_esr.backends.cpu import CpuBackend
from lava_esr.evaluation.datasets import open_recordings
from lava_esr.evaluation.pairs import make_pair, own_protocol
from lava_esr.evaluation.protocols import evaluate
from lava_esr.events.array import Recording, between
from lava_esr.network import Model
from lava_esr.network.encoding import encode
from lava_esr.network.raster import unpack_counts, unpack_spikes

COUNTED_STEPS = 100


def operations(model: Model, coarse: Recording) -> tuple[int, int, int]:
    """Events, synaptic operations and spikes in 100 steps from the middle event on."""
    network, first = model.network(coarse.size), int(coarse["t"][len(coarse) // 2]) // model.step_us
    events = between(coarse.events, first * model.step_us, (first + COUNTED_STEPS) * model.step_us)
    counts = encode(events, network, first, COUNTED_STEPS, model.step_us)
    rasters = zip(CpuBackend(network).run_layers(counts), network.shapes[1:], strict=True)
    sent = [
        np.count_nonzero(each, axis=(0, 2, 3))
        for each in (unpack_counts(counts, network.input_shape), *(unpack_spikes(*each) for each in rasters))
    ]
    fan_outs = (np.count_nonzero(layer.weight, axis=(0, 2, 3)) for layer in model.layers)
    return len(events), sum(map(np.dot, sent, fan_outs)), sum(map(np.sum, sent[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings")
    parser.add_argument("--picture", default="models.png")
    options = parser.parse_args()
    recordings = open_recordings(options.recordings)
    models = [
        each
        for each in map(lava_esr.load, netx_models.names())
        if each.scale == 2 and own_protocol(each) != "native"
    ]
    scores = evaluate(((str(number), each) for number, each in enumerate(recordings)), models, ["all"])[
        0
    ].mean
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    axes = figure.subplots(1, 3, sharey=True)
    for model in models:
        events, synaptic, spikes = np.sum(
            [operations(model, make_pair(each, 2, "all").coarse) for each in recordings], 0
        )
        costs = synaptic / events, model.network((1, 1)).neurons * 1000 / model.step_us, model.delay_us / 1000
        figures = scores[model.name]
        for axis, cost in zip(axes, costs, strict=True):
            axis.plot(cost, figures["rmse"], "o", label=model.name)
        timing = " | ".join(
            f"{figures[key]:.4f}" for key in ("rmse", "temporal", "temporal_100us", "temporal_10us")
        )
        print(f"| `{model.name}` | {timing} | {costs[0]:,.0f} | {spikes / events:.1f} |")
    labels = "Synaptic operations for each event", "Neuron updates for each pixel and ms", "Delay in ms"
    for axis, label in zip(axes, labels, strict=True):
        for name, style in (("round robin", "--"), ("interpolated", ":")):
            axis.axhline(scores[name]["rmse"], color="grey", linestyle=style, label=name)
        axis.set(xlabel=label, xscale="log" if "Delay" not in label else "linear")
    axes[0].set(ylabel="RMSE_ST (measured; lower is better)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(options.picture, dpi=90)


if __name__ == "__main__":
    main()
