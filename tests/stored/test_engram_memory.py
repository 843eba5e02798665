"""A memory that the first release saved after seven frames of a patch that crosses a still background."""

from pathlib import Path
from zlib import crc32

import pytest

pytest.importorskip("cv2", reason="needs the video extra")
pytest.importorskip("torch", reason="needs the video extra")

from engram_host import EngramStage

STORED = Path(__file__).parent / "v1/engram_memory/walker.safetensors"


def test_every_entry_comes_back():
    stage = EngramStage()
    stage.load_memory(STORED)
    found = [
        (one.identity, -one.frame, one.image.shape, crc32(one.image.tobytes()), crc32(one.mask.tobytes()))
        for one in stage.memory
    ]
    assert found == [  # identity, age, shape, and checksums of the image and the mask
        (1, 4, (36, 40, 3), 3666657625, 3677862329),
        (1, 2, (36, 44, 3), 4169518110, 2192716077),
        (0, 1, (48, 64, 3), 1437780533, 2210620735),
    ]
