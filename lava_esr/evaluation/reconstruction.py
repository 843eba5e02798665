"""Does a finer stream give a better picture? Images are rebuilt from events, where the true one is known.

The event paper uses the trained E2VID network. Here each pixel sums its events and forgets with a time
constant of 100 ms, which recovers detail but not broad shading. So both pictures lose their shading, and
the rebuilt one gets the gain and the blur that fit best, before they are compared. Without that blur, the
steps of the threshold would count against the finest stream most.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

from lava_esr.evaluation.metrics import local_ssim
from lava_esr.evaluation.pairs import own_pair, simulated_scene
from lava_esr.evaluation.protocols import Figures, downstream_inputs, mean_scores
from lava_esr.events.array import Events, Size, index_at
from lava_esr.events.simulator import DARK_LEVEL, Image
from lava_esr.network import Model

MEMORY_US = 100_000
SHADING_PIXELS = 3
BLURS_PIXELS = (0, 0.5, 0.7, 1.0, 1.5)
MOMENTS_US = (150_000, 200_000, 250_000)


def integrate(events: Events, size: Size, t_us: int) -> Image:
    past = events[: index_at(events, t_us)]
    weights = (2.0 * past["p"] - 1) * np.exp((past["t"] - t_us) / MEMORY_US)
    pixels = past["y"].astype(np.int64) * size[0] + past["x"]
    return np.bincount(pixels, weights, size[0] * size[1]).reshape(size[::-1]).astype(np.float32)


def ssim(a: Image, b: Image) -> float:
    """Wang and others' index, with a Gaussian window of 1.5 pixels, for pictures from 0 to 1."""
    return float(local_ssim(a, b, 1, lambda plane: gaussian_filter(plane, 1.5, truncate=3.5)).mean())


def compare_pictures(rebuilt: Image, brightness: Image) -> Figures:
    """Both are shown on a scale where mid-grey ± 0.5 spans ± 3 deviations of the true detail."""
    ours, theirs = (
        each - gaussian_filter(each, SHADING_PIXELS) for each in (rebuilt, np.log(brightness + DARK_LEVEL))
    )
    ours = ours * max(0, np.vdot(ours, theirs)) / max(np.vdot(ours, ours), 1e-9)
    ours, theirs = (np.clip(0.5 + each / (6 * max(theirs.std(), 1e-9)), 0, 1) for each in (ours, theirs))
    return {"ssim": ssim(ours, theirs), "mse": float(np.mean((ours - theirs) ** 2))}


def _best_picture(rebuilt: Image, brightness: Image) -> Figures:
    scores = (compare_pictures(gaussian_filter(rebuilt, blur), brightness) for blur in BLURS_PIXELS)
    return min(scores, key=lambda figures: figures["mse"])


def reconstruct(model: Model, scenes: int = 20) -> dict[str, Figures]:
    """Mean SSIM and MSE of pictures from the coarse, upscaled and true streams of simulated scenes."""
    scores = []
    for number in range(scenes):
        scene, sensors = simulated_scene(number, model.scale)
        streams = downstream_inputs(own_pair(sensors, model), model)
        for t_us in MOMENTS_US:
            pictures = {name: integrate(events, scene.size, t_us) for name, events in streams.items()}
            brightness = scene.brightness(t_us)
            scores.append({name: _best_picture(picture, brightness) for name, picture in pictures.items()})
    return mean_scores(scores)
