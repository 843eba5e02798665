"""The decoders' kernels against their definitions, written out event by event."""

from collections import defaultdict

import numpy as np
import pytest

from lava_esr import upscale
from lava_esr.backends.cpu import CpuBackend
from lava_esr.events.array import make_events
from lava_esr.network.encoding import encode
from lava_esr.network.raster import pack_spikes, unpack_counts, unpack_spikes
from tests.helpers import random_model, random_recording


def readouts(model, recording):
    """Each event with its readout."""
    network, (kernel, bias, mix) = model.network(recording.size), vars(model.design.readout).values()
    first = -len(kernel[0])
    raster = CpuBackend(network).run(encode(recording.events, network, first, 250, model.step_us))
    spikes = unpack_spikes(raster, network.shapes[-1]).astype(int)
    for t, x, y, p in recording.events.tolist():
        now = t // model.step_us + model.delay_steps - first
        window = spikes[now - np.arange(len(kernel[0])), :, y, x]
        linear, hidden = np.split(np.einsum("ac,acj->j", window, kernel[p]) + bias[p], [mix.shape[1]])
        yield (t, x, y, p), (linear + np.trunc(hidden.clip(min=0) @ mix / 1024)) / 1024


def test_encoding_counts_by_step_and_saturates():
    events = make_events([5000] * 9 + [5999, 6000], [2] * 11, [1] * 11, [1] * 9 + [0, 0])
    network = random_model().network((3, 2))
    counts = unpack_counts(encode(events, network, 4, 3, 1000), network.input_shape)
    assert counts[:, :, 1, 2].tolist() == [[0, 0], [1, 7], [1, 0]]
    assert counts.sum() == 9


@pytest.mark.parametrize(("scale", "window"), [(2, 64), (2, 70), (4, 12)])
def test_placed_takes_the_best_free_sub_pixel(scale, window):
    model, recording = random_model(scale=scale, window=window), random_recording(size=(5, 4))
    finer, rule = upscale(recording, model).events, model.design
    state = defaultdict(lambda: (np.zeros(scale**2), -1, ()))
    for ((t, *pixel), values), event in zip(readouts(model, recording), finer, strict=True):
        credit, last, taken = state[tuple(pixel)]
        taken = taken if t // 1000 == last and len(taken) < scale**2 else ()
        share = np.logaddexp(0, values) / np.logaddexp(0, values).sum()
        credit = credit * (1 - rule.leak) ** (t // 1000 - last) + share
        cell = event["y"] % scale * scale + event["x"] % scale
        score = credit + rule.greed * share
        assert cell not in taken
        assert score[cell] > np.delete(score, taken).max() - 0.03  # the softplus comes from a table
        credit[cell] -= 1
        state[tuple(pixel)] = credit, t // 1000, (*taken, cell)


def test_split_follows_its_definition():
    model, recording = random_model("split"), random_recording(events=600)
    expected = []
    for (t, x, y, p), values in readouts(model, recording):
        amounts, shifts = (values / (1 + abs(values))).reshape(2, 4)
        for cell, number in enumerate(np.floor(1.5 * (1 + amounts) + 0.5)):
            times = (
                t + 9000 * shifts[cell] * abs(shifts[cell]) + 1000 * (np.arange(number) - (number - 1) / 2)
            )
            expected += [
                (2 * x + cell % 2, 2 * y + cell // 2, p, max(time, recording["t"][0])) for time in times
            ]
    finer = upscale(recording, model).events
    np.testing.assert_allclose(sorted(finer[["x", "y", "p", "t"]].tolist()), sorted(expected), atol=1.01)


def test_a_direct_spike_takes_its_pixels_time_or_the_start_of_the_step():
    spikes = np.zeros((2, 8, 2, 3))
    spikes[0, 4 + 2, 1, 2] = spikes[0, 1, 1, 2] = spikes[0, 3, 0, 0] = spikes[1, 4, 1, 2] = spikes[
        1, 0, 0, 1
    ] = 1
    events = make_events([7100, 7200, 7300, 8500], [2, 2, 2, 1], [1, 1, 1, 0], [0, 1, 1, 1])
    finer = random_model("direct").decoder((3, 2)).decode(events, pack_spikes(spikes), 7)
    assert finer.tolist() == [
        (7000, 1, 1, 0),
        (7100, 5, 2, 0),
        (7200, 4, 3, 1),
        (8000, 4, 2, 1),
        (8500, 2, 0, 0),
    ]
