import numpy as np
import pytest

nir = pytest.importorskip("nir", reason="needs the nir extra")

from lava_esr.backends.cpu import CpuBackend  # noqa: E402
from lava_esr.errors import OutputError  # noqa: E402
from lava_esr.network.nir import export_nir  # noqa: E402
from lava_esr.network.raster import unpack_counts, unpack_spikes  # noqa: E402
from tests.hardware.support import model_of, random_counts  # noqa: E402


def test_the_file_holds_the_network_and_its_decoder(tmp_path):
    model, path = model_of(), tmp_path / "model.nir"
    export_nir(model, path, (12, 7))
    graph = nir.read(path)
    assert tuple(graph.nodes["output"].output_type["output"]) == (5, 7, 12)
    assert np.array_equal(graph.nodes["conv2"].weight, model.layers[1].weight)
    assert np.array_equal(graph.metadata["kernel"], model.design.readout.kernel)
    assert (graph.metadata["step_us"], graph.metadata["decoder"]) == (1000, "placed")
    with pytest.raises(OutputError, match="force=True"):
        export_nir(model, path, (12, 7))
    export_nir(model, path, (3, 3), force=True)
    assert nir.read(path).nodes["neurons1"].r.shape == (6, 3, 3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_snntorch_runs_the_file_with_nearly_the_same_spikes(tmp_path):
    importer = pytest.importorskip("snntorch.import_nir", reason="needs snntorch")
    import torch

    model, size = model_of(), (16, 11)
    network, layers = model.network(size), len(model.layers)
    counts = random_counts(np.random.default_rng(0), network, 100)
    expected = unpack_spikes(CpuBackend(network).run(counts), network.shapes[-1])[layers:] > 0
    export_nir(model, tmp_path / "model.nir", size)
    module, state, steps = importer.import_from_nir(nir.read(tmp_path / "model.nir")), None, []
    with torch.no_grad():
        for step in unpack_counts(counts, network.input_shape)[:-layers]:
            spikes, state = module(torch.tensor(step[None], dtype=torch.float32), state)
            steps.append(spikes[0].numpy() > 0)
    assert expected.sum() > 5000
    assert (expected & steps).sum() / (expected | steps).sum() > 0.95
