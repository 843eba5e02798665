import faery
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lava_esr.errors import InputError
from lava_esr.events.array import EVENT_DTYPE, MAX_TIME_US, as_events, from_columns, make_events
from lava_esr.events.kernels import survey
from tests.events.samples import assert_same_events, random_recording

SIZE = (346, 260)


def table(**columns):
    columns = {"t": [1, 2], "x": [3, 4], "y": [5, 6], "p": [0, 1]} | columns
    return np.rec.fromarrays([np.asarray(column) for column in columns.values()], names=list(columns))


@pytest.mark.parametrize("dtype", [EVENT_DTYPE, faery.EVENTS_DTYPE])
def test_matching_layouts_are_not_copied(dtype):
    events = random_recording().events
    checked = as_events(events.view(dtype), SIZE)
    assert checked.dtype == EVENT_DTYPE and np.shares_memory(checked, events)


@pytest.mark.parametrize("kinds", ["i2 i2 i8 ?", "f4 f4 f8 f4", ">u2 >u2 >u8 u1", "i8 i8 u4 i8"])
def test_any_number_types_and_field_order_are_taken(kinds):
    events = random_recording().events
    other = np.empty(len(events), list(zip("xytp", kinds.split(), strict=True)))
    for name in "txyp":
        other[name] = events[name]
    assert_same_events(as_events(other, SIZE), events)
    assert_same_events(as_events(other[::2], SIZE), events[::2])


def test_signed_polarity_becomes_binary_and_the_input_is_kept():
    signed = make_events([1, 2], 0, 0, [-1, 1])
    assert as_events(signed, SIZE)["p"].tolist() == [0, 1]
    assert signed["p"].tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (table(t=[0.001, 0.002]), "whole microseconds"),
        (table(x=[1.0, np.nan]), "x = nan"),
        (table(t=[1.0, np.inf]), "t = inf"),
        (table(x=[1, 346]), "x = 346"),
        (table(y=[1, 65536]), "y = 65536"),
        (table(y=[-1, 0]), "y = -1"),
        (table(p=[0, 2]), "polarity"),
        (table(p=[-1, 0]), "polarity"),
        (table(t=np.array([1, 1 << 63], np.uint64)), "unit"),
        (np.array([(1 << 63, 0, 0, 1)], faery.EVENTS_DTYPE), "unit"),
        (table(x=["a", "b"]), "one number"),
        (np.zeros((3, 4)), "structured"),
    ],
)
def test_bad_events_are_refused_with_the_cause(array, cause):
    with pytest.raises(InputError, match=cause):
        as_events(array, SIZE)


@given(
    st.lists(st.integers(-2000, 2000) | st.integers(-(10**12), 10**12), min_size=1, max_size=40),
    st.integers(-(10**15), 10**15),
)
def test_times_are_rounded_to_the_nearest_microsecond(times, offset_us):
    t, zeros = np.array(times), np.zeros(len(times), np.int64)

    def packed(t, unit_us):
        return (from_columns((t, zeros, zeros, zeros), SIZE, unit_us, offset_us)["t"] - offset_us).tolist()

    assert packed(t, 1e-3) == [(time + 500) // 1000 for time in times]
    assert packed(t, 1000) == [time * 1000 for time in times]
    assert packed(t / 1e6, 10**6) == times


@pytest.mark.parametrize("t", [np.nan, 1e13, -(10**13), 1 << 58])
def test_a_time_that_overflows_in_microseconds_is_refused(t):
    with pytest.raises(InputError, match="unit of t"):
        from_columns([np.array([t]), *np.zeros((3, 1), np.int64)], SIZE, 10**6)


def planted(events, faults):
    for place, name, value in faults:
        events[name][place % len(events)] = value
    return events


@given(
    st.integers(1, 70),
    st.lists(st.tuples(st.integers(0, 99), st.sampled_from("txyp"), st.integers(-2, 6)), max_size=2),
)
def test_the_survey_agrees_with_the_definition(count, faults):
    events = planted(make_events(np.arange(count) // 20, 2, 1, np.arange(count) % 2), faults)
    t, x, y, p = (events[name].tolist() for name in "txyp")
    valid = set(p) <= {0, 1} and set(x) <= set(range(5)) and set(y) <= {0, 1, 2}
    assert survey(events, 5, 3) == (valid, valid and t == sorted(t))


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *(("i8", name, value) for name in "xyp" for value in (-2, 346, 65536, 1 << 32)),
        *(("i8", "t", sign * (MAX_TIME_US + 1)) for sign in (-1, 1)),
        *(("u8", name, (1 << 64) - 1) for name in "txyp"),
        *(("f8", name, value) for name in "txyp" for value in (0.5, np.nan, -np.inf, 2.0**63)),
        ("u1", "p", 255),
    ],
)
def test_one_bad_value_is_found_in_any_row(kind, name, value):
    for row in range(37):
        columns = {field: np.ones(37, kind) for field in "txyp"}
        columns[name][row] = value
        with pytest.raises(InputError):
            from_columns(list(columns.values()), SIZE)
