import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lava_esr import EventStream, Recording, denoise
from lava_esr.events.array import concatenate, make_events, no_events, sort_by_time
from lava_esr.events.denoising import HOT_SCORE, Denoiser, Noise
from lava_esr.events.scenes import demo_scene
from lava_esr.events.simulator import Sensor, simulate
from tests.events.samples import random_recording

SIZE = (64, 48)
SECOND_US = 1_000_000


def filtered(*parts, size=SIZE):
    """The rows that are kept of all the parts together, and what was dropped."""
    denoiser = Denoiser(size)
    return denoiser.push(concatenate(parts)).tolist(), denoiser.noise


def hot_pixel(x, y, polarities=(1,), rate_hz=200, seed=0):
    random = np.random.default_rng(seed)
    t = np.sort(random.integers(SECOND_US, size=rate_hz))
    return make_events(t, x, y, random.choice(polarities, rate_hz))


def light(pixels, hz, burst):
    """A row of pixels that each send `burst` events at each switch."""
    switch, step, x = np.mgrid[: 2 * hz, :burst, :pixels].reshape(3, -1)
    return make_events(switch * SECOND_US // (2 * hz) + 20 * step + 3 * x, 10 + x, 10, switch % 2)


@pytest.mark.parametrize("start_us", [0, -4 * 10**18, 1_643_243_628_737_093])
def test_an_event_is_kept_if_a_neighbour_fired_within_the_window(start_us):
    recording = random_recording(600, (12, 7), start_us, span_us=SECOND_US)
    rows = recording.events.tolist()
    expected = [
        (t, x, y, p)
        for index, (t, x, y, p) in enumerate(rows)
        if any(max(abs(x - u), abs(y - v)) == 1 and t - then <= 9000 for then, u, v, _ in rows[:index])
    ]
    assert 100 < len(expected) < 500
    assert denoise(recording, window_us=9000).events.tolist() == expected


@given(st.lists(st.integers(0, 3000), max_size=12))
def test_the_cuts_of_a_stream_change_nothing(cuts):
    noise = random_recording(2000, SIZE, span_us=SECOND_US).events
    events = sort_by_time(concatenate([noise, hot_pixel(0, 0), hot_pixel(63, 47), light(3, 50, 2)]))
    reports = []
    stream = denoise(EventStream(SIZE, lambda: np.split(events, sorted(cuts))), report=reports.append)
    rows, dropped = filtered(events)
    for _ in range(2):
        assert stream.collect().events.tolist() == rows
    assert reports == [dropped] * 2 == [Noise(len(events) - len(rows), 2)] * 2


@pytest.mark.parametrize("polarities", [(1,), (0, 1)])
def test_a_hot_pixel_is_dropped_and_supports_no_neighbour(polarities):
    beside = make_events(np.arange(200_000, SECOND_US, 100_000), 6, 5, 1)
    assert filtered(hot_pixel(5, 5, polarities), beside) == ([], Noise(208, 1))


def test_hot_pixels_that_touch_stop_supporting_each_other():
    rows, noise = filtered(*(hot_pixel(x, y, seed=x + 9 * y) for x, y in ((5, 5), (6, 5), (5, 6))))
    assert noise.hot_pixels == 3 and len(rows) <= 3 * HOT_SCORE and rows[-1][0] < SECOND_US / 4


def test_a_pixel_that_has_cooled_down_is_heard_again():
    later = make_events([20 * SECOND_US, 20 * SECOND_US + 1, 20 * SECOND_US + 2], [5, 6, 5], 5, 1)
    assert filtered(hot_pixel(5, 5), later)[0] == later[1:].tolist()


@pytest.mark.parametrize("hz", [5, 100, 1000])
@pytest.mark.parametrize("burst", [1, 20])
def test_a_light_survives_unless_it_covers_one_pixel(hz, burst):
    assert filtered(light(1, hz, burst))[0] == []
    for pixels in (2, 3):
        _, noise = filtered(light(pixels, hz, burst))
        assert noise == Noise(2 * hz if hz < 25 else 1, 0)  # the first event after each pause


@pytest.fixture(scope="module")
def edges():
    return simulate(demo_scene((160, 120)).frames(400_000), sensor=Sensor(noise_hz=0, hot_share=0))[0]


def test_moving_edges_survive_and_most_noise_does_not(edges):
    noise = random_recording(2000, edges.size, span_us=400_000).events
    kept = set(filtered(edges.events, noise, size=edges.size)[0])
    assert len(kept & set(edges.events.tolist())) > 0.97 * len(edges)
    assert len(kept & set(noise.tolist())) < 0.35 * len(noise)


def test_edges_of_one_polarity_are_not_taken_for_hot_pixels(edges):
    brighter = edges.events[edges["p"] == 1]
    _, noise = filtered(brighter, size=edges.size)
    assert noise.hot_pixels == 0 and noise.events < 0.05 * len(brighter)


def test_no_events_give_no_events():
    assert len(denoise(Recording(no_events(), SIZE))) == 0
