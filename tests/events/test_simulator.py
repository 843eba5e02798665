from dataclasses import replace

import av
import numpy as np
import PIL.Image
import pytest
from scipy.ndimage import map_coordinates

from lava_esr import read
from lava_esr.errors import InputError
from lava_esr.events.array import make_events
from lava_esr.events.footage import footage
from lava_esr.events.scenes import MovingPicture, MovingScene, random_scene, read_photo, read_photos
from lava_esr.events.simulated_files import simulate_files
from lava_esr.events.simulator import (
    DARK_LEVEL,
    Sensor,
    Simulator,
    integrate_and_fire,
    simulate,
)
from tests.helpers import IDEAL


def ramp(rise=2.5, steps=10, size=(20, 20)):
    """Log brightness that rises evenly over 100 ms."""
    for step in range(steps + 1):
        yield (
            step * 100_000 // steps,
            np.full(size, 0.05 * np.exp(rise * step / steps) - DARK_LEVEL, np.float32),
        )


def gaps(recording):
    return np.diff(recording["t"][(recording["x"] == 3) & (recording["y"] == 4)])


def test_a_ramp_gives_evenly_spaced_events_between_frames():
    (recording,) = simulate(ramp(steps=3), sensor=IDEAL)
    assert recording["p"].all() and len(recording) == pytest.approx(400 * 9.5, rel=0.02)
    np.testing.assert_allclose(gaps(recording), 10_000, atol=3)
    assert (np.diff(recording["t"]) >= 0).all()


def test_each_imperfection_has_its_effect():
    def run(frames, **changes):
        return simulate(frames, sensor=replace(IDEAL, **changes))[0]

    def counts(recording):
        return np.bincount(recording["y"] * 20 + recording["x"], minlength=400)

    assert gaps(run(ramp(), refractory_us=15_000)).min() >= 15_000
    assert counts(run(ramp(), mismatch=0.2)).std() > 3 * counts(run(ramp())).std()
    assert len(run(ramp(steps=100), bandwidth_hz=4)) < 0.7 * len(run(ramp()))
    assert len(run(ramp(0))) == 0
    assert len(run(ramp(0), noise_hz=100)) == pytest.approx(4000, rel=0.06)
    hot = counts(run(ramp(0), hot_share=0.05, hot_hz=1000))
    assert 8 < np.count_nonzero(hot) < 35 and hot[hot > 0].min() > 60


@pytest.mark.parametrize("seed", range(4))
def test_events_add_up_to_the_true_brightness_on_both_sensors(seed):
    scene = random_scene((32, 24), np.random.default_rng(seed))
    for scale, recording in zip((1, 2), simulate(scene.frames(60_000), (1, 2), IDEAL), strict=True):
        frames = [
            scene.brightness(t).reshape(24 // scale, scale, -1, scale).mean((1, 3)) for t in (0, 60_000)
        ]
        total = np.zeros_like(frames[0])
        np.add.at(total, (recording["y"], recording["x"]), 0.25 * (2 * recording["p"] - 1))
        assert abs(total - np.diff(np.log(np.add(frames, DARK_LEVEL)), axis=0)).max() <= 1.51 * 0.25


def test_a_layer_moves_as_stated():
    dot = MovingPicture(np.ones((3, 3), np.float32), np.ones((3, 3), np.float32), (5, 20), (100, -50))
    rows, columns = np.nonzero(MovingScene((40, 30), (dot,)).brightness(200_000))
    assert (columns.mean(), rows.mean()) == pytest.approx((25, 10), abs=0.5)


def test_a_background_is_mirrored_without_end():
    picture = np.random.default_rng(0).random((5, 7), np.float32)
    layer = MovingPicture(picture, None, (-300.2, 91.7), angle=0.6, zoom=1.7)
    y, x = np.mgrid[:30, :40]
    place = (x + 300.2 + 1j * (y - 91.7)) * np.exp(-0.6j) / 1.7
    expected = map_coordinates(picture, [place.imag + 2, place.real + 3], order=1, mode="mirror")
    np.testing.assert_allclose(MovingScene((40, 30), (layer,)).brightness(0), expected, atol=2e-3)


def test_a_long_scene_starts_at_once():
    assert next(footage("demo", (8, 8), 10**15))[0] == 0


def test_a_phones_video_is_turned_upright(tmp_path):
    stored = np.zeros((16, 32), np.uint8)
    stored[:8, :8] = 255
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        video = container.add_stream("h264", 10, width=32, height=16)
        video.set_display_rotation(-90)  # clockwise
        for frame in [av.VideoFrame.from_ndarray(stored, "gray") for _ in range(2)] + [None]:
            container.mux(video.encode(frame))
    for size, shape in ((None, (32, 16)), ((8, 16), (16, 8))):
        (_, first), (_, second) = footage(tmp_path / "a.mp4", size)
        assert first.shape == second.shape == shape and first[1, -2] > 0.9 > 0.1 > first[1, 1]


def test_photos_as_people_keep_them(tmp_path):
    grey = np.random.default_rng(0).integers(255, size=(20, 30), dtype=np.uint8)
    PIL.Image.fromarray(grey).save(tmp_path / "a.png")
    PIL.Image.fromarray((grey.astype(int) * 257).astype(">u2")).save(tmp_path / "b.TIF")
    (tmp_path / "._a.png").write_text("what macOS leaves on other disks")
    np.testing.assert_allclose(*read_photos(tmp_path), atol=0.005)
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:200])
    with pytest.raises(InputError, match=r"cut\.png cannot be read"):
        read_photo(tmp_path / "cut.png")


def test_the_files_equal_the_recordings_for_a_moving_photo(tmp_path):
    PIL.Image.fromarray(np.random.default_rng(0).integers(255, size=(60, 80), dtype=np.uint8)).save(
        tmp_path / "a.png"
    )
    frames, files = (
        list(footage(tmp_path / "a.png", (41, 30), 50_000)),
        {n: tmp_path / f"{n}.npz" for n in (1, 2)},
    )
    written = simulate_files(frames, files, Sensor(), 3)
    assert [size for _, size, _ in written] == [(41, 30), (20, 15)]
    for (path, _, count), expected in zip(written, simulate(frames, (1, 2), seed=3), strict=True):
        assert count == len(expected) > 100
        np.testing.assert_array_equal(read(path).events, expected.events)


def test_integrate_and_fire_lets_opposite_events_cancel():
    events = make_events(range(10), [2, 3] * 5, [1] * 10, [1, 1, 1, 0, 1, 1, 0, 0, 0, 0])
    assert integrate_and_fire(events, (4, 2), 2).tolist() == [(5, 1, 0, 1), (9, 1, 0, 0)]


def test_bad_frames_and_settings_are_refused():
    simulator = Simulator((3, 2))
    simulator.push(5, np.ones((2, 3), np.float32))
    for t_us, frame in ((5, np.ones((2, 3))), (9, np.ones((3, 2))), (9, np.full((2, 3), np.nan))):
        with pytest.raises(InputError):
            simulator.push(t_us, frame)
    with pytest.raises(InputError, match="threshold"):
        Sensor(threshold=0)
