"""A toy design that is unlike the CUBA ones in every way that the `Design` interface allows."""

from dataclasses import dataclass

import numpy as np

from lava_esr.events.array import make_events
from lava_esr.network import Conv, GradedMessages, Model, SigmaDelta
from lava_esr.network.encoding import Encoder
from lava_esr.network.model import Decoder, Design, check_setting

UNIT = 1024


@dataclass(frozen=True)
class Echo(Design):
    """An event sends +1 in its step and -1 `window` steps later. Each output message is an event."""

    name = "echo"
    format_version = 2

    window: int

    @classmethod
    def from_settings(cls, settings):
        return cls(int(settings["window"]))

    def settings(self):
        return {"window": self.window}

    def check(self, model):
        check_setting("window", self.window, 1, 100)

    def encoder(self, model, size, threads):
        return EchoEncoder(model, size)

    def decoder(self, model, size, threads):
        return EchoDecoder(model)

    def ticks_per_step(self, model):
        return len(model.layers) + 1

    def delay_steps(self, model):
        return model.lookahead_steps


class EchoEncoder(Encoder):
    def __init__(self, model, size):
        self.model = model
        self.coming = np.zeros((model.design.window, *model.network(size).input_shape), int)

    def encode(self, events, first_step, steps):
        changes = np.pad(self.coming, [(0, steps), *[(0, 0)] * 3])
        step = events["t"] // self.model.step_us - first_step
        for channel in (events["p"], 2):
            np.add.at(changes, (step, channel, events["y"], events["x"]), UNIT)
            np.add.at(changes, (step + len(self.coming), channel, events["y"], events["x"]), -UNIT)
        dense = np.zeros((steps * self.model.ticks_per_step, *changes.shape[1:]), int)
        dense[:: self.model.ticks_per_step], self.coming = np.split(changes, [steps])
        return GradedMessages.from_dense(dense)

    @property
    def at_rest(self):
        return not self.coming.any()


class EchoDecoder(Decoder):
    spontaneous = True

    def __init__(self, model):
        self.model = model

    def decode(self, events, output, first_step):
        tick, _, y, x, value = output.to_list().astype(int).T
        step = first_step + tick // self.model.ticks_per_step
        return make_events(step * self.model.step_us, x, y, value > 0)


def echo_model(seed=0, window=5, kernel=3):
    """Three input channels, a stride and a bias. With a bias, a stream's start shows in the output."""
    random = np.random.default_rng(seed)
    first, second = (
        2 * random.integers(-20, 21, (*pair, kernel, kernel), np.int32) for pair in ((4, 3), (2, 4))
    )
    padding = (kernel // 2, kernel // 2)
    bias = np.full((2, 1, 1), 9, np.int32)
    layers = Conv(first, SigmaDelta(2), padding, (2, 2)), Conv(second, SigmaDelta(3), padding, bias=bias)
    return Model("echo", layers, Echo(window), lookahead_steps=1)
