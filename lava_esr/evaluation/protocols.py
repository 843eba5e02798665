"""The benchmarks: how a coarse input is made from a true recording, and how methods are scored on it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lava_esr.backends import BackendName
from lava_esr.decoders.split import Split
from lava_esr.errors import InputError
from lava_esr.evaluation import baselines
from lava_esr.evaluation.metrics import CHANGE_WINDOWS_US, VOXEL_US, Overlay
from lava_esr.evaluation.sharpness import Sharpness
from lava_esr.events.array import Events, Recording, in_order
from lava_esr.events.merge import first_per_voxel, merge_pixels, merged_size
from lava_esr.events.scenes import MovingScene, random_scene
from lava_esr.events.simulator import integrate_and_fire, random_sensor, simulate
from lava_esr.network import Model
from lava_esr.upscaler import upscale

Protocol = Literal["all", "binary", "native"]
Method = Callable[[Recording, int], Events]
Figures = dict[str, float]

log = logging.getLogger(__name__)

DESCRIPTIONS: dict[Protocol, str] = {
    "all": "merged pixels with all events",
    "binary": "merged pixels with one event a voxel",
    "native": "a coarser sensor's own stream",
}
SCENE_SIZE, SCENE_US = (128, 96), 300_000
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


@dataclass(frozen=True, eq=False)
class Pair:
    coarse: Recording
    truth: Recording


def make_pair(truth: Recording, scale: int, protocol: Protocol) -> Pair:
    """`all` merges pixels, `binary` then keeps one event a voxel, and `native` imitates larger pixels."""
    if protocol == "native":
        events = integrate_and_fire(truth.events, truth.size, scale)
    else:
        events = merge_pixels(truth.events, scale)
        events = first_per_voxel(events) if protocol == "binary" else events
    return Pair(Recording(events, merged_size(truth.size, scale)), truth)


def scorable(truth: Recording) -> bool:
    """RMSE_ST divides by the span from the first millisecond with an event to the last."""
    return len(truth) > 0 and truth["t"][-1] // VOXEL_US > truth["t"][0] // VOXEL_US


def own_protocol(model: Model) -> Protocol:
    """The kind of input that a model is made for."""
    return "native" if isinstance(model.design, Split) else "binary" if model.input_bits == 1 else "all"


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


def own_pair(sensors: Pair, model: Model) -> Pair:
    """The input that `model` is made for, from what a coarse and a fine sensor saw of one scene."""
    protocol = own_protocol(model)
    return sensors if protocol == "native" else make_pair(sensors.truth, model.scale, protocol)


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
    if not scores:
        raise InputError("there is no recording to score; give files whose events span 2 ms or more")

    def mean(values: Iterable[float]) -> float:
        finite = [value for value in values if np.isfinite(value)]
        return float(np.mean(finite)) if finite else float("nan")

    return {
        name: {key: mean(each[name][key] for each in scores) for key in figures}
        for name, figures in scores[0].items()
    }


def methods_for(models: Sequence[Model], backend: BackendName = "cpu") -> tuple[dict[str, Method], int]:
    """The baselines and the models by name, and the scale that the models share."""
    if len({model.scale for model in models}) != 1:
        raise InputError("models of different scales cannot be compared; evaluate them one at a time")
    methods = dict(BASELINES)
    for model in models:
        name = f"{model.name} ({len(methods)})" if model.name in methods else model.name
        methods[name] = as_method(model, backend)
    return methods, models[0].scale


def parse_protocols(names: Iterable[str]) -> list[Protocol]:
    chosen = [name.lower() for name in names]
    if unknown := set(chosen) - set(DESCRIPTIONS):
        raise InputError(f"there is no protocol {min(unknown)}; choose from {', '.join(DESCRIPTIONS)}")
    return [protocol for protocol in DESCRIPTIONS if protocol in chosen]


def simulated_scene(number: int, scale: int) -> tuple[MovingScene, Pair]:
    """A test scene, as a coarse and a fine sensor of one random design see it. No training run draws it."""
    random = np.random.default_rng([2, 2, 2, number])
    scene = random_scene(SCENE_SIZE, random)
    truth, coarse = simulate(scene.frames(SCENE_US), (1, scale), random_sensor(random), number)
    return scene, Pair(coarse, truth)


def simulated_pairs(scenes: int, scale: int) -> Iterator[tuple[str, Pair]]:
    return ((f"scene {number}", simulated_scene(number, scale)[1]) for number in range(scenes))


@dataclass(frozen=True)
class Result:
    """The scores of one protocol, by method and measure. `each` has them for every recording."""

    protocol: Protocol
    recordings: int
    mean: dict[str, Figures]
    each: dict[str, dict[str, Figures]]
    basis: str = "measured"


def _usual_protocols(models: Sequence[Model]) -> list[Protocol]:
    own = {own_protocol(model) for model in models}
    return parse_protocols(own if own == {"native"} else own | {"all", "binary"})


def _checked(recording: Recording) -> Recording:
    """A caller's own array may have another layout, order or polarity sign, or leave the sensor."""
    return Recording(in_order(recording.events, recording.size), recording.size)


def evaluate(
    truths: Iterable[tuple[str, Recording | Pair]],
    models: Sequence[Model],
    protocols: Sequence[Protocol] = (),
    backend: BackendName = "cpu",
    progress: Callable[[str], object] = lambda name: None,
) -> list[Result]:
    """Score models and baselines on named recordings. A `Pair` brings its own native input.

    Without `protocols`, a split model is scored under `native`, and any other under `all` and `binary`.
    """
    methods, scale = methods_for(models, backend)
    protocols = protocols or _usual_protocols(models)
    scores: dict[Protocol, dict[str, dict[str, Figures]]] = {protocol: {} for protocol in protocols}
    too_short = []
    for name, given in truths:
        progress(name)
        truth = _checked(given.truth if isinstance(given, Pair) else given)
        if not scorable(truth):
            too_short.append(name)
            continue
        for protocol in protocols:
            native = protocol == "native"
            if native and isinstance(given, Pair):
                pair = Pair(_checked(given.coarse), truth)
            else:
                pair = make_pair(truth, scale, protocol)
            scores[protocol][name] = score_pair(pair, methods, scale, native=native)
    if too_short and any(scores.values()):
        log.warning("not scored, as they span under 2 ms: %d, starting with %s", len(too_short), too_short[0])
    return [
        Result(protocol, len(each), mean_scores(list(each.values())), each)
        for protocol, each in scores.items()
    ]
