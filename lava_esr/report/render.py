"""Pictures and videos of recordings side by side."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lava_esr.errors import InputError, OutputError, option
from lava_esr.events.array import MAX_TIME_US, check_whole
from lava_esr.files import PathLike, atomic_output
from lava_esr.report.panels import Panel, PanelSource, open_panels
from lava_esr.report.sheet import PALETTE, Crop, Shading, Sheet

MAX_FPS = 100
MAX_FRAMES = 1_000_000
MAX_SPEED = 1_000_000_000

log = logging.getLogger(__name__)


def picture_suffix(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (".png", ".gif", ".mp4"):
        raise OutputError(f"{path} names no picture format; end it in .png, .gif or .mp4")
    return suffix


def render(
    path: PathLike,
    recordings: Mapping[str, PanelSource],
    *,
    start_us: int = 0,
    window_us: int | None = None,
    duration_us: int | None = None,
    fps: int = 30,
    speed: float = 1.0,
    crop: Crop | None = None,
    zoom: int | None = None,
    force: bool = False,
    progress: Callable[[int], object] = lambda frames: None,
) -> None:
    """Write a .png, .gif or .mp4 with a labelled panel for each recording, all on one brightness scale.

    Args:
        path: The file to write.
        recordings: By label: recordings or streams on one clock, or `Bicubic` or `ModelFrames` of them.
        start_us: The time to skip after the first recording's first event.
        window_us: The time that a picture gathers: by default a frame's in a video, and in a .png until
            there is one event for every two pixels.
        duration_us: How much of the recording a video shows; by default, all.
        fps: A video's frames a second, up to 100.
        speed: A video's pace, in multiples of real time.
        crop: The part to show, as (left, top, width, height) in the first recording's pixels.
        zoom: The picture's pixels for each of the finest sensor's; by default, enough for 360 rows.
        force: Replace a file that exists.
        progress: Called with the number of frames written.

    Raises:
        InputError: There are no events to show, or an argument is out of range.
        OutputError: The file exists, or names no picture format.

    Example:
        >>> panels = {"input": coarse, "bicubic": Bicubic(coarse), "ours": ModelFrames(coarse, "camera")}
        >>> render("close.png", panels, window_us=20_000, crop=(40, 30, 48, 36))
    """
    suffix = picture_suffix(path)
    start_us = check_whole("start_us", start_us, -MAX_TIME_US, MAX_TIME_US)
    window_us = None if window_us is None else check_whole("window_us", window_us, 1, MAX_TIME_US)
    duration_us = None if duration_us is None else check_whole("duration_us", duration_us, 1, MAX_TIME_US)
    _check_pace(fps, speed)
    if not recordings:
        raise InputError("there is nothing to draw; give a recording")
    panels = open_panels(list(recordings.values()))
    sheet = Sheet({label: each.size for label, each in zip(recordings, panels, strict=True)}, crop, zoom)
    if panels[0].first_us is None:
        raise InputError(f"{next(iter(recordings))} has no events, so there is nothing to draw; give another")
    start_us += panels[0].first_us
    if panels[0].skip_to(start_us) is None:
        raise InputError("the recording has no events after the start; choose an earlier start")
    with atomic_output(path, force=force) as temporary:
        if suffix == ".png":
            sheet.draw(_still(panels, start_us, window_us or duration_us)).save(temporary, "PNG")
        else:
            step_us = speed * 1e6 / fps
            frames = _frames(
                panels, start_us, step_us, window_us or math.ceil(step_us), duration_us or math.inf
            )
            _write_video(temporary, map(sheet.draw, frames), fps, progress)
    for label, panel in zip(recordings, panels, strict=True):
        if panel.is_blank:
            log.warning(
                "%s has no events in the time shown; check the start, and that the clocks agree", label
            )


def _check_pace(fps: int, speed: float) -> None:
    if not 1 <= fps <= MAX_FPS:
        raise InputError(f"a video cannot have {fps} fps; give 1 to {MAX_FPS}")
    if not fps / 1e6 <= speed <= MAX_SPEED:
        raise InputError(
            f"the speed cannot be {speed:g}; give from {fps / 1e6:g}, which is 1 µs a frame, to {MAX_SPEED:g}"
        )


def _still(panels: list[Panel], start_us: int, window_us: int | None) -> list[Shading]:
    end_us = start_us + window_us if window_us else panels[0].time_half_filled() + 1
    return [panel.shading(start_us, end_us, end_us) for panel in panels]


def _frames(
    panels: list[Panel], start_us: int, step_us: float, window_us: int, duration_us: float
) -> Iterator[list[Shading]]:
    offset_us, index = 0, 0
    while offset_us < duration_us:
        now_us = start_us + offset_us
        coming = [t_us for panel in panels if (t_us := panel.skip_to(now_us)) is not None]
        if not coming:
            return
        if min(min(coming) - start_us, duration_us) > MAX_FRAMES * step_us:
            raise InputError(
                f"the video would exceed {MAX_FRAMES:,} frames; "
                f"raise {option('speed')}, give {option('duration_us', flag='--duration')}, "
                "or check that the clocks agree"
            )
        index += 1
        offset_us = round(index * step_us)
        yield [panel.shading(now_us, now_us + window_us, start_us + offset_us) for panel in panels]


def _write_video(
    path: Path, pictures: Iterator[Image.Image], fps: int, progress: Callable[[int], object]
) -> None:
    import av

    gif = path.suffix.lower() == ".gif"
    palette = np.full((256, 4), 255, np.uint8)  # alpha first
    palette[: len(PALETTE), 1:] = PALETTE
    first = next(pictures)
    with av.open(str(path), "w") as container:
        options = {} if gif else {"crf": "20", "preset": "veryfast"}
        video = container.add_stream("gif" if gif else "h264", Fraction(fps), options)
        assert isinstance(video, av.VideoStream)
        video.width, video.height = first.size
        video.pix_fmt = "pal8" if gif else "yuv420p"
        for number, picture in enumerate(chain([first], pictures), 1):
            planes: Any = np.asarray(picture), palette
            container.mux(video.encode(av.VideoFrame.from_ndarray(planes, "pal8")))
            progress(number)
        container.mux(video.encode())
