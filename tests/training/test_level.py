"""Training the level design."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

import lava_esr
from lava_esr.errors import InputError
from lava_esr.evaluation.frames import Windows, copied, event_frames
from lava_esr.evaluation.gain import GainOverCopying
from lava_esr.evaluation.pairs import simulated_pairs
from lava_esr.events.scenes import demo_scene, varied_recordings
from lava_esr.events.simulator import simulate
from lava_esr.models import same_data
from lava_esr.training.designs.level.learner import LevelLearner
from lava_esr.training.designs.level.samples import LevelSamples
from lava_esr.training.loop import train
from lava_esr.training.recipe import fine_tuning, parse_recipe, read_recipe


def recipe_with(network=None, **changes):
    layers = [{"channels": 12}, {"channels": 8}, {"channels": 7}]
    data = {"crop": 32, "simulated_scenes": 6, "validation_share": 0.3}
    settings = {"steps": 12, "batch": 10, "checkpoint_steps": 5, "learning_rate": 0.02, "activity_cost": 0.01}
    network = {"design": "level", "layers": layers} | (network or {})
    return parse_recipe({"network": network, "data": data} | settings | changes)


@pytest.fixture(scope="module")
def recordings():
    return [simulate(demo_scene((128, 96)).frames(120_000), seed=seed)[0] for seed in range(3)]


def test_it_learns_to_beat_bicubic_frames_with_whole_weights(recordings, tmp_path):
    trained = train(recipe_with(steps=400, batch=6, checkpoint_steps=400), recordings, tmp_path / "mine")
    gains = [GainOverCopying(pair, 2) for _, pair in simulated_pairs(3, 2)]
    model = lava_esr.load(trained.path)
    assert np.mean([gain.of_model_frames(model) - gain.of_bicubic() for gain in gains]) > 0.1
    assert read_recipe(trained.path) == recipe_with(steps=400, batch=6, checkpoint_steps=400)


def test_a_run_that_stops_while_weights_are_rounded_resumes_to_the_same_model(recordings, tmp_path):
    def stop(history):
        if len(history.loss) == 11:
            raise KeyboardInterrupt

    whole = train(recipe_with(), recordings, tmp_path / "a" / "run", threads=1)
    with pytest.raises(KeyboardInterrupt):
        train(recipe_with(), recordings, tmp_path / "b" / "run", progress=stop)
    resumed = train(recipe_with(), recordings, tmp_path / "b" / "run", threads=3)
    assert same_data(resumed.model, whole.model) and resumed.history.loss == whole.history.loss


@pytest.mark.parametrize("name", ["camera", "camera-4x"])
def test_the_trained_function_is_the_one_that_runs(name):
    """A sample's counts and corrections, through the float network, give the frames that users get."""
    model = lava_esr.load(name)
    model = replace(
        model, layers=tuple(replace(each, neuron=replace(each.neuron, threshold=0)) for each in model.layers)
    )
    learner = LevelLearner(read_recipe(name), start_from=model)
    coarse, _ = varied_recordings((20, 20), model.scale, 200_000, np.random.default_rng(1))
    edges = np.array([0, *model.design.window_steps]) * model.step_us
    corrections = []
    for end_us in (120_000, 140_000):
        now_us = end_us + model.lookahead_steps * model.step_us
        windows = [Windows(now_us - old, old - new) for new, old in pairwise(edges)]
        counts = np.concatenate([event_frames(coarse, each) for each in windows])
        counts = counts.clip(-model.design.max_count, model.design.max_count)
        corrections.append(learner(torch.from_numpy(counts)[None])[0].detach().numpy())
    change = corrections[1] - corrections[0]
    expected = copied(event_frames(coarse, Windows(120_000, 20_000)), model.scale) + change
    assert np.abs(change).max() > 0.5
    rounding = 2 * 38 / model.design.level_unit  # a pair of channels loses up to a unit each in a step
    np.testing.assert_allclose(lava_esr.upscale_frames(coarse, model=model)[6], expected[0], atol=rounding)


def test_a_sample_holds_a_turned_crops_windows_and_the_truths_change(recordings):
    samples = LevelSamples(recipe_with(), recordings, ())
    for number in range(12):
        pair, view = samples._draw(np.random.default_rng([0, 0, number]))

        def crop(recording, start_us, end_us, scale, view=view):
            (frame,) = event_frames(recording, Windows(int(start_us), int(end_us) - int(start_us)))
            frame = np.pad(frame, (0, 32))[view.top * scale :, view.left * scale :][
                : 16 * scale, : 16 * scale
            ]
            frame = frame[:: -1 if view.turn & 2 else 1, :: -1 if view.turn & 1 else 1]
            return (frame.T if view.turn & 4 else frame) * (-1 if view.turn & 8 else 1)

        (counts,), (corrections,) = samples.batch([number])
        span_us = view.level_us[0], view.level_us[2]
        expected = crop(pair.truth, *span_us, 2) - copied(crop(pair.coarse, *span_us, 1), 2)
        np.testing.assert_array_equal(corrections[2], expected)
        sixth = crop(pair.coarse, *(np.floor(view.now_us[1] - age * view.step_us) + 1 for age in (7, 5)), 1)
        np.testing.assert_array_equal(counts[1, ..., 5], sixth.clip(-6, 6))


def test_fine_tuning_starts_from_the_model_and_never_ends_worse(recordings, tmp_path):
    start = lava_esr.load("camera")
    tuned = train(fine_tuning(read_recipe("camera"), 10), recordings, tmp_path / "mine", start_from=start)
    assert tuned.score == max(tuned.trained_score, tuned.start_score)
    assert tuned.trained_score > tuned.start_score - 0.3
    with pytest.raises(InputError, match="another network"):
        LevelLearner(recipe_with(), start_from=start)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ({"layers": [{"channels": 9}]}, "multiple of 8"),
        ({"layers": [{"channels": 8}] * 4}, "1 to 3 layers"),
        ({"layers": [{"channels": 8, "kernel": 2}]}, "odd kernel"),
        ({"window_steps": [4, 2, 9]}, "must rise"),
        ({"window_steps": [1, 2]}, "further back"),
    ],
)
def test_a_faulty_recipe_is_refused(network, cause):
    with pytest.raises(InputError, match=cause):
        recipe_with(network)


def test_varied_scenes_repeat_and_their_two_sensors_see_the_same():
    agreements = []
    for seed in range(12):
        coarse, fine = varied_recordings((16, 12), 2, 80_000, np.random.default_rng(seed))
        again, _ = varied_recordings((16, 12), 2, 80_000, np.random.default_rng(seed))
        np.testing.assert_array_equal(again.events, coarse.events)
        ours, theirs = (event_frames(each, Windows(0, 20_000, 4)) for each in (coarse, fine))
        if len(coarse) > 100:
            agreements.append(np.corrcoef(copied(ours, 2).ravel(), theirs.ravel())[0, 1])
    assert len(agreements) > 6 and np.median(agreements) > 0.5
