import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lava_esr.errors import InputError
from lava_esr.evaluation.metrics import change_psnr, rmse_st
from lava_esr.evaluation.reconstruction import compare_pictures, ssim
from lava_esr.evaluation.sharpness import Sharpness
from lava_esr.events.array import no_events
from lava_esr.events.scenes import demo_scene
from lava_esr.events.simulator import simulate
from tests.helpers import IDEAL, random_recording


def dense(recording, bin_us):
    voxels = np.zeros((200_000 // bin_us, 2, 9, 13))
    np.add.at(voxels, (recording["t"] // bin_us, recording["p"], recording["y"], recording["x"]), 1)
    return voxels


@given(st.integers(0, 2**32), st.integers(0, 4000), st.sampled_from([1000, 100]))
@settings(max_examples=25)
def test_rmse_equals_its_definition_on_dense_voxels(seed, events, bin_us):
    output = random_recording(seed, events=events, duration_us=200_000)
    truth = random_recording(seed + 1, events=200, duration_us=120_000, start_us=61_234)
    ours, theirs = (np.minimum(dense(each, bin_us), 1) for each in (output, truth))
    volume = np.ptp(np.nonzero(theirs)[0]) * bin_us / 1000 * theirs.any((0, 1)).sum()
    temporal, spatial = (
        ((ours - theirs) ** 2).sum(),
        ((ours - theirs).reshape(4, -1, 2, 9, 13).sum(1) ** 2).sum(),
    )
    expected = np.sqrt(np.array([temporal + spatial, temporal, spatial]) / volume)
    np.testing.assert_allclose(list(vars(rmse_st(output.events, truth.events, bin_us)).values()), expected)


def test_change_psnr_equals_its_definition():
    output, truth = (random_recording(seed, duration_us=200_000) for seed in (0, 1))
    ours, theirs = (np.diff(dense(each, 20_000), axis=1) for each in (output, truth))
    expected = 10 * np.log10(abs(theirs).max() ** 2 / np.mean((ours - theirs) ** 2))
    assert change_psnr(output.events, truth, 20_000) == pytest.approx(expected)
    assert change_psnr(truth.events, truth, 20_000) == np.inf


def test_a_truth_without_a_span_is_refused():
    for truth in (no_events(), random_recording(duration_us=900).events):
        with pytest.raises(InputError, match="two bins"):
            rmse_st(no_events(), truth)


def test_sharpness_falls_with_jitter_but_not_with_fewer_events():
    (truth,) = simulate(demo_scene((128, 96)).frames(120_000), sensor=IDEAL)
    sharpness, random = Sharpness(truth), np.random.default_rng(0)
    jittered = truth.events.copy()
    jittered["x"] = (jittered["x"] + random.integers(-2, 3, len(truth))).clip(0, 127)
    assert sharpness(truth.events) == 1
    assert sharpness(truth.events[random.random(len(truth)) < 0.5]) == pytest.approx(1, abs=0.08)
    assert sharpness(jittered) < 0.85


def test_picture_measures():
    picture = demo_scene((128, 96)).brightness(0)
    assert ssim(picture, picture) == pytest.approx(1, abs=1e-4)
    assert ssim(np.full((9, 9), 0.2), np.full((9, 9), 0.4)) == pytest.approx(0.1601 / 0.2001)
    assert compare_pictures(5 * np.log(picture + 0.02), picture)["mse"] < 1e-6
    assert compare_pictures(np.roll(picture, 2, 1), picture)["ssim"] < 0.8


@pytest.mark.parametrize("shift_us", [-100_000, 1_700_000_000_000_000])
def test_scores_are_the_same_on_any_clock_with_the_same_blocks(shift_us):
    def scores(start_us):
        output, truth = (random_recording(seed, start_us=start_us + 7_777 * seed) for seed in (1, 2))
        return rmse_st(output.events, truth.events), change_psnr(output.events, truth, 20_000)

    assert scores(shift_us) == scores(0)


def test_streams_on_different_clocks_are_refused():
    output, truth = (random_recording(size=(346, 260), start_us=t) for t in (0, 1_700_000_000_000_000))
    with pytest.raises(InputError, match="share a clock"):
        rmse_st(output.events, truth.events)
