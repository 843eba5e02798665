"""The designs: ways from a network's output to finer events. Each is one module."""

from lava_esr.decoders.direct import Direct
from lava_esr.decoders.placed import Placed
from lava_esr.decoders.split import Split
from lava_esr.network.model import Design

DESIGNS: dict[str, type[Design]] = {design.name: design for design in (Direct, Placed, Split)}
