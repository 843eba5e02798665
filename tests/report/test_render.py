import av
import numpy as np
import pytest
from PIL import Image

from lava_esr.errors import InputError, OutputError
from lava_esr.events.array import Recording, make_events
from lava_esr.events.stream import EventStream
from lava_esr.report.render import render
from lava_esr.report.sheet import GAP, LABEL_HEIGHT
from tests.evaluation.support import as_others_keep_it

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
