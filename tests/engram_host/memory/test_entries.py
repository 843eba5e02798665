from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from engram_host.memory.entries import EngramMemory, MemoryEntry

points = st.tuples(st.integers(0, 9), st.integers(0, 9))


def entry(identity, point, side=1):
    image = np.full((4 * side, 4, 3), point[0], np.uint8)
    return MemoryEntry(identity, image, np.ones((side, 1), bool), np.array(point, np.float32), 0)


def spread(entries):
    return min(int(((a.embedding - b.embedding) ** 2).sum()) for a, b in combinations(entries, 2))


@given(st.integers(2, 6), st.lists(points, max_size=25))
def test_the_rule_equals_trying_every_replacement(capacity, stream):
    memory = EngramMemory(capacity, np.inf)
    for point in stream:
        before, new = memory.of(1), entry(1, point)
        taken, after = memory.offer(new), memory.of(1)
        if len(before) < capacity:
            assert taken and after == [*before, new]
            continue
        best = max(spread([*before[:k], *before[k + 1 :], new]) for k in range(capacity))
        assert taken == (best > spread(before))
        assert (spread(after), len(after)) == (best, capacity) if taken else after == before


@given(st.lists(st.tuples(st.integers(0, 5), points, st.integers(1, 12)), max_size=40))
def test_both_bounds_hold(stream):
    memory = EngramMemory(3, 500)
    for identity, point, side in stream:
        memory.offer(entry(identity, point, side))
        assert memory.nbytes == sum(one.nbytes for one in memory) <= 500
        assert len(memory.of(identity)) <= 3


def test_the_instance_used_longest_ago_goes_first():
    memory = EngramMemory(3, 2 * entry(1, (0, 0)).nbytes)
    memory.offer(entry(1, (0, 0)))
    memory.offer(entry(2, (0, 0)))
    memory.of(1)
    memory.offer(entry(3, (0, 0)))
    assert {one.identity for one in memory} == {1, 3}
