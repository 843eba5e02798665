"""PSNR, SSIM and flicker of luma, on the whole frame, on what moves, and in the boxes around that."""

from collections import defaultdict
from collections.abc import Iterable

import cv2
import numpy as np

from engram_host.observations import Array, Box
from lava_esr.evaluation.metrics import local_ssim

MOVING = 6.0


class GroundTruth:
    """A true frame's luma, and its regions. They depend on no method.

    A pixel moves if the 9×9 mean of its change since two frames ago exceeds 6. The instances are the bounding
    boxes of connected moving regions. Pixels that were `glimpsed` in this frame count only towards flicker.
    """

    def __init__(self, luma: Array, two_before: Array, glimpsed: Iterable[Box] = ()) -> None:
        self.luma = luma
        moving = (cv2.blur(cv2.absdiff(luma, two_before), (9, 9)) > MOVING).view(np.uint8)
        instances, unseen = np.zeros_like(moving), np.ones_like(moving)
        for row in cv2.connectedComponentsWithStats(moving)[2][1:, :4].tolist():
            instances[Box(*row).slices] = 1
        for box in glimpsed:
            unseen[box.slices] = 0
        self.regions = {"whole": np.ones_like(moving), "moving": moving, "instances": instances}
        self.scored = {name: region & unseen for name, region in self.regions.items()}


def ssim_map(first: Array, second: Array) -> Array:
    """Wang et al. (2004), with an 11×11 Gaussian window of σ = 1.5."""
    return local_ssim(first, second, 255, lambda plane: cv2.GaussianBlur(plane, (11, 11), 1.5))


class FrameScorer:
    """Errors are pooled over a clip. Flicker is the RMS of the error's change from one frame to the next."""

    def __init__(self, *, all_metrics: bool = False) -> None:
        self._all_metrics = all_metrics
        self._sums: dict[tuple[str, str], Array] = defaultdict(lambda: np.zeros(2))
        self._error: Array | None = None

    def add(self, luma: Array, truth: GroundTruth) -> None:
        error = luma - truth.luma
        self._pool("psnr", error * error, truth.scored)
        if self._all_metrics:
            self._pool("ssim", ssim_map(luma, truth.luma), truth.scored)
            if self._error is not None:
                self._pool("flicker", (error - self._error) ** 2, truth.regions)
            self._error = error

    def _pool(self, metric: str, values: Array, regions: dict[str, Array]) -> None:
        for name, region in regions.items():
            if pixels := cv2.countNonZero(region):
                self._sums[metric, name] += cv2.mean(values, region)[0] * pixels, pixels

    def summary(self) -> dict[str, float]:
        """Keys such as `psnr_moving`. A region that never had a pixel is left out."""
        finish = {
            "psnr": lambda mse: 10 * np.log10(255**2 / max(mse, 1e-10)),
            "ssim": float,
            "flicker": np.sqrt,
        }
        return {
            f"{metric}_{region}": float(finish[metric](total / pixels))  # type: ignore[operator]
            for (metric, region), (total, pixels) in self._sums.items()
        }
