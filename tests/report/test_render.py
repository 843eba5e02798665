import av
import numpy as np
import pytest
from PIL import Image

from lava_esr import upscale
from lava_esr.errors import InputError, OutputError
from lava_esr.evaluation import baselines
from lava_esr.events.array import Recording, make_events
from lava_esr.events.stream import EventStream
from lava_esr.report.panels import Bicubic, ModelFrames
from lava_esr.report.render import render
from lava_esr.report.sheet import GAP, LABEL_HEIGHT
from tests.evaluation.support import as_others_keep_it
from tests.helpers import random_model, random_recording

UNIX_US = 1_643_243_628_737_093
# A brighter event at the top left, and half a second later a darker one at the bottom right.
COARSE = Recording(make_events([UNIX_US, UNIX_US + 500_000], [0, 2], [0, 1], [1, 0]), (3, 2))
FINE = Recording(make_events([UNIX_US, UNIX_US + 500_000], [1, 5], [1, 3], [1, 0]), (6, 4))
PANELS = {"input": COARSE, "output": EventStream.of(FINE)}
CELL = 90  # a fine pixel on the sheet


def marks(picture):
    """The colour of each lit cell, by (panel, fine column, fine row)."""
    found = {}
    for panel, x, y in np.ndindex(2, 6, 4):
        left, top = panel * (6 * CELL + GAP), LABEL_HEIGHT
        red, _, blue = picture[top + y * CELL + CELL // 2, left + x * CELL + CELL // 2].astype(int)
        if abs(red - blue) > 25:
            found[panel, x, y] = "amber" if red > blue else "blue"
    return found


FIRST = {(0, x, y): "amber" for x in (0, 1) for y in (0, 1)} | {(1, 1, 1): "amber"}
SECOND = {(0, x, y): "blue" for x in (4, 5) for y in (2, 3)} | {(1, 5, 3): "blue"}


@pytest.mark.parametrize(
    ("options", "expected"), [({}, FIRST | SECOND), ({"window_us": 1000}, FIRST), ({"start_us": 1}, SECOND)]
)
def test_a_picture_shows_both_panels_at_one_scale(tmp_path, options, expected):
    render(tmp_path / "a.png", PANELS, **options)
    with Image.open(tmp_path / "a.png") as picture:
        assert marks(np.asarray(picture.convert("RGB"))) == expected


@pytest.mark.parametrize("suffix", [".gif", ".mp4"])
def test_a_video_keeps_time(tmp_path, suffix):
    render(tmp_path / f"a{suffix}", PANELS, fps=10, speed=2)
    with av.open(str(tmp_path / f"a{suffix}")) as video:
        frames = [(frame.time, marks(frame.to_ndarray(format="rgb24"))) for frame in video.decode(video=0)]
    assert frames == [(0, FIRST), (pytest.approx(0.1), {}), (pytest.approx(0.2), SECOND)]


def test_what_cannot_be_drawn_is_refused(tmp_path):
    with pytest.raises(OutputError, match=r"\.png"):
        render(tmp_path / "a.bmp", PANELS)
    for options, cause in (
        ({"start_us": 10**6}, "no events"),
        ({"speed": 1e-9}, "1 µs"),
        ({"fps": 0}, "fps"),
    ):
        with pytest.raises(InputError, match=cause):
            render(tmp_path / "a.gif", PANELS, **options)
    with pytest.raises(InputError, match="1,000,000 frames"):
        render(tmp_path / "a.mp4", {"silence": Recording(make_events([0, 10**12], 0, 0, 1), (3, 2))})
    assert list(tmp_path.iterdir()) == []


def test_a_panel_on_another_clock_is_named(tmp_path, caplog):
    render(tmp_path / "a.png", PANELS | {"from zero": Recording(make_events([0], 0, 0, 1), (3, 2))})
    assert [message.split(" has no events")[0] for message in caplog.messages] == ["from zero"]


def test_a_callers_own_array_is_drawn_like_ours(tmp_path):
    render(tmp_path / "a.png", {"a": FINE})
    render(tmp_path / "b.png", {"a": as_others_keep_it(FINE)})
    assert (tmp_path / "a.png").read_bytes() == (tmp_path / "b.png").read_bytes()


def panels_of(path, count):
    with Image.open(path) as picture:
        pixels = np.asarray(picture.convert("RGB"))[LABEL_HEIGHT:].astype(int)
    pitch = (pixels.shape[1] + GAP) // count
    return [pixels[:, place * pitch : (place + 1) * pitch - GAP] for place in range(count)]


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("crop", [None, (3, 2, 6, 4)])
def test_a_recording_and_its_plain_copy_look_the_same(scale, crop, tmp_path):
    coarse = random_recording(size=(12, 9), events=200)
    copies = Recording(baselines.copy(coarse, scale), (12 * scale, 9 * scale))
    render(tmp_path / "a.png", {"input": coarse, "copy": copies}, window_us=150_000, crop=crop)
    left, right = panels_of(tmp_path / "a.png", 2)
    assert left.std() > 30
    np.testing.assert_array_equal(left, right)


def test_a_crop_is_that_part_of_the_whole_picture(tmp_path):
    panels = {"input": random_recording(1, (12, 9), 200), "fine": random_recording(2, (24, 18), 900)}
    render(tmp_path / "whole.png", panels, zoom=3)
    render(tmp_path / "part.png", panels, crop=(3, 2, 6, 4), zoom=3)
    for whole, part in zip(
        *(panels_of(tmp_path / name, 2) for name in ("whole.png", "part.png")), strict=True
    ):
        np.testing.assert_array_equal(part, whole[12:36, 18:54])
    for options in ({"crop": (7, 0, 6, 4)}, {"crop": (0, 0, 0, 4)}, {"zoom": 0}, {"zoom": 999}):
        with pytest.raises(InputError, match=next(iter(options))):
            render(tmp_path / "no.png", panels, **options)


def test_frames_share_the_scale_of_events(tmp_path):
    y, x = np.divmod(np.arange(4 * 108) % 108, 12)
    even = Recording(make_events(np.arange(432), x, y, np.arange(432) < 324), (12, 9))  # net 2 ON everywhere
    render(tmp_path / "a.png", {"input": even, "bicubic": Bicubic(even)}, window_us=1000)
    np.testing.assert_array_equal(*panels_of(tmp_path / "a.png", 2))

    coarse, model = random_recording(size=(12, 9), duration_us=400_000), random_model("split")
    panels = {"events": upscale(coarse, model), "frames": ModelFrames(coarse, model)}
    render(tmp_path / "b.png", panels, start_us=300_000, window_us=20_000)
    events, frames = panels_of(tmp_path / "b.png", 2)
    assert events.std() > 20
    np.testing.assert_array_equal(events, frames)
