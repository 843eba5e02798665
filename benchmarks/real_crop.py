"""The picture of a real recording in docs/level.md. It is coarsened twice, so that it has a truth.

python -m benchmarks.real_crop RECORDING OUT.png --crop X Y W H --start-ms 200
"""

import argparse

import lava_esr
from lava_esr.evaluation.pairs import make_pair
from lava_esr.report.panels import Bicubic, ModelFrames
from lava_esr.report.render import render


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording")
    parser.add_argument("picture")
    parser.add_argument("--crop", type=int, nargs=4, help="in the input's pixels")
    parser.add_argument("--start-ms", type=int, default=200)
    options = parser.parse_args()
    pair = make_pair(lava_esr.read(options.recording), 2, "twice")
    panels = {
        "input": pair.coarse,
        "bicubic": Bicubic(pair.coarse),
        "camera, as frames": ModelFrames(pair.coarse, "camera"),
        "finer sensor": pair.truth,
    }
    start_us = 1000 * options.start_ms
    render(options.picture, panels, start_us=start_us, window_us=20_000, crop=options.crop, force=True)


if __name__ == "__main__":
    main()
