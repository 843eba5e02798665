import numpy as np
import pytest
import torch

from engram_host import Box, Config, EngramStage
from engram_host.images import downsample
from engram_host.instances.detectors import DETR, Detection, Detr, MaskRcnn
from engram_host.instances.tracking import Tracker
from engram_host.io.media import read_image
from tests.engram_host.scenes import run, texture, walker, walker_box


def show(tracker, *boxes_and_speeds):
    flow = np.zeros((40, 120, 2), np.float32)
    for box, speed in boxes_and_speeds:
        flow[box.slices] = -speed, 0
    tracker.update([Detection(box, np.ones(box[:1:-1], bool)) for box, _ in boxes_and_speeds], flow)
    return {one.identity: one.box.x for one in tracker.instances}


def test_an_identity_outlasts_a_short_occlusion_only():
    for hidden, identity in ((8, 1), (20, 2)):
        tracker = Tracker()
        for frame in range(5 + hidden + 1):
            seen = show(tracker, *([] if 5 <= frame < 5 + hidden else [(Box(2 * frame, 10, 8, 16), 2)]))
        assert list(seen) == [identity]


def test_two_that_cross_keep_their_identities():
    tracker = Tracker()
    for frame in range(20):
        left, right = 20 + 2 * frame, 60 - 2 * frame
        apart = [(Box(left, 10, 8, 16), 2), (Box(right, 14, 8, 16), -2)]
        together = [(Box(min(left, right), 10, abs(left - right) + 8, 20), 0)]
        seen = show(tracker, *(apart if abs(left - right) > 8 else together))
    assert seen == {1: left, 2: right}


def test_motion_finds_the_walker_and_ignores_a_pan():
    frames = run(walker(14))
    assert len({identity for frame in frames[4:] for identity in frame.instances}) == 1
    (box,) = frames[-1].instances.values()
    assert box.overlap(walker_box(13)).area > max(0.9 * walker_box(13).area, 0.5 * box.area)
    view = texture(5, (256, 128))
    assert not run([view[:, 3 * n : 3 * n + 192] for n in range(8)])[-1].instances


def test_mask_rcnn_outputs_become_instances():
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    sizes = {"min_size": 64, "max_size": 96, "rpn_post_nms_top_n_test": 4, "box_detections_per_img": 2}
    torch.manual_seed(0)
    model = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None, num_classes=2, **sizes)
    model.roi_heads.box_predictor.cls_score.bias.data[1] = 50  # untrained, so made sure of everything
    model.roi_heads.mask_predictor.mask_fcn_logits.bias.data[1] = 50
    stage = EngramStage(Config(), detector=MaskRcnn(torch.device("cpu"), model))
    boxes = run([texture(0)] * 3, stage)[-1].instances.values()
    assert boxes and all(box.overlap(Box(0, 0, 192, 128)) == box for box in boxes)


@pytest.mark.filterwarnings("ignore")
def test_detr_finds_a_person(real_data):
    from huggingface_hub import try_to_load_from_cache

    if not (cached := try_to_load_from_cache(DETR, "model.safetensors")):
        pytest.skip(f"needs {DETR} in the model cache")
    image = downsample(read_image(real_data / "video/stills/28d24b9c83de.png"), 4)
    found = Detr(torch.device("cpu"), cached.rpartition("/")[0])(image, np.zeros(image.shape[:2], np.uint8))
    assert any(0.05 < one.box.area / Box.of(image).area < 0.8 and one.mask.all() for one in found)
