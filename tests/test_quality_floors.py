"""Each shipped model has a quality floor on generated scenes, which it misses if its training is lost."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import lava_esr
import netx_models
from lava_esr.evaluation.baselines import round_robin
from lava_esr.evaluation.gain import GainOverCopying
from lava_esr.evaluation.metrics import rmse_st
from lava_esr.evaluation.pairs import Pair, own_pair, simulated_scene
from lava_esr.events.scenes import demo_scene
from lava_esr.events.simulator import simulate


def over_copying(model, pair):
    return GainOverCopying(pair, model.scale).of_events(lava_esr.upscale(pair.coarse, model).events)


def as_events_and_frames(model, pair):
    return (over_copying(model, pair) + GainOverCopying(pair, model.scale).of_model_frames(model)) / 2


def over_round_robin(model, pair):
    outputs = round_robin(pair.coarse, model.scale), lava_esr.upscale(pair.coarse, model).events
    baseline, ours = (rmse_st(events, pair.truth.events).rmse for events in outputs)
    return 20 * np.log10(baseline / ours)


# The measure, and the least mean that is allowed in dB: a little under what the model reaches.
FLOORS = {
    "camera": (as_events_and_frames, 0.78),
    "camera-4x": (as_events_and_frames, 0.63),
    "camera-large": (as_events_and_frames, 1.24),
    "camera-split": (over_copying, 0.8),
    "general": (over_round_robin, 0.58),
    "general-100us": (over_round_robin, 0.35),
    "general-4x": (over_round_robin, 0.34),
    "nmnist": (over_round_robin, 0.22),
    "paper": (over_round_robin, -0.24),  # it saw only N-MNIST, and takes one event a voxel
    "tiny": (over_round_robin, 0.4),
}

each_model = pytest.mark.parametrize("name", netx_models.names())


@cache
def scenes(scale):
    truth, coarse = simulate(demo_scene((128, 96)).frames(240_000), (1, scale))
    return [Pair(coarse, truth), *(simulated_scene(number, scale)[1] for number in range(3))]


def margin_db(model):
    measure, floor = FLOORS[model.name]
    return np.mean([measure(model, own_pair(sensors, model)) for sensors in scenes(model.scale)]) - floor


@each_model
def test_it_clears_its_floor(name):
    assert margin_db(lava_esr.load(name)) >= 0


@each_model
def test_it_misses_its_floor_with_its_weights_or_its_readout_zeroed(name):
    model = lava_esr.load(name)
    layers = tuple(replace(layer, weight=0 * layer.weight) for layer in model.layers)
    assert margin_db(replace(model, layers=layers)) < 0
    if readout := getattr(model.design, "readout", None):
        design = replace(model.design, readout=replace(readout, kernel=0 * readout.kernel))
        assert margin_db(replace(model, design=design)) < 0
