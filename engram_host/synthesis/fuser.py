"""The network that fuses aligned layers into one frame's luma.

Everything runs at the wide resolution: a wide pixel's scale² output pixels are channels. Tensors are
(batch, height, width, channels), and luma is relative to the bicubic frame, in units of 32 grey levels.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from engram_host.images import to_blocks, upsample
from engram_host.observations import Array
from engram_host.synthesis.layers import CUES, UNIT, WarpedLayer
from lava_esr.native.threads import one_torch_thread

LAYERS = 4
CARRIED, INSTANCES, RECENT, BACKDROP = range(LAYERS)  # the slots of `SceneState`'s layers
CONTEXT = 8  # channels of cues that belong to no layer: four from the wide frame, four from the caller
SLACK = 3.0  # grey levels by which a block's mean may differ from its wide pixel, for noise
FuserCall = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


class FuserInputs(NamedTuple):
    """One frame. `base` is the bicubic luma in grey levels, `slopes` is `base` less its wide pixel, and
    `details`, (LAYERS, height, width, scale²), is each layer less `base`."""

    base: Array
    slopes: Array
    details: Array
    cues: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...], scale: int, extra_cues: int = 0) -> "FuserInputs":
        blocks = (*shape[:2], scale * scale)
        cues = (*shape[:2], CONTEXT + LAYERS * CUES + extra_cues)
        return cls(*(np.zeros(size, np.float32) for size in (blocks, blocks, (LAYERS, *blocks), cues)))

    def observe(self, wide: Array, scale: int) -> None:
        """Fill in what the wide frame (luma, Cr, Cb) gives by itself."""
        luma = np.ascontiguousarray(wide[..., 0])
        self.base[:] = to_blocks(upsample(luma, scale), scale)
        np.subtract(self.base, luma[..., None], out=self.slopes)
        np.multiply(self.slopes, 2 / UNIT, out=self.slopes)
        self.cues[..., 0] = luma * (1 / 64) - 2
        self.cues[..., 1:3] = wide[..., 1:] * (1 / UNIT)
        self.cues[..., 3] = (luma - cv2.blur(luma, (3, 3))) * (2 / UNIT)

    def set_context(self, *planes: Array | float) -> None:
        """Fill in the caller's four cues."""
        for channel, plane in zip(range(4, CONTEXT), planes, strict=True):
            self.cues[..., channel] = plane

    def add(self, slot: int, layer: WarpedLayer, wide: Array, *, corrected: bool = True) -> None:
        layer.describe(wide, self.base, self.details[slot], self.cues, CONTEXT + slot * CUES, corrected)


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x)


class Fuser(nn.Module):
    """A two-level U-Net that predicts detail of its own and, for each layer, a gate on every output pixel.

    out = lerp(... lerp(own, layer₁, gate₁) ..., layerₙ, gateₙ) + correction
    """

    def __init__(self, scale: int, width: int = 32, blocks: int = 3, extra_cues: int = 0) -> None:
        super().__init__()
        count, coarse = scale * scale, 2 * width
        self.read_cues = nn.Linear(CONTEXT + LAYERS * CUES + extra_cues, width)
        self.read_blocks = nn.ModuleList(nn.Linear(count, width, bias=False) for _ in range(LAYERS + 1))
        self.encode = Residual(width)
        self.context = nn.Sequential(
            nn.Conv2d(width, coarse, 2, stride=2),
            Residual(coarse),
            Residual(coarse),
            nn.ConvTranspose2d(coarse, width, 2, stride=2),
        )
        self.decode = nn.Sequential(*(Residual(width) for _ in range(blocks - 1)))
        self.heads = nn.ModuleList(nn.Linear(width, count) for _ in range(LAYERS + 2))
        for head in self.heads:
            nn.init.zeros_(head.weight)  # type: ignore[arg-type]
            nn.init.zeros_(head.bias)  # type: ignore[arg-type]

    def forward(self, slopes: Tensor, details: Tensor, cues: Tensor) -> tuple[Tensor, Tensor]:
        """The luma, and the share of it that came from layers. `details` is (LAYERS, batch, ...)."""
        x = self.read_cues(cues).flatten(0, 2)
        for read, blocks in zip(self.read_blocks, (slopes, *details), strict=True):
            x = torch.addmm(x, blocks.flatten(0, 2), read.weight.T)  # type: ignore[arg-type]
        x = self._trunk(x.view(*cues.shape[:3], -1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).contiguous()
        luma = self.heads[-1](x).float()
        own_share = torch.ones((), device=x.device)
        for slot, detail in enumerate(details):
            offered = cues[..., CONTEXT + slot * CUES, None]
            gate = self.heads[slot](x).float().sigmoid_() * offered
            luma = torch.lerp(luma, detail.float(), gate)
            own_share = own_share * (1 - gate.detach())
        return luma + self.heads[-2](x), 1 - own_share.mean(-1)

    def _trunk(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        x = self.encode(x)
        even = functional.pad(x, (0, width % 2, 0, height % 2)) if height % 2 or width % 2 else x
        return self.decode(x + self.context(even)[..., :height, :width])


@torch.inference_mode()
def synthesise(network: FuserCall, inputs: FuserInputs, wide_luma: Array | None) -> tuple[Array, Array]:
    """Blocks of luma in grey levels, each held to within `SLACK` of its wide pixel, and the trust map."""
    device = next(network.parameters()).device if isinstance(network, nn.Module) else "cpu"
    base, slopes, details, cues = (torch.from_numpy(array).to(device) for array in inputs)
    luma, trust = network(slopes[None], details[:, None], cues[None])
    with one_torch_thread():
        blocks = torch.add(base, luma[0], alpha=UNIT)
        if wide_luma is not None:
            error = torch.from_numpy(wide_luma).to(device) - blocks.mean(-1)
            blocks += functional.softshrink(error, SLACK)[..., None]
        return blocks.clamp_(0, 255).cpu().numpy(), trust[0].cpu().numpy()
