import numpy as np
import pytest

import lava_esr
from lava_esr.errors import InputError
from lava_esr.evaluation import baselines, gain
from lava_esr.evaluation.datasets import open_pairs
from lava_esr.evaluation.frames import bicubic
from lava_esr.evaluation.gain import GainOverCopying, window_starts
from lava_esr.evaluation.pairs import Pair, make_pair
from lava_esr.events.array import Recording, concatenate, make_events
from tests.helpers import random_recording


def random_pair(scale=2, start_us=0):
    coarse = random_recording(1, (16, 14), 3000, 240_000, start_us)
    return Pair(coarse, random_recording(2, (16 * scale, 14 * scale), 9000, 240_000, start_us))


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("batch_values", [1, 1 << 24])
def test_the_gain_equals_its_definition_in_any_batches(scale, batch_values, monkeypatch):
    monkeypatch.setattr(gain, "BATCH_VALUES", batch_values)
    pair, border = random_pair(scale), 3 * scale

    def frames(events):
        sums = np.zeros((28, *pair.truth.size[::-1]))
        for frame, start_us in zip(sums, range(60_000, 195_001, 5000), strict=True):
            inside = events[(events["t"] >= start_us) & (events["t"] < start_us + 20_000)]
            np.add.at(frame, (inside["y"], inside["x"]), 2 * inside["p"] - 1)
        return sums[:, border:-border, border:-border]

    copies, output = baselines.copy(pair.coarse, scale), baselines.random(pair.coarse, scale)
    errors = [np.mean((frames(each) - frames(pair.truth.events)) ** 2) for each in (copies, output)]
    measure = GainOverCopying(pair, scale)
    assert measure.of_events(output) == pytest.approx(10 * np.log10(errors[0] / errors[1]))
    assert (measure.of_events(copies), measure.of_events(pair.truth.events)) == (0, np.inf)


def test_bicubic_resizes_as_torch_does():
    torch = pytest.importorskip("torch")
    frames = np.random.default_rng(0).normal(size=(2, 5, 7)).astype(np.float32)
    for scale in (2, 4):
        expected = torch.nn.functional.interpolate(torch.from_numpy(frames)[None], None, scale, "bicubic")
        np.testing.assert_allclose(bicubic(frames, scale), expected[0], atol=1e-5)


def test_any_clock_and_length_can_be_scored():
    scores = [GainOverCopying(random_pair(start_us=t), 2).of_bicubic() for t in (0, -(10**6), 17 * 10**14)]
    assert scores[0] == scores[1] == scores[2] > 0
    assert list(window_starts(random_recording(duration_us=3000))) == [0]
    assert list(window_starts(random_recording(duration_us=50_000))) == [
        10_000,
        15_000,
        20_000,
        25_000,
        30_000,
        35_000,
        40_000,
    ]
    late = concatenate([random_pair().truth.events, make_events([10**11], 0, 0, 1)])  # a day of silence
    assert GainOverCopying(Pair(random_pair().coarse, Recording(late, (32, 28))), 2).of_bicubic() > 0


@pytest.mark.parametrize(("scale", "coarse_events"), [(2, 16), (4, 4)])
def test_coarsening_twice_gives_pixels_2_wide_as_the_truth(scale, coarse_events):
    y, x = np.divmod(np.arange(256) % 64, 8)
    pair = make_pair(Recording(make_events(np.arange(256), x, y, 1), (8, 8)), scale, "twice")
    assert (pair.truth.size, len(pair.truth)) == ((4, 4), 64)
    assert (pair.coarse.size, len(pair.coarse)) == ((4 // scale,) * 2, coarse_events)


def test_a_folder_of_pairs_is_matched_by_name(tmp_path):
    pair = random_pair()
    for name in ("coarse/a.npz", "coarse/more/b.npz", "fine/a.npz", "fine/more/b.npz"):
        lava_esr.write(tmp_path / name, pair.coarse if "coarse" in name else pair.truth)
    found = dict(open_pairs(tmp_path))
    assert list(found) == ["a.npz", "more/b.npz"] and found["a.npz"].truth.size == (32, 28)
    with pytest.raises(InputError, match="16x14 and 32x28 are no pair at scale 4"):
        GainOverCopying(found["a.npz"], 4)
    (tmp_path / "fine/a.npz").unlink()
    with pytest.raises(InputError, match=r"a\.npz is in only one"):
        next(open_pairs(tmp_path))


@pytest.mark.parametrize(("kind", "known_db"), [("simulated", 1.69), ("real", 0.76)])
def test_bicubic_frames_score_the_known_figures(kind, known_db, real_data):
    gains = [GainOverCopying(pair, 2).of_bicubic() for _, pair in open_pairs(real_data / "pairs" / kind)]
    assert np.mean(gains) == pytest.approx(known_db, abs=0.005)
