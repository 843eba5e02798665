"""Filming a clip with the virtual eye, and scoring what each method makes of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from engram_host.config import Config
from engram_host.evaluation.baselines import FrameBaseline
from engram_host.evaluation.metrics import FrameScorer, GroundTruth
from engram_host.eye import look, trim, wide_box, wide_view
from engram_host.images import to_luma
from engram_host.io.media import open_video
from engram_host.observations import Array, Box, Glimpse, Size, size_of
from engram_host.stage import EngramStage
from lava_esr.errors import InputError, option
from lava_esr.events.stream import EventStream

NOISE = 1.0
MAX_CLIP_BYTES = 8 << 30
ClipFigures = dict[str, float]
CloseUpCamera = Callable[[Array, list[Box]], list[Glimpse]]


@dataclass(frozen=True)
class Clip:
    """`images` starts with the two frames before the scored ones, which show what moves."""

    name: str
    images: list[Array]
    period_us: int

    @classmethod
    def load(cls, path: Path, scale: int, start: int, frames: int) -> "Clip":
        if start < 0 or frames < 2:
            raise InputError(
                f"{option('start')} cannot be negative, and {option('frames')} must be 2 or more"
            )
        video = open_video(path)
        wide_box(video.size, scale)  # refuses a clip that is too small
        if 3 * video.size[0] * video.size[1] * frames > MAX_CLIP_BYTES:
            raise InputError(f"{frames} frames of {path} would take over 8 GB; give fewer {option('frames')}")
        images = [trim(image, scale) for _, image in islice(video, max(start - 2, 0), start + frames)]
        if len(images) < min(start, 2) + 2:
            raise InputError(f"{path} ends before frame {start + 2}; give an earlier {option('start')}")
        return cls(path.stem, images[:1] * max(2 - start, 0) + images, round(1e6 / video.fps))

    @property
    def size(self) -> Size:
        return size_of(self.images[0])

    @property
    def frames(self) -> list[Array]:
        return self.images[2:]

    def truth(self, number: int, glimpsed: Iterable[Box] = ()) -> GroundTruth:
        return GroundTruth(to_luma(self.images[number + 2]), to_luma(self.images[number]), glimpsed)


def score(
    clip: Clip,
    stage: EngramStage,
    baselines: dict[str, FrameBaseline],
    *,
    camera: CloseUpCamera = look,
    all_metrics: bool = False,
) -> dict[str, ClipFigures]:
    """Figures for the stage ("engram") and each baseline. All get the glimpses that the stage asks for."""
    random = np.random.default_rng(0)
    scale = stage.config.scale
    scores = {name: FrameScorer(all_metrics=all_metrics) for name in (*baselines, "engram")}
    for number, image in enumerate(clip.frames):
        wide = wide_view(image, scale, NOISE, random)
        boxes = stage.wanted(size_of(wide))
        glimpses = camera(image, boxes)
        truth = clip.truth(number, boxes)
        scores["engram"].add(to_luma(stage.push(wide, glimpses)[0].image), truth)
        for name, method in baselines.items():
            scores[name].add(method(wide, glimpses), truth)
    return {name: each.summary() for name, each in scores.items()}


def score_between(clip: Clip, config: Config, events: EventStream | None) -> ClipFigures:
    """Figures for the frames that the wide camera missed, when it takes one in `config.rate`."""
    if len(clip.frames) <= config.rate:
        raise InputError(
            f"the events study needs {config.rate + 1} frames of {clip.name}; "
            f"raise {option('frames')} or lower {option('start')}"
        )
    stage = EngramStage(replace(config, budget=min(config.budget * config.rate, 1)))
    random = np.random.default_rng(0)
    result = FrameScorer()
    if events is not None:
        for packet in events:
            stage.push_events(packet, events.size)
    for number in range(0, len(clip.frames), config.rate):
        wide = wide_view(clip.frames[number], config.scale, NOISE, random)
        glimpses = look(clip.frames[number], stage.wanted(size_of(wide)))
        frames = stage.push(wide, glimpses, number * clip.period_us)
        for between, frame in enumerate(frames[:-1], number - config.rate + 1):
            result.add(to_luma(frame.image), clip.truth(between))
    return result.summary()
