"""Brightness frames for the simulator, from a video, a photo or a generated scene."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from lava_esr.errors import InputError
from lava_esr.events.array import Size, check_size
from lava_esr.events.scenes import PHOTO_SUFFIXES, demo_scene, moving_photo, random_scene, read_photo
from lava_esr.events.simulator import Frames, Image
from lava_esr.files import PathLike

SCENE_SIZE = (640, 480)
SCENE_US = 1_000_000
MAX_PIXELS = 1 << 25


def _timed(container: InputContainer) -> Iterator[tuple[int, av.VideoFrame]]:
    """Frames with µs from the first. One that is no later than the one before it is left out."""
    period_s = 1 / (container.streams.video[0].guessed_rate or 25)
    start_s, last_us = None, -1
    for index, frame in enumerate(container.decode(video=0)):
        time_s = float(index * period_s) if frame.time is None else frame.time
        if start_s is None:
            start_s = time_s
        if (t_us := round((time_s - start_s) * 1e6)) > last_us:
            last_us = t_us
            yield t_us, frame


def _upright_grey(frame: av.VideoFrame, size: Size | None) -> Image:
    """A phone stores its frames as its sensor lies, and notes how to turn them."""
    turns = round(frame.rotation / 90)
    stored_size = size[::-1] if size and turns % 2 else size or (frame.width, frame.height)
    grey = frame.reformat(*stored_size, format="gray", interpolation="AREA").to_ndarray()
    return np.ascontiguousarray(np.rot90(grey, turns), np.float32) / np.float32(255)


def _video_frames(path: Path, size: Size | None, duration_us: int | None) -> Frames:
    count = 0
    try:
        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                raise InputError(f"{path} has no video; give a video, a photo, `demo` or `random`")
            for t_us, frame in _timed(container):
                if duration_us is not None and t_us > duration_us:
                    break
                image = _upright_grey(frame, size)
                size, count = (image.shape[1], image.shape[0]), count + 1
                yield t_us, image
    except av.FFmpegError as error:
        raise InputError(
            f"{path} cannot be read as a video ({error.strerror}); give a video or a photo"
        ) from error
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
