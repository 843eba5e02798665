"""The network that embeds crops, and so picks the entry that suits an observation."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from engram_host.memory.entries import MemoryEntry
from engram_host.observations import Array
from lava_esr.native.threads import one_torch_thread

SIDE = 16
MAX_AGE = 200  # frames; beyond this, age makes no difference


def thumbnail(crop: Array) -> Array:
    """A wide crop (luma, Cr, Cb) as (5, SIDE, SIDE): its colours, its log height and its log width."""
    planes = np.empty((5, SIDE, SIDE), np.float32)
    planes[:3] = cv2.resize(crop, (SIDE, SIDE), interpolation=cv2.INTER_AREA).transpose(2, 0, 1) / 64
    planes[0] -= 2
    planes[3], planes[4] = np.log(crop.shape[0] / SIDE), np.log(crop.shape[1] / SIDE)
    return planes


class Associator(nn.Module):
    """score = -log(distance between embeddings) - w × log(1 + the entry's age in frames)"""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(5, 16, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(16, 24, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(24, 8, 4, stride=2, padding=1),
            nn.Flatten(),
        )
        self.age_weight = nn.Parameter(torch.tensor(0.1))

    def score(self, observed: Tensor, stored: Tensor, ages: Tensor) -> Tensor:
        distance = ((observed - stored).square().sum(-1) + 1e-4).sqrt()
        return -distance.log() - self.age_weight * ages.clamp(max=MAX_AGE).log1p()

    @torch.inference_mode()
    @one_torch_thread()
    def embed(self, crops: Sequence[Array]) -> Array:
        return self.encoder(torch.from_numpy(np.stack([thumbnail(crop) for crop in crops]))).numpy()

    @torch.inference_mode()
    def choose(self, observed: Array, entries: Sequence[MemoryEntry], frame: int) -> MemoryEntry:
        if len(entries) == 1:
            return entries[0]
        stored = torch.from_numpy(np.stack([entry.embedding for entry in entries]))
        ages = torch.tensor([float(frame - entry.frame) for entry in entries])
        return entries[int(self.score(torch.from_numpy(observed), stored, ages).argmax())]
