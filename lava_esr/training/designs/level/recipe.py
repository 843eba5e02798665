"""The recipe keys of the level design."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

from lava_esr.decoders.level import MAX_CHANNELS, MAX_COUNT, MAX_LAYERS, MAX_MEMORY_STEPS, sign_patterns
from lava_esr.settings import within
from lava_esr.training.recipe import DataRecipe, NetworkRecipe, Recipe, Share


@dataclass(frozen=True, kw_only=True)
class SigmaDeltaRecipe:
    """One entry of `network.layers`."""

    channels: Annotated[int, within(1, MAX_CHANNELS)]
    kernel: Annotated[int, within(1, 7)] = 3
    threshold: Annotated[int, within(0, 2047)] = 1  # NetX's vThMant; it has no part in training


@dataclass(frozen=True, kw_only=True)
class LevelNetworkRecipe(NetworkRecipe):
    layers: tuple[SigmaDeltaRecipe, ...]
    step_us: Annotated[int, within(100, 50_000)] = 4000
    lookahead_steps: Annotated[int, within(0, 64)] = 3
    window_steps: tuple[Annotated[int, within(1, MAX_MEMORY_STEPS)], ...] = (1, 2, 3, 4, 5, 7, 10, 15, 25)
    max_count: Annotated[int, within(1, MAX_COUNT)] = 6

    def __post_init__(self) -> None:
        if not 1 <= len(self.layers) <= MAX_LAYERS or any(layer.kernel % 2 == 0 for layer in self.layers):
            raise ValueError(f"network.layers needs 1 to {MAX_LAYERS} layers, each with an odd kernel")
        if not self.window_steps or any(a >= b for a, b in pairwise(self.window_steps)):
            raise ValueError("network.window_steps must rise; each is the age at which a window ends")
        if self.window_steps[-1] <= self.lookahead_steps:
            raise ValueError("network.window_steps must reach further back than lookahead_steps")
        sign_patterns(self.layers[-1].channels, self.scale)


@dataclass(frozen=True, kw_only=True)
class LevelDataRecipe(DataRecipe):
    crop: Annotated[int, within(32, 512)] = 56
    simulated_share: Share = 0.8
    simulated_scenes: Annotated[int, within(1, 100_000)] = 1500
    edge_share: Share = 0.0  # of simulated samples


@dataclass(frozen=True, kw_only=True)
class LevelRecipe(Recipe):
    network: LevelNetworkRecipe
    data: LevelDataRecipe = LevelDataRecipe()
    weight_decay: Annotated[float, within(0, 1)] = 0.02
    activity_cost: Annotated[float, within(0, 10)] = 0.0
