"""Model files of format version 1, with the arrays that went into them and the events that they gave."""

from pathlib import Path

import numpy as np
import pytest

from lava_esr import Recording, export, load, upscale
from lava_esr.network import Cuba, load_network

FOLDER = Path(__file__).parent / "v1" / "models"
SETTINGS = {"placed": {"greed": 1.0, "leak": 0.04}, "split": {"reach_us": 9000}, "direct": {}}
each_design = pytest.mark.parametrize("design", SETTINGS)


@each_design
def test_a_stored_model_opens_whole(design):
    model, expected = load(FOLDER / f"{design}.net"), dict(np.load(FOLDER / f"{design}.npz"))
    assert (model.name, model.scale, model.step_us) == (f"stored-{design}", 2, 800)
    assert (model.lookahead_steps, model.input_bits) == (3, 3)
    assert model.delay_us == (14_601 if design == "split" else 4800)
    assert load_network(FOLDER / f"{design}.net").input_shape == (2, 5, 7)
    assert [layer.padding for layer in model.layers] == [(2, 1), (1, 1)]
    for index, layer in enumerate(model.layers):
        np.testing.assert_array_equal(layer.weight, expected[f"weight{index}"])
        assert (layer.neuron, layer.stride, layer.bias) == (Cuba(64, 2500, 700), (1, 1), None)
    assert {name: getattr(model.design, name) for name in SETTINGS[design]} == SETTINGS[design]
    for name in () if design == "direct" else ("kernel", "bias", "mix"):
        np.testing.assert_array_equal(getattr(model.design.readout, name), expected[name])


@each_design
def test_a_stored_model_gives_the_same_events_also_once_exported_again(design, tmp_path):
    recording = Recording(np.load(FOLDER / "input.npy"), (7, 5))
    export(FOLDER / f"{design}.net", tmp_path / "again.net", (9, 9))
    with np.load(FOLDER / f"{design}.npz") as expected:
        for path in (FOLDER / f"{design}.net", tmp_path / "again.net"):
            np.testing.assert_array_equal(upscale(recording, path).events, expected["events"])
