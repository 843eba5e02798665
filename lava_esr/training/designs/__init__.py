"""How each design is trained. The module of a design's name defines `DESIGN`, and nothing else names it."""

import pkgutil
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from lava_esr.errors import InputError, needs_extra

if TYPE_CHECKING:
    from lava_esr.events.array import Recording
    from lava_esr.events.simulator import Image
    from lava_esr.training.learner import Learner
    from lava_esr.training.recipe import Recipe
    from lava_esr.training.validation import Validation


class TrainingDesign(NamedTuple):
    """What the training loop asks of a design.

    Attributes:
        recipe: Its keys, as a subclass of `Recipe`.
        samples: Called with the recipe, the recordings to train on and the photos. The loop only hands the
            result to `Learner.step`. A batch must depend on nothing but the recipe and its step's number.
        learner: Its network, loss and conversion to a `Model`.
        validation: Its score on held-out recordings.
    """

    recipe: "type[Recipe]"
    samples: "Callable[[Any, Sequence[Recording], Sequence[Image]], Any]"
    learner: "type[Learner]"
    validation: "type[Validation]"


def find_design(name: str) -> TrainingDesign:
    """The design that a recipe's `network.design` names."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    if name not in names:
        raise InputError(f"network.design is {name!r}; choose from {', '.join(names)}")
    with needs_extra("train"):
        design: TrainingDesign = import_module(f"{__name__}.{name}").DESIGN
    return design
