import numba
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lava_esr.decoders.bucket_queue import TIME_SHIFT, Y_SHIFT, BucketQueue, enter
from lava_esr.events.array import concatenate, make_events, sort_by_time


@numba.njit
def enter_all(buckets, days, keys):
    for index in range(len(keys)):
        enter(buckets, days[index], keys[index])


@given(st.integers(0, 2**32), st.sampled_from([1, 7, 1000]))
@settings(max_examples=30)
def test_events_come_out_as_a_stable_sort_gives_them(seed, day_us):
    random, calendar, today, entered, taken = np.random.default_rng(seed), BucketQueue(day_us, 2), 0, [], []
    for _ in range(12):
        count, days = random.choice([0, 5, 127, 254, 20_000]), int(random.integers(1, 9))
        t, x, y, p = (random.integers(most, size=count) for most in (days * day_us, 16384, 16384, 2))
        enter_all(
            calendar.open(days, count), t // day_us, t % day_us << TIME_SHIFT | y << Y_SHIFT | x << 1 | p
        )
        entered.append(make_events(today * day_us + t, x, y, p))
        days = int(random.integers(days + 1))
        taken.append(calendar.take(days, today * day_us, 0))
        today += days
    taken.append(calendar.take(calendar.days, today * day_us, 0))
    assert calendar.empty
    np.testing.assert_array_equal(concatenate(taken), sort_by_time(concatenate(entered)))
