"""Training the readout that a decoder applies to the spikes around each event."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lava_esr.backends.cpu.synapses import LANES
from lava_esr.decoders.readout import READOUT_ONE, Readout, ReadoutFilter
from lava_esr.decoders.rows import EventsByRow
from lava_esr.errors import InputError
from lava_esr.events.array import Events
from lava_esr.network.model import POLARITIES
from lava_esr.training.cuba.chain import ChainOutput
from lava_esr.training.cuba.kernels import readout_gradient
from lava_esr.training.cuba.learner import Head
from lava_esr.training.cuba.recipe import CubaRecipe

READOUT_RATE = 2  # how much faster than the weights a readout learns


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

    def __init__(self, recipe: CubaRecipe, outputs: int) -> None:
        super().__init__(recipe)
        window, lookahead = recipe.network.window_steps, recipe.network.lookahead_steps
        if window <= lookahead:
            raise InputError("window_steps must be more than lookahead_steps; raise it in the recipe")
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

    def shape_of(self, design: Any) -> tuple[int, ...]:
        return tuple(design.readout.kernel.shape)

    def start_from(self, design: Any) -> None:
        kernel, bias, mix = (
            torch.from_numpy(each / READOUT_ONE).float() for each in vars(design.readout).values()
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
