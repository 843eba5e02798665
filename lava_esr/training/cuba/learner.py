"""Training a chain of SLAYER's CUBA blocks through time, under a design's head."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from lava_esr.errors import InputError
from lava_esr.events.array import Events
from lava_esr.network.encoding import encode
from lava_esr.network.layers import Network
from lava_esr.network.model import POLARITIES, Design, Model
from lava_esr.network.neurons import DECAY_ONE, Cuba
from lava_esr.training.cuba.chain import ChainOutput, FastChain
from lava_esr.training.cuba.recipe import CubaNetworkRecipe, CubaRecipe
from lava_esr.training.data import Sample, Samples
from lava_esr.training.learner import AdamLearner, Mapper, StepFigures
from lava_esr.training.slayer import WEIGHT_SCALE, from_layers, keep_in_range, make_block, to_layer

# Added to a sample's event count before dividing by it, so that near-empty samples weigh little.
QUIET_EVENTS = 500


class Head(torch.nn.Module, ABC):
    """What a design adds to the chain: its loss, and the decoder that it trains."""

    def __init__(self, recipe: CubaRecipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.scale = recipe.network.scale
        self.step_us = recipe.network.step_us
        self.cells = self.scale**2
        self.channels = recipe.network.layers[-1].channels
        self.delay_steps = len(recipe.network.layers) + recipe.network.lookahead_steps

    def tensors(self) -> list[torch.Tensor]:
        """What `loss` needs of the parameters, computed once for a batch."""
        return []

    @abstractmethod
    def loss(self, output: ChainOutput, sample: Sample, tensors: list[torch.Tensor]) -> torch.Tensor:
        """The loss of one sample, as a sum. The output runs `delay_steps` beyond the sample's end."""

    @abstractmethod
    def designs(self) -> list[Design]:
        """The decoder as trained, then variants of it for validation to choose from."""

    def shape_of(self, design: Any) -> tuple[int, ...]:
        """The shape of a decoder of this design, which `start_from` cannot change."""
        return ()

    def start_from(self, design: Any) -> None:
        """Take the parameters from a trained decoder of the same design and shape."""

    def cell(self, fine: Events) -> NDArray[np.int64]:
        """Each event's sub-pixel, counted row by row."""
        return (fine["y"] % self.scale * self.scale + fine["x"] % self.scale).astype(np.int64)


def build_blocks(recipe: CubaNetworkRecipe) -> torch.nn.Sequential:
    """Untrained blocks, with weights large enough that every layer fires from the start."""
    blocks, inputs = torch.nn.Sequential(), POLARITIES
    for index, layer in enumerate(recipe.layers):
        current, voltage = (round(decay * DECAY_ONE) for decay in recipe.decays(index))
        neuron = Cuba(int(layer.threshold * WEIGHT_SCALE), current, voltage)
        blocks.append(make_block(inputs, layer.channels, layer.kernel, neuron))
        spread = 2.5 * layer.threshold * (current / DECAY_ONE) / (inputs * layer.kernel**2) ** 0.5
        blocks[-1].get_parameter("synapse.weight").data.normal_(0, spread)
        inputs = layer.channels
    return blocks


class CubaLearner(AdamLearner):
    """A subclass names its `head_type`."""

    head_type: ClassVar[type[Head]]
    recipe: CubaRecipe

    def build(self) -> None:
        self.blocks = build_blocks(self.recipe.network)
        self.head = self.head_type(self.recipe)

    def start_from(self, model: Model) -> None:
        def outline(model: Model) -> object:
            layers = [(layer.weight.shape, layer.neuron) for layer in model.layers]
            shape = self.head.shape_of(model.design)
            return layers, shape, model.scale, model.step_us, model.lookahead_steps

        own = self.models("")[0]
        if type(model.design) is not type(own.design) or outline(model) != outline(own):
            raise InputError(
                f"the model {model.name} is not the network of this recipe; use the recipe beside it"
            )
        for block, trained in zip(self.blocks, from_layers(model.layers), strict=True):
            block.load_state_dict(trained.state_dict())
        self.head.start_from(model.design)

    def _chain(self) -> FastChain:
        if self.device.type == "cpu":
            return FastChain(self.blocks)
        from lava_esr.training.cuba.gpu import GpuChain

        return GpuChain(self.blocks, self.device)

    def _sample_gradients(
        self, sample: Sample, chain: FastChain, tensors: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        """The sample's loss, spikes and input events, then the gradients of the weights and of `tensors`."""
        recipe, inputs = self.recipe, [*chain.weights, *tensors]
        if len(sample.coarse) == 0:
            return [torch.zeros(3), *map(torch.zeros_like, inputs)]
        network = Network((POLARITIES, *sample.size[::-1]), tuple(chain.layers), recipe.network.input_bits)
        steps = recipe.data.duration_steps + self.head.delay_steps
        output = chain(encode(sample.coarse, network, 0, steps, recipe.network.step_us), network.input_shape)
        spikes, events = output.totals.sum(), len(sample.coarse) + QUIET_EVENTS
        loss = self.head.loss(output, sample, tensors) / events
        penalty = (
            recipe.loss.spikes * (spikes - recipe.loss.free_spikes * len(sample.coarse)).clamp(min=0) / events
        )
        figures = torch.tensor([loss.item(), spikes.item(), len(sample.coarse)])
        return [figures, *torch.autograd.grad(loss + penalty, inputs)]

    def step(self, step: int, samples: Samples, mapper: Mapper = map) -> StepFigures:
        chain = self._chain()
        tensors = self.head.tensors()
        results = mapper(
            lambda number: self._sample_gradients(samples[number], chain, tensors), self.own_samples(step)
        )
        sums = self.ranks.add_up([torch.stack(parts).sum(0) for parts in zip(*results, strict=True)])
        torch.autograd.backward([*chain.weights, *tensors], sums[1:])
        self.update(step)
        for index, block in enumerate(self.blocks):
            keep_in_range(block, 1 if index else (1 << self.recipe.network.input_bits) - 1)
        loss, spikes, events = sums[0].tolist()
        return StepFigures(loss / self.recipe.batch, spikes / max(events, 1))

    def models(self, name: str) -> list[Model]:
        network = self.recipe.network
        layers = tuple(to_layer(block) for block in self.blocks)
        settings = network.scale, network.step_us, network.lookahead_steps, network.input_bits
        return [Model(name, layers, design, *settings) for design in self.head.designs()]
