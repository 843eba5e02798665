"""The Lava graph against the same two stages called in one process."""

from functools import cache
from itertools import zip_longest

import numpy as np
import pytest

pytest.importorskip("lava", reason="needs the lava extra")
pytest.importorskip("cv2", reason="needs the video extra")

from engram_host import Config, EngramStage, Glimpse
from engram_host.config import EVENT_MODEL
from engram_host.eye import look, wide_view
from engram_host.graph import graph_frames
from engram_host.processes.engram import Engram
from lava_esr import Recording, upscale
from lava_esr.errors import BackendError, InputError
from lava_esr.events.array import no_events
from lava_esr.events.scenes import demo_scene
from lava_esr.events.simulator import simulate
from lava_esr.processes.streams import Source, run_graph
from tests.processes.leaks import nothing_leaks

TIMES_US = range(0, 60_000, 12_000)
CONFIG = Config(budget=0.3)


@cache
def filmed():
    """True frames at 96x64, wide frames at 24x16, and events at 12x8."""
    scene, random = demo_scene((96, 64)), np.random.default_rng(0)
    fast = {t_us: scene.brightness(8 * t_us) for t_us in range(0, 60_000, 1000)}
    truths = [np.dstack([255 * fast[t_us]] * 3).astype(np.uint8) for t_us in TIMES_US]
    wide = [(t_us, wide_view(truth, 4, 1.0, random)) for t_us, truth in zip(TIMES_US, truths, strict=True)]
    return truths, wide, simulate(fast.items(), (8,))[0]


def camera(request):
    assert request.t_us == TIMES_US[request.frame]
    return look(filmed()[0][request.frame], request.boxes)


def in_process(wide, events, config, model=EVENT_MODEL, glimpses=True):
    stage, finer, frames = EngramStage(config), upscale(events, model), []
    stage.push_events(finer.events, finer.size)
    for (t_us, image), truth in zip(wide, filmed()[0], strict=True):
        frames += stage.push(image, look(truth, stage.wanted((24, 16))) if glimpses else (), t_us)
    return frames


def same(frames, expected):
    def fields(frame):
        return frame.t_us, frame.image.tobytes(), frame.trust.tobytes(), frame.instances, frame.skipped

    return list(map(fields, frames)) == list(map(fields, expected))


@pytest.mark.parametrize("sr", ["fused", "netx"])
@pytest.mark.parametrize("view", ["frames", "events"])
def test_the_graph_gives_the_frames_of_one_process(sr, view):
    _, wide, events = filmed()
    if view == "events":
        wide = [(t_us, None) for t_us in TIMES_US]
    expected = in_process(wide, events, CONFIG)
    assert same(graph_frames(wide, events, camera, CONFIG, sr=sr), expected)
    assert not same(in_process(wide, events, CONFIG, glimpses=False), expected)
    if view == "events":
        assert not same(in_process(wide, Recording(events.events[::2], events.size), CONFIG), expected)


def test_frames_between_wide_frames_come_through():
    _, wide, events = filmed()
    config = Config(budget=0.3, rate=3)
    frames = list(graph_frames(wide, events, camera, config))
    assert [frame.t_us for frame in frames] == list(range(0, TIMES_US[-1] + 1, 4000))
    assert same(frames, in_process(wide, events, config))


def test_a_silent_sensor_and_no_close_up_camera():
    _, wide, events = filmed()
    silence = Recording(no_events(), events.size)
    assert same(graph_frames(wide, silence), in_process(wide, silence, Config(), glimpses=False))


def test_recorded_glimpses_need_neither_requests_nor_events():
    truths, wide, _ = filmed()
    glimpses = [[Glimpse(truth[8:40, 16:64], 16, 8)] for truth in truths[:2]]

    def build():
        engram = Engram()
        Source(wide).out.connect(engram.wide)
        Source(glimpses).out.connect(engram.glimpses)
        return engram.out

    stage = EngramStage()
    expected = [
        stage.push(image, seen, t_us)[0] for (t_us, image), seen in zip_longest(wide, glimpses, fillvalue=())
    ]
    assert same(run_graph(build), expected)


def test_faults_reach_the_caller_and_leave_nothing():
    _, wide, events = filmed()
    with nothing_leaks():
        with pytest.raises(InputError, match="frame times must rise"):
            list(graph_frames(wide[::-1], events))
        with pytest.raises(BackendError, match="Process Eye raised IndexError"):
            list(graph_frames(wide, events, lambda request: [][request.frame]))
    with pytest.raises(InputError, match="no SR stage"):
        graph_frames(wide, events, sr="cpu")
