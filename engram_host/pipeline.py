"""Running the stage over recorded wide frames, glimpses and events."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

from engram_host.io.glimpse_folder import GlimpseFolder
from engram_host.io.media import Video, WriteFrame
from engram_host.observations import Array, Frame
from engram_host.stage import EngramStage
from lava_esr.errors import InputError, option
from lava_esr.events.array import MAX_TIME_US, check_whole, index_at
from lava_esr.events.formats import open_events
from lava_esr.events.stream import EventStream
from lava_esr.upscaler import upscale_stream


class EventFeed:
    """Hands a stream to the stage ahead of each frame. `offset_us` is the events' clock less the video's."""

    def __init__(self, events: EventStream, offset_us: int = 0) -> None:
        self._size = events.size
        self._offset_us = check_whole(option("events_start"), offset_us, -MAX_TIME_US, MAX_TIME_US)
        self._chunks = filter(len, events)
        self._waiting = next(self._chunks, None)
        if self._waiting is None:
            raise InputError("the event file holds no events; give another, or leave the events out")
        self.first_us = int(self._waiting["t"][0]) - offset_us
        self._has_begun = False

    @classmethod
    def open(cls, path: Path, model: str, offset_us: int, **hints: Any) -> "EventFeed":
        """The events of a file, upscaled by the spiking network `model` unless that is "none"."""
        stream = open_events(path, **hints)
        return cls(stream if model == "none" else upscale_stream(stream, model), offset_us)

    @property
    def has_ended(self) -> bool:
        return self._waiting is None

    def deliver(self, stage: EngramStage, t_us: int) -> None:
        """Push the events before `t_us`. Those before the first frame are of no use, and are dropped."""
        is_first, self._has_begun = not self._has_begun, True
        while self._waiting is not None:
            end = index_at(self._waiting, t_us + self._offset_us)
            packet = self._waiting[: 0 if is_first else end].copy()
            packet["t"] -= self._offset_us
            stage.push_events(packet, self._size)
            if end < len(self._waiting):
                self._waiting = self._waiting[end:]
                return
            self._waiting = next(self._chunks, None)
        if is_first:
            raise InputError(f"the events end before the video begins; {self.clock_remedy(t_us)}")

    def clock_remedy(self, first_frame_us: int) -> str:
        together_us = self.first_us + self._offset_us - first_frame_us
        return f"if both began together, pass {option('events_start', together_us)}"


def _ticks(feed: EventFeed, fps: float) -> Iterator[tuple[int, None]]:
    """Frame times from the first event until past the last."""
    for number in count():
        if feed.has_ended:
            return
        yield feed.first_us + round(number * 1e6 / fps), None


def reconstruct(
    stage: EngramStage,
    wide: Video | float,
    glimpses: GlimpseFolder | None = None,
    feed: EventFeed | None = None,
    report: Callable[[str], object] = warnings.warn,
) -> Iterator[Frame]:
    """The output frames. For a view from events alone, `wide` is the number of frames a second.

    `report` is told of whatever could not be used. Events that miss the video's time altogether are refused.
    """
    video = wide if isinstance(wide, Video) else None
    views = _views(wide, feed)
    frames = first_us = t_us = skipped = 0
    agreed = False
    for t_us, image in views:
        if feed:
            feed.deliver(stage, t_us)
        for frame in stage.push(image, glimpses.at(frames) if glimpses else (), t_us):
            for message in frame.skipped:
                report(message)
            skipped += len(frame.skipped)
            yield frame
        first_us = first_us if frames else t_us
        frames = frames + 1
        agreed = agreed or stage.events_agree
    if glimpses:
        for message in _glimpse_notes(glimpses, frames, skipped, stage.config.scale):
            report(message)
    if video and feed and not agreed:
        report(
            "the events went unused, as they never agreed with the frames: both cameras need one view "
            f"and one clock; {feed.clock_remedy(first_us)}"
        )
    if video and video.duration_us and t_us + 2e6 / video.fps < 0.9 * video.duration_us:
        report(
            f"the wide frames end at {t_us / 1e6:.1f} s of the {video.duration_us / 1e6:.1f} s that their "
            "file declares; it may be cut short"
        )


def _views(wide: Video | float, feed: EventFeed | None) -> Iterable[tuple[int, Array | None]]:
    if isinstance(wide, Video):
        if feed and wide.duration_us and feed.first_us > wide.duration_us:
            raise InputError(f"the events begin after the video ends; {feed.clock_remedy(0)}")
        return wide
    if feed is None:
        raise InputError(f"with no wide view, events are needed; give {option('events')}")
    return _ticks(feed, wide)


def _glimpse_notes(glimpses: GlimpseFolder, frames: int, skipped: int, scale: int) -> Iterator[str]:
    late = glimpses.count_from(frames)
    tried = glimpses.count_from(0) - late
    if not tried + late:
        yield "glimpses.csv lists no glimpse"
    if 2 * skipped > tried:
        yield (
            f"{skipped} of {tried} glimpses did not fit; check {option('scale', scale)}, that x and y are "
            "output pixels, and that frames count from 0"
        )
    if late:
        yield f"{late} of {tried + late} glimpses came too late: the last wide frame is {frames - 1}"


def write_frames(frames: Iterable[Frame], write: WriteFrame) -> int:
    """Write each frame while the next is being made, and return how many there were."""
    written, pending = 0, None
    with ThreadPoolExecutor(1) as writer:
        for frame in frames:
            if pending:
                pending.result()
            written, pending = written + 1, writer.submit(write, frame.t_us, frame.image)
        if pending:
            pending.result()
    return written
