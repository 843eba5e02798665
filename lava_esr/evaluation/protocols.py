"""The benchmarks: scoring models beside the baselines, under each way of making the input."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from lava_esr.backends import BackendName
from lava_esr.errors import InputError
from lava_esr.evaluation import baselines
from lava_esr.evaluation.baselines import Method
from lava_esr.evaluation.gain import GainOverCopying
from lava_esr.evaluation.metrics import CHANGE_WINDOWS_US, VOXEL_US, Overlay
from lava_esr.evaluation.pairs import DESCRIPTIONS, Pair, Protocol, make_pair, own_protocol
from lava_esr.evaluation.sharpness import Sharpness
from lava_esr.events.array import Events, Recording
from lava_esr.network import Model
from lava_esr.upscaler import upscale

Figures = dict[str, float]

log = logging.getLogger(__name__)

FINE_BINS_US = (100, 10)
BASELINES: dict[str, Method] = {
    "empty": baselines.empty,
    "random": baselines.random,
    "round robin": baselines.round_robin,
    "interpolated": baselines.interpolated,
    "poisson": baselines.poisson,
    "copy": baselines.copy,
    "interpolated copy": baselines.interpolated_copy,
}


class NothingToScoreError(InputError):
    """Every truth is too short."""


def scorable(truth: Recording) -> bool:
    """RMSE_ST divides by the span from the first millisecond with an event to the last."""
    return len(truth) > 0 and truth["t"][-1] // VOXEL_US > truth["t"][0] // VOXEL_US


def as_method(model: Model, backend: BackendName = "cpu", threads: int | None = None) -> Method:
    return lambda coarse, scale: upscale(coarse, model, backend, threads).events


def run_method(method: Method, pair: Pair, scale: int) -> Events:
    """A method's events on the true sensor. An odd side has sub-pixels beyond it, which are left out."""
    events = method(pair.coarse, scale)
    inside = (events["x"] < pair.truth.width) & (events["y"] < pair.truth.height)
    return events if inside.all() else events[inside]


def downstream_inputs(pair: Pair, model: Model, threads: int | None = None) -> dict[str, Events]:
    """What a downstream task is tried on, on the true sensor's grid: coarse events fill every sub-pixel."""
    methods = {
        "coarse": baselines.copy,
        "poisson": baselines.poisson,
        "upscaled": as_method(model, threads=threads),
    }
    streams = {name: run_method(method, pair, model.scale) for name, method in methods.items()}
    return streams | {"true": pair.truth.events}


def score_pair(pair: Pair, methods: dict[str, Method], scale: int, *, native: bool) -> dict[str, Figures]:
    """Each method's RMSE_ST and event count; then timing in finer bins or, if `native`, image measures."""
    truth, scores = pair.truth, {}
    sharpness = Sharpness(truth) if native else None
    for name, method in methods.items():
        events = run_method(method, pair, scale)
        overlay = Overlay(events, truth.events)
        figures = vars(overlay.rmse_st()) | {"count_ratio": len(events) / len(truth)}
        if sharpness:
            for window_us in CHANGE_WINDOWS_US:
                figures[f"psnr_{window_us // 1000}ms_db"] = overlay.change_psnr(window_us, truth.size)
            figures["sharpness"] = sharpness(events)
        else:
            figures |= {f"temporal_{bin_us}us": overlay.rmse_st(bin_us).temporal for bin_us in FINE_BINS_US}
        scores[name] = figures
    return scores


def mean_scores(scores: Sequence[dict[str, Figures]]) -> dict[str, Figures]:
    """Means over recordings. One that a measure does not apply to is left out of that measure."""

    def mean(values: Iterable[float]) -> float:
        finite = [value for value in values if np.isfinite(value)]
        return float(np.mean(finite)) if finite else float("nan")

    return {
        name: {key: mean(each[name][key] for each in scores) for key in figures}
        for name, figures in (scores[0] if scores else {}).items()
    }


def score_gain(
    pair: Pair, models: dict[str, Model], methods: dict[str, Method], backend: BackendName = "cpu"
) -> dict[str, Figures]:
    """The gain over copying of bicubic frames, and of each model as frames and as its method's events."""
    scale = next(iter(models.values())).scale
    gain = GainOverCopying(pair, scale)
    scores = {"bicubic": {"events_db": math.nan, "frames_db": gain.of_bicubic()}}
    for name, model in models.items():
        scores[name] = {
            "events_db": gain.of_events(methods[name](pair.coarse, scale)),
            "frames_db": gain.of_model_frames(model, backend),
        }
    return scores


def by_name(models: Sequence[Model]) -> dict[str, Model]:
    """Models under names that differ from each other's and from the baselines'."""
    if len({model.scale for model in models}) != 1:
        raise InputError("models of different scales cannot be compared; evaluate them one at a time")
    named: dict[str, Model] = {}
    for number, model in enumerate(models, len(BASELINES)):
        is_taken = model.name in ("bicubic", *BASELINES, *named)
        named[f"{model.name} ({number})" if is_taken else model.name] = model
    return named


def parse_protocols(names: Iterable[str]) -> list[Protocol]:
    chosen = [name.lower() for name in names]
    if unknown := set(chosen) - set(DESCRIPTIONS):
        raise InputError(f"there is no protocol {min(unknown)}; choose from {', '.join(DESCRIPTIONS)}")
    return sorted((each for each in DESCRIPTIONS if each in chosen), key=chosen.index)


@dataclass(frozen=True)
class Result:
    """The scores of one protocol. docs/evaluation.md defines the measures.

    Attributes:
        recordings: How many were scored.
        mean: By method and measure, such as `mean["general"]["rmse"]`.
        each: The same for every recording, by its name.
        gain: Under `native` and `twice`, the mean gain over copying of each model and of "bicubic", as
            "events_db" and "frames_db".
        each_gain: The same for every recording.
    """

    protocol: Protocol
    recordings: int
    mean: dict[str, Figures]
    each: dict[str, dict[str, Figures]]
    basis: str = "measured"
    gain: dict[str, Figures] = field(default_factory=dict)
    each_gain: dict[str, dict[str, Figures]] = field(default_factory=dict)


def _usual_protocols(models: Sequence[Model], given: Recording | Pair) -> list[Protocol]:
    own = {own_protocol(model) for model in models}
    merged: list[Protocol] = [] if own == {"native"} else ["all", "binary"]
    if "native" not in own:
        return merged
    return [*merged, "native" if isinstance(given, Pair) else "twice"]


def _pair_for(name: str, given: Recording | Pair, scale: int, protocol: Protocol) -> Pair:
    try:
        if not isinstance(given, Pair):
            return make_pair(given, scale, protocol)
        return given.checked(scale) if protocol == "native" else make_pair(given.truth, scale, protocol)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def evaluate(
    truths: Iterable[tuple[str, Recording | Pair]],
    models: Sequence[Model],
    protocols: Sequence[Protocol] = (),
    backend: BackendName = "cpu",
    progress: Callable[[str], object] = lambda name: None,
) -> list[Result]:
    """Score models and baselines on recordings that are made coarse and upscaled again.

    Args:
        truths: Names with recordings. A `Pair` brings its own input for `native`.
        models: Loaded models of one scale.
        protocols: Any of "all", "binary", "native" and "twice". By default, a model for a camera's own
            stream is scored under `twice`, or `native` on pairs, and any other under `all` and `binary`.
        backend: What runs the models.
        progress: Called with each recording's name.

    Returns:
        One result for each protocol under which a truth spans 2 ms or more. Shorter ones are left out.

    Raises:
        InputError: Nothing could be scored, the scales differ, or an event lies outside its sensor.

    Example:
        >>> (result,) = evaluate([("street", recording)], [lava_esr.load("camera")])
        >>> result.gain["camera"]["frames_db"] - result.gain["bicubic"]["frames_db"]
    """
    named = by_name(models)
    scale = models[0].scale
    protocols = parse_protocols(protocols)
    # Both tables need a model's events.
    methods = BASELINES | {name: lru_cache(1)(as_method(model, backend)) for name, model in named.items()}
    scores: dict[Protocol, dict[str, dict[str, Figures]]] = defaultdict(dict)
    gains: dict[Protocol, dict[str, dict[str, Figures]]] = defaultdict(dict)
    too_short = []
    for name, given in truths:
        progress(name)
        for protocol in protocols or _usual_protocols(models, given):
            pair = _pair_for(name, given, scale, protocol)
            if not scorable(pair.truth):
                too_short.append(name)
                continue
            native = protocol in ("native", "twice")
            scores[protocol][name] = score_pair(pair, methods, scale, native=native)
            if native:
                gains[protocol][name] = score_gain(pair, named, methods, backend)
    if not scores:
        raise NothingToScoreError("there is no recording to score; give files whose events span 2 ms or more")
    if too_short:
        log.warning(
            "not scored, as they span under 2 ms: %d, starting with %s", len(set(too_short)), too_short[0]
        )
    return [
        Result(
            protocol,
            len(each),
            mean_scores(list(each.values())),
            each,
            gain=mean_scores(list(gains[protocol].values())),
            each_gain=gains[protocol],
        )
        for protocol, each in scores.items()
    ]
