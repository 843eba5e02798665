"""What a picture's panel shows: a stream's events, or frames that are made from them."""

import math
from dataclasses import dataclass

import numpy as np

from lava_esr.evaluation.frames import MEMORY_US, Windows, bicubic, model_frames
from lava_esr.events.array import Events, Recording, check_size, check_whole, checked, concatenate, index_at
from lava_esr.events.stream import EventStream
from lava_esr.models import ModelLike, load
from lava_esr.report.sheet import Shading, count_events, signed_counts


@dataclass(frozen=True)
class Bicubic:
    """A panel of `source`'s frames, resized `scale` times with bicubic interpolation."""

    source: Recording | EventStream
    scale: int = 2


@dataclass(frozen=True)
class ModelFrames:
    """A panel of the finer frames that `model` makes of `source`, which may hold fractions of events."""

    source: Recording | EventStream
    model: ModelLike


PanelSource = Recording | EventStream | Bicubic | ModelFrames


class Panel:
    """Counts a stream's events in windows whose starts never move back. `net` lets OFF cancel ON."""

    def __init__(self, source: Recording | EventStream, net: bool) -> None:
        if isinstance(source, Recording):
            source = EventStream.of(checked(source))
        self.size = self._sensor = check_size(source.size)
        self.is_blank = True
        self._net = net
        self._chunks = source.checked()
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
        count = math.prod(self._sensor) // 2 + 1
        while sum(map(len, self._held)) < count and self._pull():
            pass
        return int(np.concatenate([chunk["t"] for chunk in self._held])[:count][-1])

    def events(self, start_us: int, end_us: int) -> Recording:
        """The events from `start_us` on, at least until `end_us`."""
        self.skip_to(start_us)
        while self._held and self._held[-1]["t"][-1] < end_us and self._pull():
            pass
        return Recording(concatenate(self._held), self._sensor)

    def shading(self, start_us: int, end_us: int, keep_from_us: int) -> Shading:
        """Count a window, and let go of chunks that end before `keep_from_us`."""
        self.skip_to(start_us)
        counts = np.zeros((2, *self._sensor[::-1]), np.int64)
        place = 0
        while (place < len(self._held) or self._pull()) and self._held[place]["t"][0] < end_us:
            chunk = self._held[place]
            self.is_blank = False
            counts += count_events(chunk[: index_at(chunk, end_us)], self._sensor)
            if chunk["t"][-1] < keep_from_us:
                del self._held[place]
            else:
                place += 1
        return signed_counts(counts, self._net)


class _BicubicPanel(Panel):
    def __init__(self, shown: Bicubic) -> None:
        super().__init__(shown.source, net=True)
        self._scale = check_whole("scale", shown.scale, 1, 16)
        self.size = check_size(side * self._scale for side in self.size)

    def shading(self, start_us: int, end_us: int, keep_from_us: int) -> Shading:
        return bicubic(super().shading(start_us, end_us, keep_from_us), self._scale)


class _ModelPanel(Panel):
    def __init__(self, shown: ModelFrames) -> None:
        super().__init__(shown.source, net=True)
        self._model = load(shown.model)
        self._input = Panel(shown.source, net=True)  # it trails behind, with what the model remembers
        self.size = self._model.output_size(self.size)

    def shading(self, start_us: int, end_us: int, keep_from_us: int) -> Shading:
        coarse = self._input.events(start_us - MEMORY_US, end_us + self._model.delay_us)
        frame: Shading = model_frames(coarse, self._model, Windows(start_us, end_us - start_us))[0]
        self.is_blank &= not frame.any()
        return frame


def open_panels(sources: list[PanelSource]) -> list[Panel]:
    """Frames hold ON minus OFF events, so beside them every panel does."""
    net = any(isinstance(each, Bicubic | ModelFrames) for each in sources)

    def open_panel(source: PanelSource) -> Panel:
        if isinstance(source, Bicubic):
            return _BicubicPanel(source)
        return _ModelPanel(source) if isinstance(source, ModelFrames) else Panel(source, net)

    return [open_panel(source) for source in sources]
