"""The stage's networks, and their versioned safetensors file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from engram_host.events.between import EVENT_CUES
from engram_host.io.tensor_file import open_tensors, write_tensors
from engram_host.memory.association import Associator
from engram_host.synthesis.fuser import Fuser
from engram_host.synthesis.paper import PaperNetwork
from lava_esr.errors import BackendError, ModelError, option
from lava_esr.files import PathLike

SHIPPED = Path(__file__).parents[1] / "weights"


@dataclass
class VideoModel:
    """`synthesis` and `association` make frames, `between` makes the frames between wide frames, and `single`
    is the single-image baseline. `record` says how each was trained."""

    scale: int
    design: str = "fuser"
    networks: nn.ModuleDict = field(default_factory=nn.ModuleDict)
    record: dict[str, Any] = field(default_factory=dict)

    def add(self, part: str) -> nn.Module:
        """The network `part`, newly initialised if the model lacks it."""
        if part not in self.networks:
            if part == "association":
                self.networks[part] = Associator()
            elif part == "between":
                self.networks[part] = Fuser(self.scale, extra_cues=EVENT_CUES)
            else:
                self.networks[part] = {"fuser": Fuser, "paper": PaperNetwork}[self.design](self.scale)
            self.networks[part].to(memory_format=torch.channels_last).eval()
        return self.networks[part]

    def __getitem__(self, part: str) -> Any:
        if part not in self.networks:
            raise ModelError(
                f"these weights have no {part} network; train that part with `lava-esr video train`"
            )
        return self.networks[part]

    def doubled(self) -> "VideoModel":
        """A start for twice the scale: each output pixel's weights go to the four that replace it."""
        model, side = VideoModel(2 * self.scale, self.design), self.scale
        block = torch.arange(side * side).view(side, side)
        parents = block.repeat_interleave(2, 0).repeat_interleave(2, 1).flatten()
        for part in self.networks.keys() - {"single"}:
            state = self.networks[part].state_dict()
            for name, value in state.items():
                if name.startswith("heads"):
                    state[name] = value[parents]
                elif name.startswith("read_blocks"):
                    state[name] = value[:, parents] / 4
            model.add(part).load_state_dict(state)
        return model

    def save(self, path: PathLike, *, force: bool = False) -> None:
        header = {"scale": self.scale, "design": self.design, "record": self.record}
        state = self.networks.state_dict()
        tensors = {name: value.cpu().half().contiguous().numpy() for name, value in state.items()}
        write_tensors(path, "weights", header, tensors, force)

    @classmethod
    def load(cls, path: PathLike | None, scale: int, *, may_double: bool = False) -> "VideoModel":
        """Read a file, or the shipped weights for `scale`. With `may_double`, its scale may be half."""
        path = SHIPPED / f"engram-{scale}x.safetensors" if path is None else Path(path)
        scales = [scale, scale // 2] if may_double else [scale]
        with open_tensors(path, "weights", scales, ModelError) as (header, tensors):
            model = cls(header["scale"], header["design"], record=header["record"])
            for part in sorted({name.split(".")[0] for name in tensors}):
                model.add(part)
            model.networks.load_state_dict({name: torch.tensor(value) for name, value in tensors.items()})
        if not all(weight.isfinite().all() for weight in model.networks.parameters()):
            raise ModelError(f"{path} holds weights that are not finite; train them again")
        return model if model.scale == scale else model.doubled()


def choose_device(name: str | None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    try:
        probe = torch.zeros(1, device=name or ("cuda" if torch.cuda.is_available() else "cpu"))
        probe.cpu()  # some devices take tensors but hold no data
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise BackendError(
            f"the device {name or 'cuda'} is not available; pass {option('device', 'cpu')}"
        ) from error
    return probe.device
