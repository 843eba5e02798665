from fractions import Fraction

import av
import numpy as np
import pytest

from lava_esr.events.footage import footage
from lava_esr.events.video_file import timed_frames, video_stream


def times_us_of(path, frames=13, rate=25, stamps_ms=None):
    """Write a video as other programs do, and read its times. The simulator must see the same ones."""
    image = np.random.default_rng(0).integers(256, size=(48, 64), dtype=np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1" if stamps_ms else "libx264", rate, width=64, height=48)
        packets = []
        for number in range(frames):
            packets += stream.encode(av.VideoFrame.from_ndarray(np.roll(image, number, 1), "gray"))
        for packet in packets + stream.encode():
            if stamps_ms:
                packet.pts = packet.dts = stamps_ms[packet.pts]
                packet.time_base = Fraction(1, 1000)
            container.mux(packet)
    with video_stream(path) as stream:
        times_us = [t_us for t_us, _ in timed_frames(stream)]
    assert [t_us for t_us, _ in footage(path)] == times_us
    return times_us


@pytest.mark.parametrize("name", ["a.avi", "a.ts", "a.h264"])
@pytest.mark.parametrize("rate", [10, 30])
def test_times_count_evenly_from_the_first_frame_despite_reordered_frames(tmp_path, name, rate):
    assert times_us_of(tmp_path / name, rate=rate) == pytest.approx(np.arange(13) * 1e6 / rate, abs=1)


def test_a_repeated_stamp_loses_no_frame_and_delays_none(tmp_path):
    times_us = times_us_of(tmp_path / "a.mkv", 5, stamps_ms=[1000, 1040, 1040, 1080, 1120])
    assert times_us == [0, 40_000, 42_500, 80_000, 120_000]
