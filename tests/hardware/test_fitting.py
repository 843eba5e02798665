from dataclasses import replace

import numpy as np
import pytest

from lava_esr.backends.tiled import TiledBackend
from lava_esr.errors import InputError, ModelError
from lava_esr.hardware import fit, load_chip
from lava_esr.network import Conv, Dense, Network
from tests.hardware.support import NEURON, model_of, strided_network


def test_fourteen_channels_twice_fill_a_loihi_2_at_128x128():
    full = fit(model_of((14, 14)), (128, 128))
    assert (full.fits, full.cores, full.limit, full.tiling, full.warnings) == (True, 128, "neurons", None, [])
    assert (full.largest_sensor, full.host_in_bytes, full.host_out_bytes) == ((128, 128), 8192, 28_672)
    assert fit(model_of((16, 14)), (128, 128)).chips == 2


def test_yolo_kp_takes_the_cores_that_intels_compiler_gave_it():
    channels = (3, 16, 32, 64, 128, 256, 256, 512, 256, 512, 48)
    shapes = zip(
        channels[1:], channels, (3, 3, 3, 3, 3, 3, 3, 1, 3, 1), (2, 2, 2, 2, 1, 2, 1, 1, 1, 1), strict=False
    )
    layers = tuple(
        Conv(np.zeros((o, i, k, k), np.int32), NEURON, (k // 2, k // 2), (s, s)) for o, i, k, s in shapes
    )
    assert fit(Network((3, 448, 448), layers)).cores == pytest.approx(574, rel=0.05)


@pytest.mark.parametrize("chip", ["loihi1", "loihi2"])
def test_the_suggested_sensor_and_tiles_fit(chip):
    model, size = model_of((16, 8)), (346, 260)
    result = fit(model, size, chip)
    tiling, (width, height) = result.tiling, result.largest_sensor
    assert not result.fits and fit(model, tiling.size, chip).fits and fit(model, (width, height), chip).fits
    assert not fit(model, (width + 1, round((width + 1) * 260 / 346)), chip).fits
    assert len(TiledBackend(model.network(size), tiling.size).tiles) == tiling.columns * tiling.rows


def test_what_a_chip_would_get_wrong_is_said():
    assert "binary" in fit(model_of(), (8, 8), "loihi1").warnings[0]
    assert fit(model_of(input_bits=1), (8, 8), "loihi1").warnings == []
    wide = fit(model_of(), (300, 8))
    assert "255 wide" in wide.warnings[0] and wide.tiling.size[0] <= 255
    odd = Network((4, 1, 1), (Dense(np.ones((2, 4), np.int32), NEURON),))
    assert "even" in fit(odd).warnings[0]


def test_the_limit_that_binds_is_named():
    network = Network((2000, 1, 1), (Dense(np.zeros((500, 2000), np.int32), NEURON),))
    assert fit(network).limit == "synapse memory"
    with pytest.raises(ModelError, match=r"layer 1 \(dense\).*axons in"):
        fit(network, chip=replace(load_chip("loihi1"), axons_per_core=1999))


def test_a_size_that_is_missing_or_impossible_is_refused():
    with pytest.raises(InputError, match=r"size=\(128, 128\)"):
        fit(model_of())
    with pytest.raises(ModelError, match="leave out size"):
        fit(strided_network(np.random.default_rng(0)), (64, 64))
