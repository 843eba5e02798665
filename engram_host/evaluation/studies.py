"""The experiments of `video evaluate`. Each yields a row's name and figures for one clip."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import cv2

from engram_host.config import Config
from engram_host.evaluation.baselines import FrameBaseline, Paste, Warp, bicubic, single_image
from engram_host.evaluation.protocol import Clip, ClipFigures, CloseUpCamera, score, score_between
from engram_host.eye import EVENT_MODELS, look, simulate_events
from engram_host.observations import Array, Box, Glimpse
from engram_host.stage import EngramStage
from engram_host.synthesis.weights import VideoModel
from lava_esr.upscaler import upscale_stream

StudyRows = Iterator[tuple[str, ClipFigures]]
WIDE_RATE = 4


def _engram(clip: Clip, config: Config, camera: CloseUpCamera = look) -> ClipFigures:
    return score(clip, EngramStage(config), {}, camera=camera)["engram"]


def _blind(image: Array, boxes: list[Box]) -> list[Glimpse]:
    return []


def _single(config: Config) -> dict[str, FrameBaseline]:
    model = VideoModel.load(config.weights, config.scale)
    return {"single image": single_image(model)} if "single" in model.networks else {}


def baselines(clip: Clip, other: Clip, config: Config) -> StudyRows:
    scale = config.scale
    methods: dict[str, FrameBaseline] = {
        "bicubic": bicubic(scale),
        "paste": Paste(scale),
        "warp": Warp(scale),
        **_single(config),
    }
    yield from score(clip, EngramStage(config), methods, all_metrics=True).items()


def policies(clip: Clip, other: Clip, config: Config) -> StudyRows:
    """The policies that look at parts of the frame, beside the single-image network on the same pixels."""
    for policy in ("scan", "surprise"):
        stage = EngramStage(replace(config, policy=policy))
        for name, figures in score(clip, stage, _single(config)).items():
            yield f"{policy}: {name}", figures


def memory(clip: Clip, other: Clip, config: Config) -> StudyRows:
    """Memory sizes as shares of the clip's length, and learned against random association.

    Every fourth frame is glimpsed, so that memory overflows. The short-term layers are off, so that all
    detail passes through it.
    """
    config = replace(config, policy="keyframes", budget=0.25, short_term=False)
    for percent in (2, 5, 10, 20):
        entries = max(round(percent * len(clip.frames) / 100), 1)
        for association in ("learned", "random") if entries > 1 else ("learned",):
            changed = replace(config, entries_per_instance=entries, association=association)
            yield f"{percent}%, {association}", _engram(clip, changed)


def ablation(clip: Clip, other: Clip, config: Config) -> StudyRows:
    """Under the scan, each of the paper's three modules removed."""
    config = replace(config, policy="scan")
    yield "all modules", _engram(clip, config)
    yield "no processing unit", _engram(clip, replace(config, association="anywhere"))
    yield "no engram", _engram(clip, replace(config, entries_per_instance=0))
    yield "no observations", _engram(clip, config, _blind)


def safety(clip: Clip, other: Clip, config: Config) -> StudyRows:
    """Useless and misleading glimpses. `other` supplies the wrong ones, and the scene before the cut."""
    smooth = {"bicubic": bicubic(config.scale)}
    foreign: list[Array] = [
        cv2.resize(image, clip.size, interpolation=cv2.INTER_AREA) for image in other.frames[:10]
    ]
    if other is clip:
        foreign = [cv2.flip(image, -1) for image in foreign]
    unseen = score(clip, EngramStage(config), smooth, camera=_blind)
    yield "bicubic", unseen["bicubic"]
    yield "no glimpses", unseen["engram"]
    yield "wrong glimpses", _engram(clip, config, lambda _, boxes: look(foreign[0], boxes))
    before_cut = replace(clip, images=foreign[:1] * 2 + foreign)
    after_cut = replace(clip, images=clip.images[:5])
    stage = EngramStage(config)
    score(before_cut, stage, {})
    for name, figures in score(after_cut, stage, smooth, camera=_blind).items():
        yield f"3 frames after a cut: {name}", figures


def events(clip: Clip, other: Clip, config: Config) -> StudyRows:
    """The frames between, when the wide camera takes one frame in four."""
    config, size = replace(config, rate=WIDE_RATE), clip.size
    timed = [(number * clip.period_us, image) for number, image in enumerate(clip.frames)]
    coarse = simulate_events(timed, size, config.scale)
    yield "no events", score_between(clip, config, None)
    yield "coarse events", score_between(clip, config, coarse)
    for model in EVENT_MODELS:
        yield f"upscaled by {model}", score_between(clip, config, upscale_stream(coarse, model))
    yield (
        "a sensor twice as fine",
        score_between(clip, config, simulate_events(timed, size, config.scale // 2)),
    )


STUDIES: dict[str, Callable[[Clip, Clip, Config], StudyRows]] = {
    study.__name__: study for study in (baselines, policies, memory, ablation, safety, events)
}
