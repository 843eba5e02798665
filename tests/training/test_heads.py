import numpy as np
import pytest
import torch

from lava_esr.errors import InputError
from lava_esr.network.encoding import encode
from lava_esr.network.raster import pack_counts
from lava_esr.training.cuba.chain import ChainOutput, FastChain
from lava_esr.training.cuba.kernels import window_error
from lava_esr.training.data import Samples
from lava_esr.training.designs.direct import DirectLearner
from lava_esr.training.designs.placed import PlacedLearner
from lava_esr.training.recipe import read_recipe
from tests.helpers import random_recording


def test_the_readout_and_its_gradients_equal_plain_torch(small_recipe):
    learner = PlacedLearner(small_recipe())
    sample, head = Samples(learner.recipe, [random_recording(size=(16, 16))])[0], learner.head
    network = learner.models("a")[0].network(sample.size)
    ran = FastChain(learner.blocks)(
        encode(sample.coarse, network, 0, 40 + head.delay_steps, 1000), network.input_shape
    )
    output = ChainOutput(ran.field.detach().requires_grad_(), ran.totals, ran.raster)
    kernel, bias, mix = ((each.detach() * 1024).round().div(1024).requires_grad_() for each in head.tensors())
    ours, events = head.read(output, sample.coarse, [kernel, bias, mix])

    t, x, y, p = (torch.tensor(events[name].tolist()) for name in "txyp")
    spikes = torch.nn.functional.pad(output.dense(8), (12, 0))
    window = spikes[:, y[:, None], x[:, None], 12 + t[:, None] // 1000 + head.delay_steps - torch.arange(12)]
    plain = torch.einsum("cea,eacj->ej", window, kernel[p]) + bias[p]
    plain = plain[:, :4] + plain[:, 4:].relu() @ mix
    assert window.sum() > 100
    torch.testing.assert_close(ours, plain)
    pull = torch.randn(ours.shape)
    grads = (
        torch.autograd.grad((each * pull).sum(), [output.field, kernel, bias, mix]) for each in (ours, plain)
    )
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


def test_window_error_and_its_gradients_equal_plain_torch():
    random = np.random.default_rng(0)
    amounts, times, true_times = (random.uniform(0, most, 120).astype(np.float32) for most in (2, 60, 60))
    cells, true_cells = random.integers(10, size=(2, 120))
    grads, windows, weights = np.empty((2, 120), np.float32), np.array([5.0, 20.0]), np.array([1.0, 0.3])
    error = window_error(
        np.stack([amounts, times]), grads, cells, true_times, true_cells, np.float32([windows, weights])
    )

    ours = torch.tensor(np.stack([amounts, times]), dtype=torch.float64, requires_grad=True)
    cell, time = (
        torch.from_numpy(np.append(cells, true_cells)),
        torch.cat([ours[1], torch.from_numpy(true_times)]),
    )
    charge = torch.cat([ours[0], -torch.ones(120)]) * (2 * (cell % 2) - 1)
    shared = sum(
        w * (1 - (time - time[:, None]).abs() / span).relu() for span, w in zip(windows, weights, strict=True)
    )
    plain = charge @ (shared * (cell // 2 == cell[:, None] // 2)) @ charge
    assert error == pytest.approx(plain.item(), rel=1e-4)
    np.testing.assert_allclose(grads, torch.autograd.grad(plain, ours)[0], atol=1e-3)


def test_the_papers_relays_repeat_the_input_and_stay_fixed():
    recipe = read_recipe("paper")
    learner = DirectLearner(recipe)
    before = [block.synapse.weight.detach().clone() for block in learner.blocks]
    samples = Samples(recipe, [random_recording(size=(34, 34))])
    for step in range(2):
        learner.step(recipe.steps // 2 + step, samples)
    moved = [
        block.synapse.weight.detach() != start for block, start in zip(learner.blocks, before, strict=True)
    ]
    free = moved[0][:8], moved[1][:8, :8], moved[2][:, :8, 1, 1]
    assert sum(each.numel() for each in free) == 1040  # the paper's weights
    assert sum(each.sum() for each in moved) == sum(each.sum() for each in free) > 1000
    counts = np.random.default_rng(0).random((30, 2, 5, 6)) < 0.5
    relayed = FastChain(learner.blocks[:2])(pack_counts(counts), (2, 5, 6)).dense(10)[-2:].detach()
    np.testing.assert_array_equal(relayed.permute(3, 0, 1, 2)[2:], counts[:-2])


def test_a_layer_that_cannot_relay_is_refused(small_recipe):
    network = {"design": "direct", "input_bits": 1, "layers": [{"current_decay": 0.5}, {"channels": 8}]}
    with pytest.raises(InputError, match="layer 1 cannot relay"):
        DirectLearner(small_recipe(network=network))
