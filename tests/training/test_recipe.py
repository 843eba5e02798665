import numpy as np
import pytest

import netx_models
from lava_esr.errors import InputError
from lava_esr.events.merge import merge_pixels
from lava_esr.training.data import Samples, split_recordings
from lava_esr.training.recipe import read_recipe, recipe_text
from tests.helpers import random_recording

LAYER = "[[network.layers]]\nchannels = 8\n"


@pytest.mark.parametrize("name", netx_models.names())
def test_shipped_recipes_survive_being_written_out(name, tmp_path):
    (tmp_path / "copy.toml").write_text(recipe_text(read_recipe(name)))
    assert read_recipe(tmp_path / "copy.toml") == read_recipe(name)


def test_a_recipe_as_windows_saves_it(tmp_path):
    text = '\nSteps = 1e3\n\nLearning-Rate = 1\n[Network]\ndesign = "Direct"\n[[Network.layers]]\n'
    (tmp_path / "a.toml").write_text(text, "utf-8-sig", newline="\r\n")
    recipe = read_recipe(tmp_path / "a.toml")
    assert (recipe.steps, recipe.learning_rate, recipe.network.design) == (1000, 1.0, "direct")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stepz = 3\n" + LAYER, "did you mean steps"),
        ("steps = 2.5\n" + LAYER, "whole number"),
        ("learning_rate = nan\n" + LAYER, "learning_rate is nan; it should be less"),
        ("format_version = 2\n" + LAYER, "upgrade"),
        ("steps = 3", "network is missing"),
        ("steps = 3\nSteps = 4\n" + LAYER, "repeated"),
        (LAYER + "kernal = 3", r"a.toml: network.layers\[1\].kernal is unknown; did you mean kernel"),
        ('[network]\ndesign = "best"\n' + LAYER, "choose from direct, .*placed, split"),
        ("[network]\nscale = 3\n" + LAYER, "network.scale is 3; it should be 2 or 4"),
        ("data = 3\n" + LAYER, "data is 3; it should be a table"),
        ("steps 3", "not TOML"),
        (LAYER + "kernel = 4", "odd"),
        ("[data]\ncrop = 2000\nduration_steps = 9999\n" + LAYER, "over the limit"),
        ("[network]\nstep_us = 1\n" + LAYER, "12 bits cannot express"),
    ],
)
def test_a_wrong_recipe_is_refused_with_the_cause(text, cause, tmp_path):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_recipe(tmp_path / "a.toml")


def test_a_step_of_one_microsecond_works_with_fast_enough_decays(tmp_path):
    (tmp_path / "a.toml").write_text(
        "[network]\nstep_us = 1\n" + LAYER + "current_decay = 1\nvoltage_decay = 0.9"
    )
    assert read_recipe(tmp_path / "a.toml").network.decays(0) == pytest.approx((1, 1 - 0.1**0.001))


def test_samples_repeat_and_their_input_is_their_truth_merged(small_recipe):
    samples = Samples(small_recipe(), [random_recording(size=(41, 9), start_us=10**15)])
    for number in range(20):
        sample = samples[number]
        assert len(sample.fine) > 0 and 0 <= sample.fine["t"].min() <= sample.fine["t"].max() < 40_000
        np.testing.assert_array_equal(merge_pixels(sample.fine, 2), sample.coarse)
        np.testing.assert_array_equal(samples[number].fine, sample.fine)


def test_held_out_recordings_are_not_trained_on(small_recipe):
    recordings = [random_recording(seed, events=100 + seed) for seed in range(10)]
    kept, held = ({len(each) for each in part} for part in split_recordings(recordings, small_recipe()))
    assert (len(kept), len(held), kept & held) == (7, 3, set())
    (start,), (end,) = split_recordings(recordings[:1], small_recipe())
    assert start["t"][-1] <= end["t"][0] and len(start) + len(end) == 100
