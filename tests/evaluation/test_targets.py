import pytest

from lava_esr import Recording
from lava_esr.errors import InputError
from lava_esr.evaluation import baselines, targets
from lava_esr.evaluation.targets import follow_light, locate_edges, read_codes
from tests.helpers import random_model

MODEL = random_model("split")


@pytest.fixture
def upscaler(monkeypatch):
    """Put copying, changed by a function of the events, in the model's place."""

    def install(change=lambda events: events):
        def upscale(coarse, model):
            return Recording(change(baselines.copy(coarse, 2)), model.output_size(coarse.size))

        monkeypatch.setattr(targets, "upscale", upscale)

    return install


def test_a_finer_sensor_reads_more_codes_and_silence_none(upscaler):
    upscaler(lambda events: events[:0])
    scores = read_codes(MODEL, 20)
    assert scores["true"]["read"] >= 1.5 * scores["bicubic"]["read"] > 0
    assert scores["upscaled"] == {"read": 0, "cells_right": 0.5}
    assert read_codes(MODEL, 2, seed=1) == read_codes(MODEL, 2, seed=1) != read_codes(MODEL, 2, seed=2)


def test_copying_has_no_delay_between_sub_pixels_and_a_finer_sensor_all_of_it(upscaler):
    upscaler()
    scores = locate_edges(MODEL, [200])
    assert scores["upscaled"] == scores["copy"]
    assert (scores["copy"]["delay_share"], scores["copy"]["error_px"]) == pytest.approx((0, 0.5), abs=0.02)
    assert scores["true"]["delay_share"] == pytest.approx(1, abs=0.02) and scores["true"]["error_px"] < 0.1


def test_a_copied_light_keeps_its_count_balance_and_phase(upscaler):
    upscaler()
    for figures in follow_light(MODEL, [5, 500]).values():
        assert list(figures.values()) == pytest.approx([4, 0.5, 1, 1], abs=0.03)


def test_lost_polarities_and_phases_show(upscaler):
    def spoil(events):
        events = events[events["p"] == 0]
        events["t"] += events["x"] % 2 * 1000  # half a period
        return events

    upscaler(spoil)
    figures = follow_light(MODEL, [500])["1 px, 500 Hz"]
    assert list(figures.values()) == pytest.approx([2, 0, 0, 0], abs=0.03)


@pytest.mark.parametrize("study", [read_codes, locate_edges, follow_light])
def test_nothing_to_try_is_refused(study):
    with pytest.raises(InputError):
        study(MODEL, 0 if study is read_codes else [0])
