"""The placed design: a readout learns which sub-pixel each event came from."""

import numpy as np
import torch

from lava_esr.decoders.placed import Placed
from lava_esr.evaluation.metrics import BLOCK_US
from lava_esr.events.array import Events
from lava_esr.network.model import POLARITIES, Design
from lava_esr.training.cuba.chain import ChainOutput
from lava_esr.training.cuba.kernels import Numbers
from lava_esr.training.cuba.learner import CubaLearner
from lava_esr.training.cuba.readout import ReadoutHead
from lava_esr.training.cuba.recipe import CubaRecipe
from lava_esr.training.data import Sample, Samples
from lava_esr.training.designs import TrainingDesign
from lava_esr.training.validation import RmseValidation


class PlacedHead(ReadoutHead):
    """The cross-entropy of the true sub-pixel, and the squared error of expected counts in 50 ms blocks."""

    def __init__(self, recipe: CubaRecipe) -> None:
        super().__init__(recipe, recipe.network.scale**2)
        self.bias.data[:, : self.cells] = 1

    def _truth(self, coarse: Events, sample: Sample, bin_us: int) -> tuple[Numbers, torch.Tensor]:
        """Each event's bin among those of (time, pixel, polarity), and each bin's true count by sub-pixel."""

        def keys(events: Events, scale: int) -> Numbers:
            row = events["t"] // bin_us * sample.size[1] + events["y"] // scale
            return (row * sample.size[0] + events["x"] // scale) * POLARITIES + events["p"]

        _, bins = np.unique(
            np.concatenate([keys(coarse, 1), keys(sample.fine, self.scale)]), return_inverse=True
        )
        counts = np.bincount(
            bins[len(coarse) :] * self.cells + self.cell(sample.fine), None, (bins.max() + 1) * self.cells
        )
        return bins[: len(coarse)], torch.from_numpy(counts.reshape(-1, self.cells).astype(np.float32))

    def loss(self, output: ChainOutput, sample: Sample, tensors: list[torch.Tensor]) -> torch.Tensor:
        values, coarse = self.read(output, sample.coarse, tensors)
        rates = torch.nn.functional.softplus(values) + 1e-6
        shares = rates / rates.sum(1, keepdim=True)
        voxel, counts = self._truth(coarse, sample, self.step_us)
        entropy = -(shares.log() * (counts / counts.sum(1, keepdim=True))[voxel]).sum()
        block, counts = self._truth(coarse, sample, BLOCK_US)
        error = (-counts).index_add(0, torch.from_numpy(block), shares)
        return self.recipe.loss.temporal * entropy + self.recipe.loss.spatial * error.square().sum()

    def designs(self) -> list[Design]:
        readout, steps = self.readout(), self.step_us / 1000
        rules = [(greed, leak) for greed in (1.0, 0.5, 2.0, 4.0) for leak in (0.04, 0.02, 0.08)]
        return [Placed(readout, greed, 1 - (1 - leak) ** steps) for greed, leak in rules]


class PlacedLearner(CubaLearner):
    head_type = PlacedHead


DESIGN = TrainingDesign(CubaRecipe, Samples, PlacedLearner, RmseValidation)
