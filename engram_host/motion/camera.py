"""The camera's own motion, as a homography between wide-pixel coordinates."""

import cv2
import numpy as np

from engram_host.images import PAD, Canvas
from engram_host.motion.flow import grid
from engram_host.observations import Array

SAMPLES = 2500
PROBES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)[:, None, None] + PAD
STILL_PX = 0.15  # output pixels; a smaller motion is noise, and resampling for it would only blur


def shift(dx: float, dy: float) -> Array:
    return np.array([[1, 0, dx], [0, 1, dy], [0, 0, 1]], np.float64)


def inverse(homography: Array) -> Array:
    """NumPy's would wake OpenBLAS's threads, which then spin on the other cores for the rest of the frame."""
    return cv2.invert(homography)[1]


def to_output(scale: int) -> Array:
    """The map from the centre of a wide pixel to output pixels."""
    return shift((scale - 1) / 2, (scale - 1) / 2) @ np.diag([scale, scale, 1.0])


def in_output_pixels(homography: Array, scale: int) -> Array:
    return to_output(scale) @ homography @ inverse(to_output(scale))


def corners_of(image: Array, placed: Array) -> Array:
    """The output pixels, (4, 2), at which a homography puts an image's corner pixels."""
    right, bottom = image.shape[1] - 1, image.shape[0] - 1
    corners = np.array([[[0, 0], [right, 0], [0, bottom], [right, bottom]]], np.float64)
    return np.rint(cv2.perspectiveTransform(corners, placed)[0].clip(-1e6, 1e6)).astype(np.int32)


def distance(first: Array, second: Array, shape: tuple[int, ...]) -> float:
    """How far apart two homographies put the corners of a frame, in wide pixels."""
    corners = np.array([[[0, 0], [shape[1], 0], [0, shape[0]], [shape[1], shape[0]]]], np.float64)
    return float(
        np.abs(cv2.perspectiveTransform(corners, first) - cv2.perspectiveTransform(corners, second)).max()
    )


def dominant_motion(flow: Array) -> Array:
    """The similarity transform that most of a flow field, in wide pixels, agrees with."""
    step = max(1, round(np.sqrt(flow[..., 0].size / 300)))
    points = grid(*flow.shape[:2])[::step, ::step].reshape(-1, 2)
    moved = points + flow[::step, ::step].reshape(-1, 2)
    affine = cv2.estimateAffinePartial2D(points, moved, ransacReprojThreshold=0.3, maxIters=100)[0]
    return np.eye(3) if affine is None else np.vstack([affine, [0, 0, 1]])


def _samples(wide: Array) -> tuple[Array, Array]:
    """A sparse grid of points, and the luma at each."""
    step = max(1, round(np.sqrt(wide.size / SAMPLES)))
    return np.ascontiguousarray(grid(*wide.shape)[::step, ::step]), wide[::step, ::step].ravel()


def _look_up(canvas: Canvas, points: Array, homography: Array, probes: Array = PROBES[:1]) -> Array:
    where = cv2.perspectiveTransform(points, homography) * canvas.scale + probes
    where = where.reshape(len(probes), -1, 2)
    return cv2.remap(canvas.guide, where, None, cv2.INTER_LINEAR, borderValue=np.nan)  # type: ignore[call-overload]


def prefer(wide: Array, canvas: Canvas, usual: Array, other: Array) -> Array:
    """`usual`, unless most of the pixels that can tell the two homographies apart side with `other`.

    Each pixel has one vote, so an object of high contrast cannot pass for the camera.
    """
    if not distance(usual, other, wide.shape) * canvas.scale > STILL_PX:
        return usual
    points, seen = _samples(wide)
    errors = [np.abs(_look_up(canvas, points, homography)[0] - seen) for homography in (usual, other)]
    lead = (errors[0] - errors[1])[np.minimum(*errors) < 8]
    return other if (lead > 0.5).sum() > 1.5 * (lead < -0.5).sum() + np.sqrt(lead.size) else usual


def fit(wide: Array, canvas: Canvas, homography: Array, steps: int = 2) -> tuple[Array, float]:
    """Refine a homography from wide luma to `canvas` by robust Gauss-Newton steps.

    Also returns the median error in grey levels before the last step, infinite if the two hardly overlap.
    """
    points, seen = _samples(wide)
    side = max(wide.shape) / 2
    centred = np.diag([1 / side, 1 / side, 1]) @ shift(-wide.shape[1] / 2, -wide.shape[0] / 2)
    x, y = cv2.perspectiveTransform(points, centred).reshape(-1, 2).T
    typical = np.inf
    for _ in range(steps):
        values = _look_up(canvas, points, homography, PROBES)
        known = ~np.isnan(values.sum(0))
        if known.sum() < max(32, len(seen) // 20):
            break
        middle, right, left, below, above = np.where(known, values, 0)
        error, gx, gy = seen - middle, (right - left) * canvas.scale / 2, (below - above) * canvas.scale / 2
        error -= np.median(error[known])  # a change of exposure is not motion
        typical = float(np.median(np.abs(error[known])))
        radial = -(gx * x + gy * y)
        slopes = np.stack([gx * x, gx * y, gx, gy * x, gy * y, gy, radial * x, radial * y])
        weighted = slopes * known / (1 + (error / (3 * typical + 2)) ** 2) ** 2
        # No BLAS here either: see `inverse`.
        normal, gradient = np.einsum("in,jn->ij", weighted, slopes), np.einsum("in,n->i", weighted, error)
        update = cv2.solve(normal + 300 * np.eye(8), gradient[:, None].astype(np.float64))[1] / side
        correction = np.eye(3) + np.append(update, 0).reshape(3, 3)
        homography = homography @ inverse(centred) @ correction @ centred
    return homography / homography[2, 2], typical
