import multiprocessing
import os
import time
from contextlib import closing
from functools import partial

import pytest

from lava_esr.workers import on_processes


def double_or_die(batch):
    if 3 in batch:
        os._exit(1)
    return [2 * item for item in batch]


def test_an_item_that_kills_its_worker_costs_only_itself():
    results = list(on_processes(double_or_die, [[1], [2, 3], [4], [5]], 2))
    assert [batch for batch, result in results if result is None] == [[3]]
    assert sorted(item for _, result in results for item in result or ()) == [2, 4, 8, 10]


def slow_or_dying(model, batch):
    time.sleep(0.1 * batch[0])
    return double_or_die(batch)


@pytest.mark.timeout(60)
def test_work_larger_than_a_pipe_hangs_neither_a_death_nor_an_early_end():
    work, batches = partial(slow_or_dying, bytes(1 << 20)), [[3], [4], [1], [0], [0], [0]]
    assert sum(result is None for _, result in on_processes(work, batches, 2)) == 1
    with closing(on_processes(work, [[0], *[[600]] * 9], 2)) as results:
        assert next(results) == ([0], [0])
    assert multiprocessing.active_children() == []
