"""Scoring, drawing, counting and training give a right result or a `LavaEsrError`, whatever the events."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lava_esr import EventStream, LavaEsrError, Recording
from lava_esr.evaluation.gain import GainOverCopying
from lava_esr.evaluation.metrics import change_psnr, rmse_st
from lava_esr.evaluation.pairs import Pair, make_pair
from lava_esr.evaluation.protocols import BASELINES, evaluate
from lava_esr.evaluation.sharpness import Sharpness
from lava_esr.events.array import EVENT_DTYPE
from lava_esr.hardware import compare
from lava_esr.live.feeds import Feed
from lava_esr.live.loop import run_live
from lava_esr.report.panels import Bicubic, ModelFrames
from lava_esr.report.render import render
from lava_esr.training.recipe import parse_recipe
from tests.evaluation.support import as_others_keep_it
from tests.helpers import random_model, random_recording

SIZE = (12, 8)
GOOD = random_recording(1, SIZE, 300, 40_000)
MODEL = random_model()


def with_value(field, value):
    events = GOOD.events.copy()
    events[field][-1] = value
    return Recording(events, SIZE)


# Each of these must be refused by whatever is told the sensor's size.
INVALID = [
    *(with_value(field, value) for field in "xy" for value in (-1, -32768, 12, 32767)),
    *(with_value("p", value) for value in (-128, 2)),
    *(with_value("t", value) for value in (-(2**63), 2**63 - 1)),
    *(Recording(GOOD.events, size) for size in ((0, 0), (-12, 8), (4, 4), (12,), (10**6, 10**6))),
    Recording(GOOD.events.reshape(2, -1), SIZE),
    Recording(np.zeros((300, 4)), SIZE),
]
# Each of these must give what the same events give when sorted and packed.
ODD = [
    as_others_keep_it(GOOD),
    Recording(GOOD.events[::-1], SIZE),
    Recording(GOOD.events.repeat(2)[::2], SIZE),
    Recording(GOOD.events[:0], SIZE),
    Recording(GOOD.events[:1], SIZE),
    with_value("t", -(10**12)),
    with_value("t", 10**15),
]
numbers = st.sampled_from([-(2**63), -1, 0, 1, 2, 3, 4, 9, 1000, 2.5, 2**31, 2**63, float("nan")])


def packed(recording):
    events = np.empty(len(recording), EVENT_DTYPE)
    for field in "txy":
        events[field] = recording[field]
    events["p"] = recording["p"] > 0
    return Recording(events[np.argsort(events["t"], kind="stable")], recording.size)


def picture(panel, **options):
    with tempfile.TemporaryDirectory() as folder:
        render(Path(folder, "a.png"), {"a": panel}, **{"window_us": 20_000, "zoom": 1} | options)
        return Path(folder, "a.png").read_bytes()


def modelled(source):
    return compare(source, MODEL, [], ["loihi2"], 0.001).events


def trained_loss(recording):
    from lava_esr.training.loop import train

    network = {"design": "split", "window_steps": 8, "layers": [{"channels": 4}]}
    data = {"crop": 8, "duration_steps": 10, "validation_share": 0}
    recipe = parse_recipe({"steps": 2, "batch": 2, "network": network, "data": data})

    def stop(history):  # before the files are written, which takes most of the time
        raise StopIteration(history.loss)

    with tempfile.TemporaryDirectory() as folder, pytest.raises(StopIteration) as stopped:
        train(recipe, [recording], folder, progress=stop)
    return stopped.value.value


def passed_on(recording):
    feed = Feed()
    feed.size, feed.packets = recording.size, lambda stop: [recording.events]
    return run_live(feed, None, []).sent


def chunked(recording):
    return EventStream(recording.size, lambda: [recording.events])


TAKE_A_RECORDING = {
    **{name: lambda each, method=method: method(each, 2) for name, method in BASELINES.items()},
    "make_pair": lambda each: make_pair(each, 2, "twice").coarse.events,
    "gain": lambda each: GainOverCopying(Pair(random_recording(2, (6, 4)), each), 2).of_bicubic(),
    "evaluate": lambda each: [result.mean for result in evaluate([("a", each)], [MODEL], ["all", "native"])],
    "render": picture,
    "render a stream": lambda each: picture(Bicubic(chunked(each))),
    "render frames": lambda each: picture(ModelFrames(each, MODEL)),
    "compare": modelled,
    "compare a stream": lambda each: modelled(chunked(each)),
    "run_live": passed_on,
    "train": trained_loss,
}
del TAKE_A_RECORDING["empty"]  # it reads nothing


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except LavaEsrError:
        return "refused"


@pytest.mark.parametrize("name", TAKE_A_RECORDING)
def test_a_recording_is_refused_or_read_rightly(name):
    function = TAKE_A_RECORDING[name]
    function(GOOD)
    for recording in INVALID:
        with pytest.raises(LavaEsrError):
            function(recording)
    for recording in ODD:
        result = outcome(function, recording)
        if not ("stream" in name and result == "refused"):  # a stream must be in order
            np.testing.assert_equal(result, outcome(function, packed(recording)))


@given(st.sampled_from(INVALID + ODD), st.sampled_from(INVALID + ODD), numbers)
@settings(max_examples=200)
def test_measures_of_any_two_streams_are_in_range(output, truth, length_us):
    with suppress(LavaEsrError):
        assert rmse_st(output.events, truth.events, length_us) == rmse_st(
            packed(output).events, packed(truth).events, length_us
        )
    with suppress(LavaEsrError):
        assert change_psnr(output.events, truth, length_us) == change_psnr(
            packed(output).events, packed(truth), length_us
        )
    with suppress(LavaEsrError):
        assert not Sharpness(truth)(output.events) < 0


@given(st.sampled_from(list(BASELINES.values())), numbers)
def test_a_baseline_stays_on_the_finer_sensor_at_any_scale(method, scale):
    with suppress(LavaEsrError):
        finer = method(GOOD, scale)
        assert all(0 <= x < 12 * scale and 0 <= y < 8 * scale for x, y in finer[["x", "y"]].tolist())


@given(st.sampled_from(["start_us", "window_us", "duration_us", "zoom", "crop"]), numbers, st.booleans())
def test_any_number_is_drawn_or_refused(name, value, as_frames):
    options = {name: (value, 0, 4, 4) if name == "crop" else value}
    with suppress(LavaEsrError):
        assert picture(ModelFrames(GOOD, MODEL) if as_frames else GOOD, **options).startswith(b"\x89PNG")
