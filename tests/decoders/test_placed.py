"""Isolated events, whose place the network cannot know, are spread evenly."""

import numpy as np
import pytest

import netx_models
from lava_esr import Recording, Upscaler, load, upscale
from lava_esr.decoders.placed import Placed
from lava_esr.events.array import concatenate, make_events

each_model = pytest.mark.parametrize(
    "model",
    [model for model in map(load, netx_models.names()) if isinstance(model.design, Placed)],
    ids=lambda model: model.name,
)


def shares(events, scale):
    cells = events["y"] % scale * scale + events["x"] % scale
    return np.bincount(cells, minlength=scale**2) / len(events)


def lattice(polarity):
    y, x = np.mgrid[2:200:5, 2:200:5].reshape(2, -1)
    return Recording(make_events(np.arange(len(x)), x, y, polarity), (200, 200))


@each_model
@pytest.mark.parametrize("polarity", [0, 1])
def test_isolated_events_of_many_pixels_are_spread_evenly(model, polarity):
    finer = upscale(lattice(polarity), model).events
    np.testing.assert_allclose(shares(finer, model.scale), 1 / model.scale**2, atol=0.06 / model.scale)


@each_model
def test_one_pixels_isolated_events_take_turns(model):
    recording = Recording(make_events(10**6 * np.arange(16), 2, 2, 1), (5, 5))
    assert set(shares(upscale(recording, model).events, model.scale)) == {1 / model.scale**2}


def test_the_turns_do_not_depend_on_packets_or_threads():
    events = concatenate([lattice(1).events] * 3)
    events["t"] += np.arange(3).repeat(len(events) // 3) * 10**6
    with Upscaler((200, 200), "tiny", threads=3) as upscaler:
        pieces = concatenate(upscaler.stream(np.array_split(events, 7)))
    np.testing.assert_array_equal(pieces, upscale(Recording(events, (200, 200)), "tiny", threads=1).events)
