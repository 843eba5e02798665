import time
from types import SimpleNamespace

import numpy as np
import pytest

from lava_esr.backends.cpu import CpuBackend
from lava_esr.events.array import Recording, make_events
from lava_esr.hardware import Row, meters, trial
from lava_esr.hardware.rows import cell
from lava_esr.hardware.workload import Workload
from lava_esr.network import Dense, Network
from lava_esr.network.raster import unpack_counts
from tests.hardware.support import NEURON, model_of, random_recording, strided_network


class Faulty(CpuBackend):
    def run(self, counts):
        return super().run(counts) & ~np.uint16(1)


class Slow(CpuBackend):
    def run(self, counts):
        time.sleep(0.02 * counts.shape[1])
        return super().run(counts)


def measured(monkeypatch, kind, workload, budget_s=60):
    monkeypatch.setattr(trial, "open_backend", lambda name, network: kind(network))
    return trial.measure(workload, "lava", budget_s)


@pytest.mark.parametrize(
    "subject", [model_of(), strided_network(np.random.default_rng(0))], ids=["ours", "bare"]
)
def test_agreement_falls_when_spikes_are_lost(monkeypatch, subject):
    workload = Workload.of(random_recording(), subject)
    right, wrong = (measured(monkeypatch, kind, workload) for kind in (CpuBackend, Faulty))
    assert (right.agreement, right.events) == (1, 3000)
    assert 0 < wrong.agreement < 1 and wrong.compared_spikes == right.compared_spikes
    assert workload.delay_steps / 1000 < right.latency_p50_s <= right.latency_p99_s


def test_a_slow_back_end_gets_only_the_start_and_its_row_says_how_much(monkeypatch):
    workload = Workload.of(random_recording(duration_us=2_000_000), model_of())
    row = measured(monkeypatch, Slow, workload, 0.01)
    assert row.part_us == 8000 and row.events == len(workload.events(0, 8)) < 100
    assert "falls behind" in row.notes[-1]


def test_nearly_equal_is_not_shown_as_equal():
    row = Row("cuda", "measured", 1, 1, agreement=0.999999, compared_spikes=10**6)
    assert cell(row, "agreement") == "99.99% of 1,000,000 spikes"


def test_a_dense_network_of_the_sensors_size_gets_each_event_where_slayer_puts_it():
    network = Network((24, 1, 1), (Dense(np.zeros((1, 24), np.int32), NEURON),))
    recording = Recording(make_events([10, 20, 1500], [3, 3, 0], [1, 1, 2], [1, 1, 0]), (4, 3))
    counts = unpack_counts(Workload.of(recording, network).inputs()(0, 2), (24, 1, 1)).reshape(2, 2, 3, 4)
    assert np.argwhere(counts).tolist() == [[0, 1, 1, 3], [1, 0, 2, 0]] and counts.max() == 1


def test_rapl_packages_are_read_across_a_wrap(monkeypatch, tmp_path):
    monkeypatch.setattr(meters, "POWERCAP", tmp_path)
    assert meters.meters_for("cpu") == []
    for zone, name in (("0", "package-0"), ("0:0", "core"), ("1", "psys")):
        (folder := tmp_path / f"intel-rapl:{zone}").mkdir()
        for file, text in (("name", name), ("energy_uj", 9_000_000), ("max_energy_range_uj", 10_000_000)):
            (folder / file).write_text(f"{text}\n")
    (meter,) = meters.meters_for("cpu")
    before_j = meter.read_j()
    (tmp_path / "intel-rapl:0/energy_uj").write_text("500000\n")
    assert meter.since_j(before_j) == 1.5
    (tmp_path / "intel-rapl:0/energy_uj").unlink()
    assert meters.meters_for("cpu") == []


def test_power_comes_from_the_meters_or_is_said_to_be_unavailable(monkeypatch):
    workload = Workload.of(random_recording(duration_us=300_000), model_of())
    monkeypatch.setattr(
        trial, "meters_for", lambda name: [meters.Meter("seven", lambda: 7 * time.perf_counter())]
    )
    row = measured(monkeypatch, CpuBackend, workload)
    assert row.power_w == pytest.approx(7, rel=0.2) and row.energy_per_event_j > 7 * 0.3 / 3000
    monkeypatch.setattr(trial, "meters_for", lambda name: [])
    row = measured(monkeypatch, CpuBackend, workload)
    assert row.power_w is None and "unavailable" in row.notes[0]


def test_intels_profilers_give_a_chips_power(monkeypatch):
    class Board(CpuBackend):
        profile = SimpleNamespace(
            steps=100, total_power_w=1.0, static_power_w=0.2, time_per_step_s=2.5e-4, syn_ops_per_step=99.0
        )

    monkeypatch.setattr(trial, "open_backend", lambda name, network: Board(network))
    row = trial.measure(Workload.of(random_recording(), model_of()), "loihi", 60)
    assert (row.power_w, row.energy_per_event_j) == pytest.approx((0.4, 0.04 / 3000))
    assert (row.basis, row.synaptic_operations_per_step) == ("measured", 99) and "profilers" in row.notes[0]
