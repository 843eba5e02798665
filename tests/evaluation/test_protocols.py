import numpy as np
import pytest

from lava_esr import Recording
from lava_esr.errors import InputError
from lava_esr.evaluation import baselines
from lava_esr.evaluation.datasets import open_recordings
from lava_esr.evaluation.metrics import rmse_st
from lava_esr.evaluation.pairs import make_pair, simulated_pairs
from lava_esr.evaluation.protocols import BASELINES, evaluate
from lava_esr.events.array import make_events, no_events
from tests.evaluation.support import as_others_keep_it
from tests.helpers import random_model, random_recording


def test_the_empty_output_scores_the_known_figure_on_nmnist(real_data):
    scores = [
        rmse_st(no_events(), each.events).rmse
        for each in open_recordings(real_data / "nmnist", "nmnist", "test")
    ]
    assert np.mean(scores) == pytest.approx(0.3603, abs=5e-5)


def test_round_robin_takes_turns_by_pixel_and_polarity():
    coarse = Recording(make_events(range(7), [1, 1, 0, 1, 1, 1, 1], [0] * 7, [1, 1, 1, 0, 1, 1, 1]), (2, 1))
    finer = baselines.round_robin(coarse, 2)
    assert finer[["x", "y"]].tolist() == [(2, 0), (3, 0), (0, 0), (2, 0), (2, 1), (3, 1), (2, 0)]


def test_baselines_rank_as_expected_on_moving_edges():
    results = evaluate(simulated_pairs(2, 2), [random_model()], ["all"])
    rmse = {name: figures["rmse"] for name, figures in results[0].mean.items()}
    assert rmse["interpolated"] < rmse["round robin"] < rmse["random"] < rmse["poisson"] < rmse["copy"]


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("events", [0, 500])
def test_baselines_give_sorted_events_on_the_finer_sensor(name, events):
    finer = BASELINES[name](random_recording(events=events), 4)
    expected = events * (16 if "copy" in name else name != "empty")
    assert len(finer) == pytest.approx(expected, rel=0.02 * (name == "interpolated copy"))
    assert (np.diff(finer["t"]) >= 0).all()
    assert ((finer["x"] >= 0) & (finer["x"] < 52) & (finer["y"] >= 0) & (finer["y"] < 36)).all()


def test_each_protocol_makes_its_input():
    truth = Recording(make_events([0, 10, 20, 30, 1000], [0, 1, 0, 1, 2], [0, 0, 1, 1, 2], [1] * 5), (3, 3))
    times = {name: make_pair(truth, 2, name).coarse["t"].tolist() for name in ("all", "binary", "native")}
    assert times == {"all": [0, 10, 20, 30, 1000], "binary": [0, 1000], "native": [30]}


def test_models_are_scored_beside_baselines_under_their_own_protocols():
    truths = [("a", random_recording(events=9000)), ("too short", random_recording(duration_us=500))]
    for design, protocols in (("placed", ["all", "binary"]), ("split", ["twice"])):
        results = evaluate(truths, [random_model(design)])
        assert [(result.protocol, result.recordings) for result in results] == [
            (name, 1) for name in protocols
        ]
        assert len(results[0].mean) == len(BASELINES) + 1  # though the model shares a baseline's name
    with pytest.raises(InputError, match="different scales"):
        evaluate(truths, [random_model(), random_model(scale=4)])


def test_a_callers_own_array_scores_like_ours_and_is_held_to_its_sensor():
    ours, models, protocols = random_recording(), [random_model()], ["all"]
    assert evaluate([("a", as_others_keep_it(ours))], models, protocols) == evaluate(
        [("a", ours)], models, protocols
    )
    with pytest.raises(InputError, match="outside the 4x4 sensor"):
        evaluate([("a", Recording(ours.events, (4, 4)))], models, ["native"])
