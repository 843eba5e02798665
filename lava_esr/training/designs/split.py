"""The split design: a readout learns how many events each sub-pixel sends, and when."""

from functools import partial
from typing import Any

import numpy as np
import torch

from lava_esr.decoders.split import MAX_SPLIT, Split
from lava_esr.evaluation.metrics import BLOCK_US, CHANGE_WINDOWS_US, VOXEL_US
from lava_esr.events.array import Events
from lava_esr.network.model import POLARITIES, Design
from lava_esr.training.cuba.chain import ChainOutput
from lava_esr.training.cuba.kernels import Numbers, window_error
from lava_esr.training.cuba.learner import CubaLearner
from lava_esr.training.cuba.readout import ReadoutHead
from lava_esr.training.cuba.recipe import CubaRecipe
from lava_esr.training.data import Sample, Samples
from lava_esr.training.designs import TrainingDesign
from lava_esr.training.validation import RmseValidation

ROUNDING_SHARE = 0.35
LEAST_COUNT = 0.92  # of the true events, or of those that copying gives


class _WindowError(torch.autograd.Function):
    """See `window_error`. `ours` is (amounts and times, events)."""

    @staticmethod
    def forward(context: Any, ours: torch.Tensor, arguments: Any) -> torch.Tensor:
        context.grads = torch.empty(ours.shape)
        return torch.tensor(window_error(ours.numpy(), context.grads.numpy(), *arguments))

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> Any:
        return grad * context.grads, None


class SplitHead(ReadoutHead):
    """The squared errors that judge a camera model, each averaged over every position of its windows.

    `temporal` and `spatial` weigh RMSE_ST's two parts, and `brightness` the brightness change over 5, 20 and
    50 ms. The sum is divided by the sub-pixels, so that it is by input event as the other designs' are.
    """

    def __init__(self, recipe: CubaRecipe) -> None:
        super().__init__(recipe, 2 * recipe.network.scale**2)
        self.reach_us = recipe.network.reach_steps * self.step_us
        self.bias.data[:, : self.cells] = -0.5  # one event for each sub-pixel, as copying gives

    def _signed_cells(self, events: Events, scale: int, width: int, cells: Numbers) -> Numbers:
        pixels = events["y"].astype(np.int64) // scale * width + events["x"] // scale
        signed: Numbers = (pixels * self.cells + cells) * POLARITIES + events["p"]
        return signed.ravel()

    def loss(self, output: ChainOutput, sample: Sample, tensors: list[torch.Tensor]) -> torch.Tensor:
        values, coarse = self.read(output, sample.coarse, tensors)
        fine = sample.fine
        weights = self.recipe.loss
        amounts, shifts = torch.nn.functional.softsign(values).T.reshape(2, self.cells, -1)
        amounts = (1 + amounts) * (MAX_SPLIT / 2)
        times_us = torch.from_numpy(coarse["t"].astype(np.float32)) + shifts * shifts.abs() * self.reach_us
        ours, true_us = torch.stack([amounts, times_us]).flatten(1).contiguous(), fine["t"].astype(np.float32)
        cells = self._signed_cells(coarse, 1, sample.size[0], np.arange(self.cells)[:, None])
        true_cells = self._signed_cells(fine, self.scale, sample.size[0], self.cell(fine))
        change = np.array([CHANGE_WINDOWS_US, [weights.brightness] * len(CHANGE_WINDOWS_US)], np.float32)
        rmse = np.array([[VOXEL_US, BLOCK_US], [weights.temporal, weights.spatial]], np.float32)
        error: torch.Tensor = _WindowError.apply(ours, (cells, true_us, true_cells, change))
        # Doubling the cells keeps the polarities apart.
        error = error + _WindowError.apply(ours, (2 * cells, true_us, 2 * true_cells, rmse))
        # Amounts are rounded in use. Part of what rounding at random would cost draws them to whole numbers.
        rounding = (
            ROUNDING_SHARE * (change[1].sum() + rmse[1].sum()) * (amounts.frac() * (1 - amounts.frac())).sum()
        )
        # Leaving out every doubtful event would lower the error, and starve the stream.
        wanted = LEAST_COUNT * min(len(fine), amounts.numel())
        shortfall = (
            wanted - amounts.sum() - (amounts.round() - amounts).detach().sum()
        ).relu().square() / max(wanted, 1)
        return (error + rounding + weights.count * shortfall) / self.cells

    def designs(self) -> list[Design]:
        return [Split(self.readout(), self.reach_us)]


class SplitLearner(CubaLearner):
    head_type = SplitHead


DESIGN = TrainingDesign(CubaRecipe, partial(Samples, native=True), SplitLearner, RmseValidation)
