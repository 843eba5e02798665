"""Checks of the `cuda` back end. Triton chooses its interpreter on import, so each runs in a new process."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from lava_esr.backends import cuda, cuda_kernels
from lava_esr.backends.cpu import CpuBackend
from lava_esr.errors import BackendError
from lava_esr.network import Input, Network, Neuron
from lava_esr.network.raster import no_counts
from lava_esr.upscaler import upscale
from tests.hardware.support import conv, model_of, random_counts, random_recording, strided_network


def agree(network, runs, density=0.1):
    """Spikes and states equal the cpu engine's after each run. Gives the back end."""
    random, fired = np.random.default_rng(1), False
    cpu, gpu = CpuBackend(network, 1, probe=True), cuda.CudaBackend(network)
    for steps in runs:
        counts = random_counts(random, network, steps, density)
        expected = cpu.run(counts)
        np.testing.assert_array_equal(gpu.run(counts), expected)
        for ours, theirs in zip(gpu.layers, cpu.layers, strict=True):
            np.testing.assert_array_equal(ours.state(), theirs.state())
        assert gpu.at_rest == cpu.at_rest
        fired |= expected.any()
    assert fired
    return gpu


def spikes():
    random = np.random.default_rng(0)
    cuda.MAX_RUN_STEPS, cuda.PIECE_WORDS = 3, 500
    agree(model_of((5, 20)).network((70, 2)), (1, 4))
    agree(strided_network(random), (5,))
    picture = Input(Neuron(25, 4096, 1024), random.integers(0, 70, (3, 2, 5), dtype=np.int32))
    agree(Network((3, 2, 5), (picture, conv(random, 3, 4))), (4,))
    # Odd weights far beyond Loihi's, and counts up to 255: sums and currents wrap, and voltages saturate.
    for largest, neuron in ((40_000, Neuron(131_071, 0, 1)), (300, Neuron(9000, 7, 0))):
        weight = random.integers(-largest, largest, (3, 2, 3, 3), dtype=np.int32)
        layer = replace(conv(random, 2, 3, neuron=neuron), weight=weight)
        agree(Network((2, 2, 9), (layer,), input_bits=8), (6,), density=0.7)

    brief = Network((2, 1, 4), (conv(random, 2, 3, neuron=Neuron(5, 4096, 4096)),))
    gpu = agree(brief, (2,), density=0.9)
    assert not gpu.at_rest
    gpu.run(no_counts(brief.input_shape, 2))
    assert gpu.at_rest

    recording, model = random_recording((6, 2), 60, 5000), model_of((4,))
    np.testing.assert_array_equal(upscale(recording, model, "cuda").events, upscale(recording, model).events)


def megapixel():
    agree(model_of((16, 16, 16)).network((1280, 720)), (3, 40), density=0.02)


def refuses():
    with pytest.raises(BackendError, match=r"no NVIDIA GPU.*--backend cpu"):
        upscale(random_recording(), model_of(), "cuda")


def compile_for_h100(layer, out):
    """The kernel as a launch would specialise it: pointers and strides are multiples of 16."""
    import triton
    from triton.backends.compiler import GPUTarget

    kernel, types = (
        cuda_kernels.run_layer,
        {"torch.int8": "*i8", "torch.int16": "*i16", "torch.int32": "*i32"},
    )
    arguments = [types[str(each.dtype)] if hasattr(each, "dtype") else "i32" for each in layer.arguments(out)]
    signature = dict(zip(kernel.arg_names, arguments + ["constexpr"] * len(layer.constants), strict=True))
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(arguments) - 1)}
    source = triton.compiler.ASTSource(kernel, signature, layer.constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32))


def compiles():
    import torch

    network, random = model_of((16, 16)).network((1280, 8)), np.random.default_rng(0)
    for index, other in ((0, network), (1, network), (2, strided_network(random))):
        layer = cuda.CudaLayer(
            other.convs[index], other.shapes[index], 1, torch.device("cpu"), counts=index == 0, pack=index > 0
        )
        compiled = compile_for_h100(
            layer, torch.empty((1, 8, 32), dtype=torch.int16 if index else torch.int8)
        )
        assert compiled.asm["cubin"] and "s32.s8.s8" in compiled.asm["ptx"]


if __name__ == "__main__":
    globals()[sys.argv[1]]()
