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
from lava_esr.network.encoding import encode
from lava_esr.network.limits import check_chip_ranges
from lava_esr.network.raster import unpack_counts, unpack_spikes
from lava_esr.training.recipe import read_recipe

each_model = pytest.mark.parametrize("name", netx_models.names())
STEPS = 60


@each_model
def test_it_fits_loihi_and_has_its_recipe_and_card(name):
    model, recipe = lava_esr.load(name), read_recipe(name).network
    check_chip_ranges(model.network((346, 260)))
    assert (model.name, model.scale, model.step_us) == (name, recipe.scale, recipe.step_us)
    assert [len(layer.weight) for layer in model.layers] == [layer.channels for layer in recipe.layers]
    assert "icence" in netx_models.path(name).with_suffix(".md").read_text()


def test_tiny_fits_one_loihi_2_at_128_by_128():
    assert fit("tiny", (128, 128), "loihi2").chips == 1


@pytest.fixture(params=["real", "simulated"])
def truth(request):
    if request.param == "simulated":
        return simulate(demo_scene((44, 36)).frames(70_000))[0]
    return lava_esr.read(request.getfixturevalue("real_data") / "nmnist/Test/0/00004.bin")


@each_model
def test_slayer_lava_and_cpu_agree_on_every_spike_of_every_layer(name, truth):
    torch = pytest.importorskip("torch")
    pytest.importorskip("lava")
    from lava_esr.backends.lava import LavaBackend
    from lava_esr.training.slayer import from_layers

    model = lava_esr.load(name)
    coarse = make_pair(truth, model.scale, own_protocol(model)).coarse
    network, first = model.network(coarse.size), 50_000 // model.step_us - STEPS // 2
    start, end = (index_at(coarse.events, step * model.step_us) for step in (first, first + STEPS))
    counts = encode(coarse.events[start:end], network, first, STEPS, model.step_us)
    with LavaBackend(network, probe=True) as stock:
        layers = zip(
            CpuBackend(network).run_layers(counts),
            stock.run_layers(counts),
            network.shapes[1:],
            from_layers(model.layers),
            strict=True,
        )
        slayer = (
            torch.from_numpy(unpack_counts(counts, network.input_shape)).float().permute(1, 2, 3, 0)[None]
        )
        for ours, lavas, shape, block in layers:
            slayer = block(slayer).detach()
            assert ours.any()
            np.testing.assert_array_equal(ours, lavas)
            np.testing.assert_array_equal(unpack_spikes(ours, shape), slayer[0].permute(3, 0, 1, 2))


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


def test_the_default_is_closest_to_a_simulated_finer_sensor():
    models = [lava_esr.load(name) for name in (netx_models.DEFAULT, netx_models.MERGED_DEFAULT)]
    scores = evaluate(simulated_pairs(6, 2), models, ["native"])[0].mean
    assert min(scores, key=lambda name: scores[name]["rmse"]) == netx_models.DEFAULT
    assert max(scores, key=lambda name: scores[name]["psnr_20ms_db"]) == netx_models.DEFAULT
