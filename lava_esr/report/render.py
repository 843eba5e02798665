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

from lava_esr.errors import InputError, OutputError
from lava_esr.events.array import Events, Recording, in_order, index_at
from lava_esr.events.stream import EventStream
from lava_esr.files import PathLike, atomic_output
from lava_esr.report.sheet import PALETTE, Counts, Sheet, count_events

MAX_FPS = 100
MAX_FRAMES = 1_000_000
MAX_SPEED = 1_000_000_000

log = logging.getLogger(__name__)


class _Windows:
    """Counts a stream's events in windows whose starts never move back."""

    def __init__(self, source: Recording | EventStream) -> None:
        if isinstance(source, Recording):
            source = EventStream.of(Recording(in_order(source.events, source.size), source.size))
        self._size, self._chunks, self.is_blank = source.size, filter(len, source), True
        self._held: list[Events] = []
        self.first_us = int(self._held[0]["t"][0]) if self._pull() else None

    def _pull(self) -> bool:
        if (chunk := next(self._chunks, None)) is not None:
            self._held.append(chunk)
        return chunk is not None

    def skip_to(self, t_us: int) -> int | None:
        """Forget what precedes `t_us`, and give the time of the next event, if there is one."""
        while self._held or self._pull():
            self._held[0] = self._held[0][index_at(self._held[0], t_us) :]
            if len(self._held[0]):
                return int(self._held[0]["t"][0])
            del self._held[0]
        return None

    def time_half_filled(self) -> int:
        """When the events ahead come to one for every two pixels, or else end."""
        count = math.prod(self._size) // 2 + 1
        while sum(map(len, self._held)) < count and self._pull():
            pass
        return int(np.concatenate([chunk["t"] for chunk in self._held])[:count][-1])

    def count(self, end_us: int, keep_from_us: int) -> Counts:
        """Count up to `end_us`, and let go of chunks that end before `keep_from_us`."""
        counts = np.zeros((2, *self._size[::-1]), np.int64)
        place = 0
        while (place < len(self._held) or self._pull()) and self._held[place]["t"][0] < end_us:
            chunk, self.is_blank = self._held[place], False
            counts += count_events(chunk[: index_at(chunk, end_us)], self._size)
            if chunk["t"][-1] < keep_from_us:
                del self._held[place]
            else:
                place += 1
        return counts


def picture_suffix(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (".png", ".gif", ".mp4"):
        raise OutputError(f"{path} names no picture format; end it in .png, .gif or .mp4")
    return suffix


def render(
    path: PathLike,
    recordings: Mapping[str, Recording | EventStream],
    *,
    start_us: int = 0,
    window_us: int | None = None,
    duration_us: int | None = None,
    fps: int = 30,
    speed: float = 1.0,
    force: bool = False,
    progress: Callable[[int], object] = lambda frames: None,
) -> None:
    """Write a .png, .gif or .mp4 with a labelled panel for each recording. They must share a clock.

    `start_us` counts from the first recording's first event. A picture gathers `window_us` of events: by
    default a frame's worth in a video, and one event for every two pixels in a .png. A video plays at `speed`
    times real time, for `duration_us` of the recording or to its end.
    """
    suffix = picture_suffix(path)
    _check_timing(window_us, duration_us, fps, speed)
    if not recordings:
        raise InputError("there is nothing to draw; give a recording")
    sheet = Sheet({label: each.size for label, each in recordings.items()})
    panels = [_Windows(each) for each in recordings.values()]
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


def _check_timing(window_us: int | None, duration_us: int | None, fps: int, speed: float) -> None:
    if any(length_us is not None and length_us < 1 for length_us in (window_us, duration_us)):
        raise InputError("a window or a duration is empty; give 1 µs or more")
    if not 1 <= fps <= MAX_FPS:
        raise InputError(f"a video cannot have {fps} fps; give 1 to {MAX_FPS}")
    if not fps / 1e6 <= speed <= MAX_SPEED:
        raise InputError(
            f"the speed cannot be {speed:g}; give from {fps / 1e6:g}, which is 1 µs a frame, to {MAX_SPEED:g}"
        )


def _still(panels: list[_Windows], start_us: int, window_us: int | None) -> list[Counts]:
    end_us = start_us + window_us if window_us else panels[0].time_half_filled() + 1
    for panel in panels:
        panel.skip_to(start_us)
    return [panel.count(end_us, end_us) for panel in panels]


def _frames(
    panels: list[_Windows], start_us: int, step_us: float, window_us: int, duration_us: float
) -> Iterator[list[Counts]]:
    offset_us, index = 0, 0
    while offset_us < duration_us:
        now_us = start_us + offset_us
        coming = [t_us for panel in panels if (t_us := panel.skip_to(now_us)) is not None]
        if not coming:
            return
        if min(min(coming) - start_us, duration_us) > MAX_FRAMES * step_us:
            raise InputError(
                f"the video would exceed {MAX_FRAMES:,} frames; "
                "raise --speed, give --duration, or check that the clocks agree"
            )
        index += 1
        offset_us = round(index * step_us)
        yield [panel.count(now_us + window_us, start_us + offset_us) for panel in panels]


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
