"""What denoising keeps of simulated scenes, in which the noise is known, and what it costs.

python -m benchmarks.denoising [WINDOW_US ...]
"""

import sys
import time
import timeit
from dataclasses import replace

import numpy as np

from lava_esr.events.array import BLOCK_EVENTS, Events, Recording, concatenate, sort_by_time
from lava_esr.events.denoising import WINDOW_US, Denoiser
from lava_esr.events.scenes import demo_scene, generated_picture, moving_photo
from lava_esr.events.simulator import Sensor, simulate

SIZE = (160, 120)
DURATION_US = 1_000_000
QUIET = Sensor(noise_hz=0, hot_share=0)


def in_the_dark(**noise: float) -> Events:
    frames = [(t_us, np.zeros(SIZE[::-1], np.float32)) for t_us in (0, DURATION_US)]
    return simulate(frames, sensor=replace(QUIET, **noise), seed=1)[0].events


def share_kept(part: Events, kept: Events) -> float:
    def keys(events: Events) -> Events:
        return ((events["t"] * SIZE[0] + events["x"]) * SIZE[1] + events["y"]) * 2 + events["p"]

    return float(np.isin(keys(part), keys(kept)).mean())


def main() -> None:
    picture = generated_picture(np.random.default_rng(0))
    scenes = {f"shapes, {speed} px/s": moving_photo(picture, SIZE, speed) for speed in (20, 100, 400)}
    hot = in_the_dark(hot_share=1e-3)
    print(f"{len(np.unique(hot[['x', 'y']]))} hot pixels")
    print("scene              window  noise Hz  kept of: scene  noise    hot  hot pixels found")
    for name, scene in ({"demo": demo_scene(SIZE)} | scenes).items():
        signal = simulate(scene.frames(DURATION_US), sensor=QUIET)[0].events
        for window_us in map(int, sys.argv[1:] or [WINDOW_US]):
            for noise_hz in (0.1, 2):
                parts = signal, in_the_dark(noise_hz=noise_hz), hot
                mixed = Recording(sort_by_time(concatenate(parts)), SIZE)
                denoiser = Denoiser(SIZE, window_us)
                kept = denoiser.push(mixed.events)
                shares = "".join(f"{share_kept(part, kept):7.1%}" for part in parts)
                print(f"{name:18}{window_us:7}{noise_hz:10}{'':9}{shares}{denoiser.noise.hot_pixels:6}")
    packets = np.array_split(mixed.events, len(mixed) // BLOCK_EVENTS + 1)

    def run() -> None:
        denoiser = Denoiser(SIZE)
        for packet in packets:
            denoiser.push(packet)

    seconds = min(timeit.repeat(run, timer=time.process_time, number=1))
    print(f"{seconds / len(mixed) * 1e9:.1f} ns of CPU time an event, checks included")


if __name__ == "__main__":
    main()
