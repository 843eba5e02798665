"""One training step, and everything that a checkpoint has to hold to repeat the next one."""

from collections.abc import Callable, Iterable
from functools import partial

import torch

from lava_esr.decoders.direct import Direct
from lava_esr.errors import BackendError, InputError
from lava_esr.network.encoding import encode
from lava_esr.network.layers import Network
from lava_esr.network.model import POLARITIES, Model
from lava_esr.training.cuba.chain import FastChain
from lava_esr.training.data import Sample, Samples
from lava_esr.training.heads import DirectHead, Head, PlacedHead, SplitHead
from lava_esr.training.ranks import ALONE, Ranks
from lava_esr.training.recipe import Recipe
from lava_esr.training.slayer import build_blocks, from_layers, keep_in_range, to_layer

HEADS: dict[str, Callable[[Recipe], Head]] = {"direct": DirectHead, "placed": PlacedHead, "split": SplitHead}
WARM_UP_SHARE = 0.03
QUIET_EVENTS = (
    500  # added to a sample's event count before dividing by it, so that near-empty ones weigh little
)

Mapper = Callable[..., Iterable[list[torch.Tensor]]]


def _chain_on(device: str, ranks: Ranks) -> Callable[[torch.nn.Sequential], FastChain]:
    if device == "cpu":
        return FastChain
    if ranks.local_index >= torch.cuda.device_count():
        raise BackendError(
            f"GPU {ranks.local_index} is not there; use --device cpu, or one process for each GPU"
        )
    from lava_esr.training.cuba.gpu import GpuChain

    return partial(GpuChain, device=torch.device("cuda", ranks.local_index))


class Learner(torch.nn.Module):
    def __init__(
        self, recipe: Recipe, device: str = "cpu", ranks: Ranks = ALONE, start_from: Model | None = None
    ) -> None:
        super().__init__()
        self.recipe, self._ranks, self.started_from = recipe, ranks, start_from
        self._chain = _chain_on(device, ranks)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            self.blocks, self.head = build_blocks(recipe.network), HEADS[recipe.network.design](recipe)
        if start_from:
            self._start_from(start_from)
        self.trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(self.trained, recipe.learning_rate, betas=(0.9, 0.99), eps=1e-12)

    def _start_from(self, model: Model) -> None:
        def outline(model: Model) -> object:
            layers = [(layer.weight.shape, layer.neuron) for layer in model.layers]
            readout = None if isinstance(model.design, Direct) else model.design.readout.kernel.shape
            return layers, type(model.design), readout, model.scale, model.step_us, model.lookahead_steps

        if outline(model) != outline(self.models("")[0]):
            raise InputError(
                f"the model {model.name} is not the network of this recipe; use the recipe beside it"
            )
        for block, trained in zip(self.blocks, from_layers(model.layers), strict=True):
            block.load_state_dict(trained.state_dict())
        self.head.start_from(model.design)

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

    def step(self, step: int, samples: Samples, mapper: Mapper = map) -> tuple[float, float]:
        """Learn from batch number `step`. Gives its mean loss, and its spikes for each input event."""
        chain, tensors, batch = self._chain(self.blocks), self.head.tensors(), self.recipe.batch
        numbers = range(step * batch + self._ranks.index, (step + 1) * batch, self._ranks.count)
        results = mapper(lambda number: self._sample_gradients(samples[number], chain, tensors), numbers)
        sums = self._ranks.add_up([torch.stack(parts).sum(0) for parts in zip(*results, strict=True)])
        self.optimiser.zero_grad()
        torch.autograd.backward([*chain.weights, *tensors], sums[1:])
        self._update(step)
        loss, spikes, events = sums[0].tolist()
        return loss / batch, spikes / max(events, 1)

    def _update(self, step: int) -> None:
        """An Adam step, at a rate that rises quickly and then falls linearly to zero."""
        done = (step + 1) / (self.recipe.steps + 1)
        rate = min(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE))
        self.optimiser.param_groups[0]["lr"] = self.recipe.learning_rate * rate
        self.optimiser.step()
        for index, block in enumerate(self.blocks):
            keep_in_range(block, 1 if index else (1 << self.recipe.network.input_bits) - 1)

    def models(self, name: str) -> list[Model]:
        """The network as it stands, with each of the head's decoders."""
        network, layers = self.recipe.network, tuple(to_layer(block) for block in self.blocks)
        settings = network.scale, network.step_us, network.lookahead_steps, network.input_bits
        return [Model(name, layers, decoding, *settings) for decoding in self.head.decodings()]

    def to_tensors(self) -> dict[str, torch.Tensor]:
        tensors = {f"parameter.{index}": parameter.detach() for index, parameter in enumerate(self.trained)}
        for index, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"adam.{index}.{key}": value for key, value in state.items()}
        return {key: value.contiguous() for key, value in tensors.items()}

    def from_tensors(self, tensors: dict[str, torch.Tensor]) -> None:
        for index, parameter in enumerate(self.trained):
            parameter.data.copy_(tensors[f"parameter.{index}"])
            keys = ("step", "exp_avg", "exp_avg_sq")
            self.optimiser.state[parameter] = {key: tensors[f"adam.{index}.{key}"].clone() for key in keys}
