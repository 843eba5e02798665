"""What each design adds to the chain of blocks: its loss, and the decoder that it trains."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lava_esr.backends.cpu.synapses import LANES
from lava_esr.decoders.direct import Direct
from lava_esr.decoders.placed import Placed
from lava_esr.decoders.readout import READOUT_ONE, Readout, ReadoutFilter
from lava_esr.decoders.rows import EventsByRow
from lava_esr.decoders.split import MAX_SPLIT, Split
from lava_esr.errors import InputError
from lava_esr.evaluation.metrics import BLOCK_US, CHANGE_WINDOWS_US, VOXEL_US
from lava_esr.events.array import Events
from lava_esr.network.model import POLARITIES, Design
from lava_esr.training.cuba.chain import ChainOutput
from lava_esr.training.cuba.kernels import readout_gradient, window_error
from lava_esr.training.data import Sample
from lava_esr.training.recipe import Recipe

Numbers = NDArray[np.int64]
ROUNDING_SHARE = 0.35
LEAST_COUNT = 0.92  # of the true events, or of those that copying gives
READOUT_RATE = 2  # how much faster than the weights a readout learns


class Head(torch.nn.Module, ABC):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.scale, self.step_us = recipe, recipe.network.scale, recipe.network.step_us
        self.cells, self.channels = self.scale**2, recipe.network.layers[-1].channels
        self.delay_steps = len(recipe.network.layers) + recipe.network.lookahead_steps

    def tensors(self) -> list[torch.Tensor]:
        """What `loss` needs of the parameters, computed once for a batch."""
        return []

    @abstractmethod
    def loss(self, output: ChainOutput, sample: Sample, tensors: list[torch.Tensor]) -> torch.Tensor:
        """The loss of one sample, as a sum. The output runs `delay_steps` beyond the sample's end."""

    @abstractmethod
    def decodings(self) -> list[Design]:
        """The decoder as trained, then variants of it for validation to choose from."""

    def start_from(self, decoding: Design) -> None:
        """Take the parameters from a trained decoder of the same design and shape."""

    def cell(self, fine: Events) -> Numbers:
        return (fine["y"] % self.scale * self.scale + fine["x"] % self.scale).astype(np.int64)


class DirectHead(Head):
    """The paper's loss: half the squared error of spikes, and half that of their counts in 50 ms blocks."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        if self.channels != POLARITIES * self.cells:
            raise InputError(f"a direct network's last layer needs {POLARITIES * self.cells} channels")

    def loss(self, output: ChainOutput, sample: Sample, tensors: list[torch.Tensor]) -> torch.Tensor:
        fine, spikes = sample.fine, output.field[:, :, self.delay_steps :]
        word, lane = np.divmod(fine["p"] * self.cells + self.cell(fine), LANES)
        truth = np.zeros(spikes.shape, np.float32)
        truth[fine["y"] // self.scale, word, fine["t"] // self.step_us, fine["x"] // self.scale, lane] = 1
        error = spikes - torch.from_numpy(truth)
        block = torch.arange(error.shape[2]) * self.step_us // BLOCK_US
        blocks = torch.nn.functional.one_hot(block).T.float() @ error.flatten(3)
        weights = self.recipe.loss
        return (weights.temporal * error.square().sum() + weights.spatial * blocks.square().sum()) / 2

    def decodings(self) -> list[Design]:
        return [Direct()]


def _integers(values: torch.Tensor) -> NDArray[np.int16]:
    return (values.detach().numpy() * READOUT_ONE).round().clip(-32768, 32767).astype(np.int16)


class _Read(torch.autograd.Function):
    """The decoder's own integer readout, with gradients as if it were not rounded."""

    @staticmethod
    def forward(
        context: Any, field: torch.Tensor, kernel: torch.Tensor, spikes: Any, rows: EventsByRow
    ) -> torch.Tensor:
        width = kernel.shape[3]
        readout = Readout(
            _integers(kernel), np.zeros((POLARITIES, width), np.int16), np.zeros((0, width), np.int16)
        )
        values = ReadoutFilter(readout, (kernel.shape[2], len(field), field.shape[3])).read(rows, spikes, 0)
        context.kept = field.shape, kernel.detach(), spikes, rows
        return torch.from_numpy(values.astype(np.float32)) / READOUT_ONE

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> Any:
        shape, kernel, spikes, rows = context.kept
        grad_field, grad_kernel = torch.zeros(shape), torch.zeros(kernel.shape)
        table = kernel.transpose(2, 3).clone(memory_format=torch.contiguous_format).numpy()
        readout_gradient(
            rows, spikes, grad.contiguous().numpy(), table, grad_kernel.numpy(), grad_field.numpy()
        )
        return grad_field, grad_kernel, None, None


class ReadoutHead(Head):
    """Trains a `Readout`, whose kernel along time is piecewise linear, finest at the event itself."""

    def __init__(self, recipe: Recipe, outputs: int) -> None:
        super().__init__(recipe)
        window, lookahead = recipe.network.window_steps, recipe.network.lookahead_steps
        width = outputs + recipe.network.readout_units
        offsets = np.round(1.6 ** np.arange(1, 16) * max(1, window / 64))
        knots = np.unique(np.clip(lookahead + np.concatenate([-offsets, [0], offsets]), 0, window - 1))
        basis = np.stack([np.interp(np.arange(window), knots, unit) for unit in np.eye(len(knots))], axis=1)
        self.basis = torch.from_numpy(READOUT_RATE * basis / np.sqrt(basis.sum(0))).float()
        self.heights = torch.nn.Parameter(0.03 * torch.randn(POLARITIES, len(knots), self.channels, width))
        self.bias = torch.nn.Parameter(torch.zeros(POLARITIES, width))
        self.mix = torch.nn.Parameter(0.1 * torch.randn(width - outputs, outputs))

    def tensors(self) -> list[torch.Tensor]:
        return [torch.einsum("ak,pkcj->pacj", self.basis, self.heights), self.bias, self.mix]

    def readout(self) -> Readout:
        return Readout(*map(_integers, self.tensors()))

    def start_from(self, decoding: Design) -> None:
        assert not isinstance(decoding, Direct)
        kernel, bias, mix = (
            torch.from_numpy(each / READOUT_ONE).float() for each in vars(decoding.readout).values()
        )
        self.heights.data = torch.einsum("ka,pacj->pkcj", torch.linalg.pinv(self.basis), kernel).contiguous()
        self.bias.data, self.mix.data = bias, mix

    def read(
        self, output: ChainOutput, events: Events, tensors: list[torch.Tensor]
    ) -> tuple[torch.Tensor, Events]:
        """The readout at `events`, and those events in the order of the values."""
        rows = EventsByRow.of(events, len(output.field), -self.delay_steps, self.step_us)
        kernel, bias, mix = tensors
        kernel = torch.nn.functional.pad(kernel, (0, 0, 0, -self.channels % LANES))
        values = _Read.apply(output.field, kernel, output.raster, rows)
        polarity = torch.from_numpy(rows.p.astype(np.float32))[:, None]
        linear, hidden = (values + torch.lerp(bias[0], bias[1], polarity)).split(mix.shape[::-1], dim=1)
        return linear + hidden.relu() @ mix, np.take(events, rows.origin)


class PlacedHead(ReadoutHead):
    """The cross-entropy of the true sub-pixel, and the squared error of expected counts in 50 ms blocks."""

    def __init__(self, recipe: Recipe) -> None:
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

    def decodings(self) -> list[Design]:
        readout, steps = self.readout(), self.step_us / 1000
        rules = [(greed, leak) for greed in (1.0, 0.5, 2.0, 4.0) for leak in (0.04, 0.02, 0.08)]
        return [Placed(readout, greed, 1 - (1 - leak) ** steps) for greed, leak in rules]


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

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe, 2 * recipe.network.scale**2)
        self.reach_us = recipe.network.reach_steps * self.step_us
        self.bias.data[:, : self.cells] = -0.5  # one event for each sub-pixel, as copying gives

    def _signed_cells(self, events: Events, scale: int, width: int, cells: Numbers) -> Numbers:
        pixels = events["y"].astype(np.int64) // scale * width + events["x"] // scale
        signed: Numbers = (pixels * self.cells + cells) * POLARITIES + events["p"]
        return signed.ravel()

    def loss(self, output: ChainOutput, sample: Sample, tensors: list[torch.Tensor]) -> torch.Tensor:
        (values, coarse), fine, weights = (
            self.read(output, sample.coarse, tensors),
            sample.fine,
            self.recipe.loss,
        )
        amounts, shifts = torch.nn.functional.softsign(values).T.reshape(2, self.cells, -1)
        amounts = (1 + amounts) * (MAX_SPLIT / 2)
        times_us = torch.from_numpy(coarse["t"].astype(np.float32)) + shifts * shifts.abs() * self.reach_us
        ours, true_us = torch.stack([amounts, times_us]).flatten(1).contiguous(), fine["t"].astype(np.float32)
        cells = self._signed_cells(coarse, 1, sample.size[0], np.arange(self.cells)[:, None])
        true_cells = self._signed_cells(fine, self.scale, sample.size[0], self.cell(fine))
        change = np.array([CHANGE_WINDOWS_US, [weights.brightness] * len(CHANGE_WINDOWS_US)], np.float32)
        rmse = np.array([[VOXEL_US, BLOCK_US], [weights.temporal, weights.spatial]], np.float32)
        error: torch.Tensor = _WindowError.apply(ours, (cells, true_us, true_cells, change))
        error = error + _WindowError.apply(
            ours, (2 * cells, true_us, 2 * true_cells, rmse)
        )  # polarities apart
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

    def decodings(self) -> list[Design]:
        return [Split(self.readout(), self.reach_us)]
