"""Settings of the engram stage. Plain data, so they pickle and import quickly."""

from dataclasses import dataclass
from typing import Literal, get_args

from lava_esr.errors import InputError

Detector = Literal["motion", "detr", "maskrcnn", "none"]
Policy = Literal["keyframes", "scan", "surprise"]
Association = Literal["learned", "random", "anywhere"]

WIDE_SIDES = 8, 2560  # the least and most pixels along a side of the wide view
MAX_RATE = 64
DEFAULT_FPS = 30.0  # of frames that come without times
DEFAULT_PERIOD_US = round(1e6 / DEFAULT_FPS)


@dataclass(frozen=True)
class Config:
    """
    scale: output pixels to a wide pixel, along each side.
    weights: a file from `video train`; by default the shipped one for `scale`.
    device: a torch device; by default a GPU if there is one.
    detector: what finds instances in the wide frames.
    policy, budget: where to ask for glimpses, and their share of all output pixels.
    entries_per_instance, memory_mb: the bounds of the engram memory.
    association: "random" picks any entry of the instance, and "anywhere" any entry at all.
    short_term: also draw on the latest glimpses and the previous output.
    rate: output frames to a wide frame.
    """

    scale: int = 4
    weights: str | None = None
    device: str | None = None
    detector: Detector = "motion"
    policy: Policy = "surprise"
    budget: float = 0.05
    entries_per_instance: int = 8
    memory_mb: float = 256.0
    association: Association = "learned"
    short_term: bool = True
    rate: int = 1

    def __post_init__(self) -> None:
        choices = {
            "scale": (4, 8),
            "detector": get_args(Detector),
            "policy": get_args(Policy),
            "association": get_args(Association),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                listed = ", ".join(map(str, allowed))
                raise InputError(f"{name} must be one of {listed}, not {getattr(self, name)}")
        if not 0 < self.budget <= 1:
            raise InputError(f"the budget is a share above 0 and up to 1, such as 0.05, not {self.budget}")
        if not 1 <= self.rate <= MAX_RATE:
            raise InputError(f"rate is from 1 to {MAX_RATE} output frames to a wide frame, not {self.rate}")
        for name in ("entries_per_instance", "memory_mb"):
            if not getattr(self, name) >= 0:
                raise InputError(f"{name} must be 0 or more, not {getattr(self, name)}")
