"""Speed and memory of the engram stage, on a clip filmed with a key frame in every 20.

python -m benchmarks.video_speed CLIP [--frames 60] [--laps 1] [--scale 4] [--device cpu]

With several laps the clip plays back and forth, and the resident memory is printed after each.
"""

import argparse
import time
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

from engram_host import Config, EngramStage
from engram_host.eye import look, trim, wide_view
from engram_host.io.media import open_video
from engram_host.observations import size_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--laps", type=int, default=1)
    parser.add_argument("--scale", type=int, default=4)
    parser.add_argument("--device")
    options = parser.parse_args()
    config = Config(options.scale, device=options.device, policy="keyframes")
    for path in options.clips:
        random = np.random.default_rng(0)
        images = [trim(image, config.scale) for _, image in islice(open_video(path), options.frames)]
        frames = [(image, wide_view(image, config.scale, 1.0, random)) for image in images]
        play(EngramStage(config), frames[:3])  # loads the kernels
        stage = EngramStage(config)
        for lap in range(options.laps):
            seconds = play(stage, frames[:: -1 if lap % 2 else 1])
            print(
                f"{path.name}: {len(frames) / seconds:.1f} frames/s, "
                f"{psutil.Process().memory_info().rss / 2**20:.0f} MB resident, "
                f"{stage.memory.nbytes / 2**20:.1f} MB of engrams after {(lap + 1) * len(frames)} frames"
            )


def play(stage: EngramStage, frames: list) -> float:
    start = time.perf_counter()
    for truth, wide in frames:
        stage.push(wide, look(truth, stage.wanted(size_of(wide))))
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
