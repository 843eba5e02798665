"""The designs: what the host does before and after a network. Each is one module, listed here."""

from lava_esr.decoders.direct import Direct
from lava_esr.decoders.level import Level
from lava_esr.decoders.placed import Placed
from lava_esr.decoders.split import Split
from lava_esr.network.model import Design

DESIGNS: dict[str, type[Design]] = {design.name: design for design in (Direct, Level, Placed, Split)}
