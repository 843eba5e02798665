"""A level model after a long spell of busy input: its gain beside that of a fresh start.

python -m benchmarks.endurance PAIRS [--model NAME] [--minutes 60]

The busy input is generated scenes, again and again. The pairs then follow in the same stream.
"""

import argparse

import numpy as np

import lava_esr
from lava_esr import Upscaler
from lava_esr.evaluation.datasets import open_pairs
from lava_esr.evaluation.gain import GainOverCopying
from lava_esr.events.array import Events, concatenate
from lava_esr.events.scenes import varied_recordings
from netx_models import DEFAULT

SCENES = 25
SCENE_US = 200_000
PAUSE_US = 200_000  # before a pair, so that it is not taken for the last scene's sequel


def later(events: Events, delay_us: int) -> Events:
    moved = events.copy()
    moved["t"] += delay_us
    return moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs")
    parser.add_argument("--model", default=DEFAULT)
    parser.add_argument("--minutes", type=float, default=60)
    options = parser.parse_args()
    model = lava_esr.load(options.model)
    pairs = [pair for _, pair in open_pairs(options.pairs)]
    size = pairs[0].coarse.size
    scenes = [
        varied_recordings(size, model.scale, SCENE_US - 3000, np.random.default_rng([4, number]))[0].events
        for number in range(SCENES)
    ]
    lap = concatenate(later(scene, number * SCENE_US) for number, scene in enumerate(scenes))
    lap_us = SCENES * SCENE_US
    laps = max(1, round(options.minutes * 60e6 / lap_us))
    used = Upscaler(size, model, threads=1)
    for number in range(laps):
        used.push(later(lap, number * lap_us))
    start_us = laps * lap_us
    gains = []
    for pair in pairs:
        start_us += PAUSE_US
        end_us = start_us + (int(pair.coarse["t"][-1]) // PAUSE_US + 1) * PAUSE_US
        finer = concatenate([used.push(later(pair.coarse.events, start_us)), used.advance(end_us)])
        fresh = lava_esr.upscale(pair.coarse, model).events
        gain = GainOverCopying(pair, model.scale)
        gains.append((gain.of_events(fresh), gain.of_events(later(finer, -start_us))))
        start_us = end_us
    print(f"{laps * len(lap):,} events in {laps * lap_us / 60e6:.1f} minutes")
    print(
        "gain as events: {:.2f} dB from a fresh start, {:.2f} dB after them".format(*np.mean(gains, axis=0))
    )


if __name__ == "__main__":
    main()
