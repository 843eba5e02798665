from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lava_esr.backends import tiled
from lava_esr.backends.cpu import CpuBackend
from lava_esr.backends.tiled import TiledBackend, tile_axes
from lava_esr.errors import BackendError, InputError, ModelError
from lava_esr.network import Network
from lava_esr.upscaler import Upscaler, upscale
from tests.hardware.support import conv, model_of, random_counts, random_recording, strided_network


def network_of(size, random):
    bias = random.integers(0, 3, (18, 1, 1), dtype=np.int32)
    layers = conv(random, 2, 5, 3, 5), conv(random, 5, 18, 3, 3, bias=bias)
    return Network((2, size[1], size[0]), layers, input_bits=2)


def agrees(size, tile):
    random = np.random.default_rng(0)
    network = network_of(size, random)
    whole = CpuBackend(network)
    with TiledBackend(network, tile) as backend:
        runs = (random_counts(random, network, steps, 0.3) for steps in (7, 3))
        return all(np.array_equal(backend.run(counts), whole.run(counts)) for counts in runs)


@settings(max_examples=25)
@given(st.integers(1, 70), st.integers(1, 20), st.integers(9, 40), st.integers(6, 22))
def test_tiles_give_the_spikes_of_the_whole(width, height, tile_width, tile_height):
    assert agrees((width, height), (tile_width, tile_height))


@pytest.mark.parametrize("narrower", [(2, 2), (3, 1)])
def test_the_halo_is_no_wider_than_needed(monkeypatch, narrower):
    axes = tile_axes(network_of((30, 20), np.random.default_rng(0)))
    assert [axis.halo for axis in axes] == [3, 2]
    axes = [axis._replace(halo=halo) for axis, halo in zip(axes, narrower, strict=True)]
    monkeypatch.setattr(tiled, "tile_axes", lambda network: axes)
    assert not agrees((30, 20), (12, 9))


def test_tiled_events_equal_untiled():
    recording, model = random_recording((40, 22), 8000), model_of()
    backend = TiledBackend(model.network(recording.size), (16, 12))
    assert len(backend.tiles) == 9
    with Upscaler(recording.size, model, backend) as upscaler:
        finer = np.concatenate([upscaler.push(recording.events), upscaler.flush()])
    assert np.array_equal(finer, upscale(recording, model).events)


def test_what_cannot_be_tiled_is_refused():
    network = model_of().network((400, 400))
    with pytest.raises(InputError, match="at least 5x5"):
        TiledBackend(network, (4, 40))
    with pytest.raises(InputError, match="larger tiles"):
        TiledBackend(network, (5, 5))
    with pytest.raises(ModelError, match="layer 3"):
        TiledBackend(strided_network(np.random.default_rng(0)), (8, 8))
    by_row = replace(network.layers[1], bias=np.ones((5, 400, 1), np.int32))
    with pytest.raises(ModelError, match="layer 2"):
        TiledBackend(replace(network, layers=(network.layers[0], by_row)), (99, 99))


def test_tiles_that_started_are_closed_when_a_later_one_fails(monkeypatch):
    running = []

    class Scarce(CpuBackend):
        def __init__(self, name, network, threads):
            if len(running) == 2:
                raise BackendError("no board is left")
            super().__init__(network)
            running.append(self)

        def close(self):
            running.remove(self)

    monkeypatch.setattr(tiled, "open_backend", Scarce)
    with pytest.raises(BackendError):
        TiledBackend(model_of().network((30, 30)), (12, 12))
    assert running == []
