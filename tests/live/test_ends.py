from contextlib import ExitStack, closing

import pytest

from lava_esr import EventStream, read
from lava_esr.errors import BackendError, InputError, OutputError
from lava_esr.live.ends import open_feed, open_sink
from lava_esr.live.feeds import Feed, Replay
from tests.events.samples import assert_same_events, random_recording

RECORDING = random_recording(500, (40, 30), start_us=10**9)


def record(feed, paths, failure=None):
    with ExitStack() as stack:
        for sink in [stack.enter_context(open_sink(str(path), feed, RECORDING.size)) for path in paths]:
            sink.send(RECORDING.events)
        if failure:
            raise failure


def test_a_recording_outlives_any_failure_but_a_replay_leaves_no_file(tmp_path):
    for feed, name in ((Feed(), "camera.npz"), (Replay(EventStream.of(RECORDING)), "replay.npz")):
        with pytest.raises(BackendError):
            record(feed, [tmp_path / name], BackendError("the GPU is gone"))
    assert [path.name for path in tmp_path.iterdir()] == ["camera.npz"]
    assert_same_events(read(tmp_path / "camera.npz").events, RECORDING.events)


def test_one_file_that_fails_does_not_cost_the_other(tmp_path):
    with pytest.raises(OutputError, match="N-MNIST"):  # it cannot hold the times
        record(Feed(), [tmp_path / "a.npz", tmp_path / "b.bin"])
    assert_same_events(read(tmp_path / "a.npz").events, RECORDING.events)


def test_output_is_not_sent_back_to_the_input():
    with closing(open_feed("udp://:0", size=(8, 8))) as feed, pytest.raises(InputError, match="go round"):
        open_sink(f"udp://:{feed.port}", feed, (16, 16))
