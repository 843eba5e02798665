"""The built-in scene, filmed by a wide camera, an event camera and a close-up camera, and reconstructed."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from engram_host.config import EVENT_MODEL, Config
from engram_host.evaluation.metrics import FrameScorer, GroundTruth
from engram_host.eye import look, simulate_events, wide_view
from engram_host.images import to_bytes, to_luma, upsample
from engram_host.io.media import write_video
from engram_host.observations import Array, Frame, Glimpse, size_of
from engram_host.pipeline import EventFeed
from engram_host.stage import EngramStage
from lava_esr.events.scenes import demo_scene
from lava_esr.upscaler import upscale_stream

SIZE, PERIOD_US = (640, 480), 8000
PLAYBACK_FPS = 25
CONFIG = Config(rate=2, budget=0.1)  # glimpses take a tenth of each wide frame, so 5% of the output
WIDE_PERIOD_US = CONFIG.rate * PERIOD_US


def side_by_side(panels: dict[str, Array]) -> Array:
    labelled = []
    for label, image in panels.items():
        panel = cv2.copyMakeBorder(image, 28, 0, 2, 2, cv2.BORDER_CONSTANT, value=(255, 255, 255))
        cv2.putText(panel, label, (6, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0), 1, cv2.LINE_AA)
        labelled.append(panel)
    return np.hstack(labelled)


class Demo:
    """The true frames, the wide frames and the events of the built-in scene."""

    def __init__(self, wide_frames: int) -> None:
        scene = demo_scene(SIZE)
        random = np.random.default_rng(0)
        times = range(0, (wide_frames - 1) * WIDE_PERIOD_US + 1, PERIOD_US)
        self.truths = {
            t: cv2.cvtColor(to_bytes(255 * scene.brightness(t)), cv2.COLOR_GRAY2RGB) for t in times
        }
        self.wide = {t: wide_view(self.truths[t], CONFIG.scale, 1.0, random) for t in times[:: CONFIG.rate]}
        self.events = simulate_events(self.truths.items(), SIZE, CONFIG.scale)

    def in_process(self) -> Iterator[Frame]:
        stage = EngramStage(CONFIG)
        feed = EventFeed(upscale_stream(self.events, EVENT_MODEL))
        for t_us, wide in self.wide.items():
            feed.deliver(stage, t_us)
            yield from stage.push(wide, look(self.truths[t_us], stage.wanted(size_of(wide))), t_us)

    def in_lava(self) -> Iterator[Frame]:
        from engram_host.graph import Request, graph_frames

        def close_up(request: Request) -> list[Glimpse]:
            return look(self.truths[request.t_us], request.boxes)

        return graph_frames(self.wide.items(), self.events, close_up, CONFIG)

    def write(self, frames: Iterable[Frame], path: Path, *, force: bool) -> dict[str, float]:
        """Write `frames` between the wide view and the truth, slowed down. Give the PSNR, in dB, of the
        frames that the wide camera took."""
        scores = {"bicubic": FrameScorer(), "engram": FrameScorer()}
        images = {}
        with write_video(path, PLAYBACK_FPS, force=force) as write:
            for number, frame in enumerate(frames):
                images["bicubic"] = upsample(
                    self.wide[frame.t_us - frame.t_us % WIDE_PERIOD_US], CONFIG.scale
                )
                images["engram"], images["truth"] = frame.image, self.truths[frame.t_us]
                write(number * 1_000_000 // PLAYBACK_FPS, side_by_side(images))
                if frame.t_us in self.wide:
                    luma = to_luma(images["truth"])
                    for name, score in scores.items():
                        score.add(to_luma(images[name]), GroundTruth(luma, luma))
        return {name: score.summary()["psnr_whole"] for name, score in scores.items()}
