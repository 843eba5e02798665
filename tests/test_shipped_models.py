"""The shipped models: their files, their agreement across SLAYER, Lava and `cpu`, and their quality."""

import numpy as np
import pytest

import lava_esr
import netx_models
from lava_esr.backends.cpu import CpuBackend
from lava_esr.evaluation.datasets import open_recordings
from lava_esr.evaluation.metrics import rmse_st
from lava_esr.evaluation.pairs import make_pair, own_protocol, simulated_pairs
from lava_esr.evaluation.protocols import BASELINES, as_method, evaluate, run_method
from lava_esr.events.array import index_at
from lava_esr.events.scenes import demo_scene
from lava_esr.events.simulator import simulate
from lava_esr.hardware import fit
from lava_esr.network.limits import check_chip_ranges
from lava_esr.training.recipe import read_recipe

each_model = pytest.mark.parametrize("name", netx_models.names())
TICKS = 60


@each_model
def test_it_fits_loihi_and_has_its_recipe_and_card(name):
    model, recipe = lava_esr.load(name), read_recipe(name).network
    check_chip_ranges(model.network((346, 260)))
    assert (model.name, model.scale, model.step_us) == (name, recipe.scale, recipe.step_us)
    assert [len(layer.weight) for layer in model.layers] == [layer.channels for layer in recipe.layers]
    assert "icence" in netx_models.path(name).with_suffix(".md").read_text()


def test_tiny_fits_one_loihi_2_at_128_by_128():
    assert fit("tiny", (128, 128), "loihi2").chips == 1


def test_camera_fits_a_davis346_on_eight_loihi_2_chips_and_waits_16_ms():
    report = fit("camera", (346, 260), "loihi2")
    assert report.chips <= 8 and report.tiling.columns * report.tiling.rows <= 8
    assert lava_esr.load("camera").delay_us <= 16_000


@pytest.fixture(params=["real", "simulated"])
def truth(request):
    if request.param == "simulated":
        return simulate(demo_scene((44, 36)).frames(70_000))[0]
    return lava_esr.read(request.getfixturevalue("real_data") / "nmnist/Test/0/00004.bin")


@each_model
def test_slayer_lava_and_cpu_agree_on_every_message_of_every_layer(name, truth):
    torch = pytest.importorskip("torch")
    pytest.importorskip("lava")
    from lava_esr.backends.lava import LavaBackend
    from lava_esr.training.slayer import from_layers

    model = lava_esr.load(name)
    coarse = make_pair(truth, model.scale, own_protocol(model)).coarse
    network = model.network(coarse.size)
    steps = TICKS // model.ticks_per_step
    first = 50_000 // model.step_us - steps // 2
    start, end = (index_at(coarse.events, step * model.step_us) for step in (first, first + steps))
    given = model.encoder(coarse.size).encode(coarse.events[start:end], first, steps)
    unit = 4096 if model.design.name == "level" else 1  # SLAYER's 1.0
    with LavaBackend(network, probe=True) as stock:
        layers = zip(
            CpuBackend(network).run_layers(given),
            stock.run_layers(given),
            network.formats[1:],
            from_layers(model.layers),
            strict=True,
        )
        slayer = torch.from_numpy(network.formats[0].unpack(given) / unit).float().permute(1, 2, 3, 0)[None]
        for ours, lavas, messages, block in layers:
            slayer = block(slayer).detach()
            assert messages.unpack(ours).any()
            np.testing.assert_array_equal(messages.unpack(ours), messages.unpack(lavas))
            np.testing.assert_array_equal(messages.unpack(ours), unit * slayer[0].permute(3, 0, 1, 2))


def test_stock_netx_runs_the_exported_file_itself(tmp_path):
    pytest.importorskip("lava")
    from lava_esr.lava_import import importing_lava

    with importing_lava():
        from lava.lib.dl import netx
    lava_esr.export("paper", tmp_path / "paper.net", (11, 7))
    network = netx.hdf5.Network(str(tmp_path / "paper.net"))
    assert (network.inp.shape, network.out.shape, len(network)) == ((11, 7, 2), (11, 7, 8), 3)
    network.net_config.f.close()


def test_the_lava_back_end_gives_the_same_events():
    pytest.importorskip("lava")
    (recording,) = simulate(demo_scene((21, 15)).frames(40_000))
    ours, stock = (lava_esr.upscale(recording, backend=backend).events for backend in ("cpu", "lava"))
    assert len(ours) > 100
    np.testing.assert_array_equal(ours, stock)


def mean_rmse(method, recordings, protocol):
    pairs = (make_pair(truth, 2, protocol) for truth in recordings)
    return np.mean([rmse_st(run_method(method, pair, 2), pair.truth.events).rmse for pair in pairs])


@pytest.mark.parametrize(
    ("name", "protocol", "most"),
    [("paper", "binary", 0.245), ("nmnist", "all", 0.195), ("nmnist", "binary", 0.210)],
)
def test_quality_on_nmnist(name, protocol, most, real_data):
    recordings = open_recordings(real_data / "nmnist", "nmnist", "test")
    assert mean_rmse(as_method(lava_esr.load(name)), recordings, protocol) <= most


def test_quality_on_natural_scenes(real_data):
    methods = as_method(lava_esr.load("general")), BASELINES["round robin"]
    ours, baseline = (mean_rmse(each, open_recordings(real_data / "events/val"), "all") for each in methods)
    assert ours <= 0.93 * baseline


def test_camera_split_is_closer_to_a_simulated_finer_sensor_than_general_and_the_baselines():
    models = [lava_esr.load(name) for name in ("camera-split", netx_models.MERGED_DEFAULT)]
    scores = evaluate(simulated_pairs(6, 2), models, ["native"])[0].mean
    assert min(scores, key=lambda name: scores[name]["rmse"]) == "camera-split"
    assert max(scores, key=lambda name: scores[name]["psnr_20ms_db"]) == "camera-split"
