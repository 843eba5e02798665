"""The folder that `video simulate --events` of the first release wrote: a wide view, glimpses and events."""

from pathlib import Path
from zlib import crc32

import pytest

pytest.importorskip("cv2", reason="needs the video extra")

import lava_esr
from engram_host.io.glimpse_folder import GlimpseFolder
from engram_host.io.media import open_video

STORED = Path(__file__).parent / "v1/video_inputs"


def test_the_wide_view_comes_back():
    video = open_video(STORED / "wide.mp4")
    found = [(t_us, crc32(image.tobytes())) for t_us, image in video]
    assert (video.size, video.fps) == ((8, 8), 25)
    assert found == [(0, 1073857892), (40_000, 1134357703), (80_000, 3745614566), (120_000, 265111130)]


def test_the_glimpses_come_back():
    folder = GlimpseFolder(STORED / "glimpses")
    found = [[(one.x, one.y, crc32(one.image.tobytes())) for one in folder.at(frame)] for frame in range(4)]
    assert found == [[(0, 0, 2832104299)], [], [(0, 0, 1868202551)], []]


def test_the_events_come_back():
    recording = lava_esr.read(STORED / "events.npz")
    assert (recording.size, len(recording), crc32(recording.events.tobytes())) == ((8, 8), 151, 635070885)
