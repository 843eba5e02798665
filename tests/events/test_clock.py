import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lava_esr.errors import InputError
from lava_esr.events import clock
from lava_esr.events.array import concatenate, make_events, sort_by_time
from lava_esr.events.clock import COUNTER_PERIODS_US, DISORDER_US, in_time_order
from tests.events.samples import assert_same_events, random_recording


def ordered(events, pieces=1, **options):
    return concatenate(in_time_order(np.array_split(events, pieces), (346, 260), **options))


@given(
    st.sampled_from(COUNTER_PERIODS_US), st.integers(1, 40), st.integers(0, DISORDER_US), st.integers(0, 99)
)
def test_jitter_across_a_wrap_is_sorted_for_any_chunking(period_us, pieces, jitter_us, seed):
    events = random_recording(500, start_us=period_us - 300_000, span_us=600_000, seed=seed).events
    events["t"] += np.random.default_rng(seed).integers(0, jitter_us + 1, len(events))
    wrapped = events.copy()
    wrapped["t"] %= period_us
    assert_same_events(ordered(wrapped, pieces), sort_by_time(events))


def test_many_wraps_add_up():
    t = np.arange(0, 5 << 23, 100_000)
    assert ordered(make_events(t % (1 << 23), 0, 0, 1), 7)["t"].tolist() == t.tolist()


def test_a_signed_32_bit_clock_goes_on():
    t = (1 << 31) + np.arange(-5, 5)
    assert ordered(make_events(t.astype(np.int32), 0, 0, 1))["t"].tolist() == t.tolist()


def test_a_reset_is_reported_and_can_be_joined_or_sorted(caplog):
    events = make_events([100, 3_800_000_000, 10, 20], 0, 0, 1)
    with pytest.raises(InputError, match=r"from 3800000000 to 10 µs at event 3.*on_reset"):
        ordered(events, 2, period_us=1 << 32)
    assert ordered(events, 2, on_reset="join")["t"].tolist() == [
        100,
        3_800_000_000,
        3_800_000_001,
        3_800_000_011,
    ]
    assert "jumps back" in caplog.text
    assert ordered(events, 2, on_reset="sort")["t"].tolist() == [10, 20, 100, 3_800_000_000]


def test_chunks_are_let_go_as_time_passes():
    read = []

    def chunks():
        for second in range(100):
            read.append(second)
            yield make_events([second * 10**6], 0, 0, 1)

    next(in_time_order(chunks(), (1, 1)))
    assert len(read) == 2


def test_a_rate_beyond_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(clock, "MAX_EVENTS_PER_S", 10**6)
    with pytest.raises(InputError, match="limit of 1 M events/s"):
        ordered(make_events(np.zeros(100_000), 0, 0, 1), 10)
