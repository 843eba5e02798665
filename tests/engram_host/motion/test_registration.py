import cv2
import numpy as np
import pytest

from engram_host import Box, Glimpse
from engram_host.motion.registration import MismatchError, place
from tests.engram_host.scenes import psnr, texture, wide_of

SCENE = texture(3, (384, 256))


def close_up(zoom, degrees, side=110):
    matrix = cv2.getRotationMatrix2D((230.3, 120.6), degrees, zoom)
    matrix[:, 2] += side * zoom / 2 - np.array([230.3, 120.6])
    image = cv2.warpAffine(SCENE, matrix, (int(side * zoom),) * 2, flags=cv2.INTER_LANCZOS4)
    return (image * (0.8, 0.9, 0.75) + (20, 5, 30)).astype(np.uint8)


@pytest.mark.parametrize(("zoom", "degrees"), [(1, 0), (1.37, 3), (2.5, -5)])
def test_position_zoom_rotation_and_colour_are_recovered(zoom, degrees):
    image, box = place(Glimpse(close_up(zoom, degrees)), wide_of(SCENE), 4)
    assert min(box.width, box.height) > 90
    assert psnr(image, SCENE[box.slices]) > 33
    assert np.abs(image.mean((0, 1)) - SCENE[box.slices].mean((0, 1))).max() < 2


def test_a_whole_frame_is_registered():
    image, box = place(Glimpse(SCENE), wide_of(SCENE), 4)
    assert box == Box.of(SCENE) and psnr(image, SCENE) > 40


@pytest.mark.parametrize(
    "glimpse",
    [
        Glimpse(texture(4, (120, 120))),
        Glimpse(np.full((120, 120, 3), 90, np.uint8)),
        Glimpse(SCENE[:3, :3]),
        Glimpse(texture(4, (120, 120)), 40, 40),
        Glimpse(SCENE[:40, :40], 5000, 0),
    ],
)
def test_what_does_not_belong_is_refused(glimpse):
    with pytest.raises(MismatchError):
        place(glimpse, wide_of(SCENE), 4)


def test_a_placed_glimpse_is_untouched_and_cut_to_the_frame():
    image, box = place(Glimpse(np.pad(SCENE[5:66, :50], ((0, 0), (7, 0), (0, 0))), -7, 5), wide_of(SCENE), 4)
    assert box == Box(0, 5, 50, 61) and (image == SCENE[box.slices]).all()
