import numba
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lava_esr.decoders.bucket_queue import TIME_SHIFT, Y_SHIFT, BucketQueue, enqueue
from lava_esr.events.array import concatenate, make_events, sort_by_time


@numba.njit
def enqueue_all(buckets, span, keys):
    for index in range(len(keys)):
        enqueue(buckets, span[index], keys[index])


@given(st.integers(0, 2**32), st.sampled_from([1, 7, 1000]))
@settings(max_examples=30)
def test_events_come_out_as_a_stable_sort_gives_them(seed, bucket_us):
    random, queue, first_bucket, entered, taken = (
        np.random.default_rng(seed),
        BucketQueue(bucket_us, 2),
        0,
        [],
        [],
    )
    for _ in range(12):
        count, span = random.choice([0, 5, 127, 254, 20_000]), int(random.integers(1, 9))
        t, x, y, p = (random.integers(most, size=count) for most in (span * bucket_us, 16384, 16384, 2))
        enqueue_all(
            queue.reserve(span, count),
            t // bucket_us,
            t % bucket_us << TIME_SHIFT | y << Y_SHIFT | x << 1 | p,
        )
        entered.append(make_events(first_bucket * bucket_us + t, x, y, p))
        span = int(random.integers(span + 1))
        taken.append(queue.take(span, first_bucket * bucket_us, 0))
        first_bucket += span
    taken.append(queue.take(queue.bucket_count, first_bucket * bucket_us, 0))
    assert queue.empty
    np.testing.assert_array_equal(concatenate(taken), sort_by_time(concatenate(entered)))
