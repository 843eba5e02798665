"""What the designs share whose CUBA network takes counts of events, at one tick for each step."""

from lava_esr.errors import ModelError
from lava_esr.events.array import Size
from lava_esr.network.encoding import POLARITIES, CountEncoder
from lava_esr.network.messages import CountFormat
from lava_esr.network.model import CHECKED_SIZE, Design, Model


class CountingDesign(Design):
    """Every layer keeps the image's size, and adds a step of delay."""

    def check(self, model: Model) -> None:
        network = model.network(CHECKED_SIZE)
        if network.input_shape[0] != POLARITIES or not isinstance(network.formats[0], CountFormat):
            raise ModelError(f"a {self.name} model needs CUBA layers with {POLARITIES} input channels")
        model.check_size_is_kept()

    def encoder(self, model: Model, size: Size, threads: int) -> CountEncoder:
        return CountEncoder(model.network(size), model.step_us)

    def ticks_per_step(self, model: Model) -> int:
        return 1

    def delay_steps(self, model: Model) -> int:
        return len(model.layers) + model.lookahead_steps
