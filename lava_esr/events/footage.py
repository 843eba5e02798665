"""Brightness frames for the simulator, from a video, a photo or a generated scene."""

from pathlib import Path

import av
import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import Size, check_size
from lava_esr.events.scenes import PHOTO_SUFFIXES, demo_scene, moving_photo, random_scene, read_photo
from lava_esr.events.simulator import Frames, Image
from lava_esr.events.video_file import timed_frames, upright, video_stream
from lava_esr.files import PathLike

SCENE_SIZE = (640, 480)
SCENE_US = 1_000_000
MAX_PIXELS = 1 << 25


def _upright_grey(frame: av.VideoFrame, size: Size | None) -> Image:
    turns = round(frame.rotation / 90)
    stored_size = size[::-1] if size and turns % 2 else size or (frame.width, frame.height)
    grey = frame.reformat(*stored_size, format="gray", interpolation="AREA").to_ndarray()
    return upright(frame, grey) / np.float32(255)


def _video_frames(path: Path, size: Size | None, duration_us: int | None) -> Frames:
    count = 0
    with video_stream(path) as stream:
        for t_us, frame in timed_frames(stream):
            if duration_us is not None and t_us > duration_us:
                break
            image = _upright_grey(frame, size)
            size, count = (image.shape[1], image.shape[0]), count + 1
            yield t_us, image
    if count < 2:
        raise InputError(f"{path} gave under two frames, so nothing changes; give a longer video or duration")


def footage(
    source: PathLike, size: Size | None = None, duration_us: int | None = None, seed: int = 0
) -> Frames:
    """The frames of a video file, a photo, "demo" or "random"."""
    if size and np.prod(check_size(size)) > MAX_PIXELS:
        raise InputError(f"a simulated sensor has at most {MAX_PIXELS:,} pixels; give a smaller size")
    if source == "demo":
        scene = demo_scene(size or SCENE_SIZE)
    elif source == "random":
        scene = random_scene(size or SCENE_SIZE, np.random.default_rng(seed))
    elif not Path(source).is_file():
        raise InputError(f"{source} is no file; give a video, a photo, `demo` or `random`")
    elif Path(source).suffix.lower() in PHOTO_SUFFIXES:
        scene = moving_photo(read_photo(source), size or SCENE_SIZE)
    else:
        return _video_frames(Path(source), size, duration_us)
    return scene.frames(duration_us or SCENE_US)
