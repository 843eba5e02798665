"""The event paper's ablations: a recipe is trained again without each loss, or with more layers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from lava_esr.errors import InputError
from lava_esr.evaluation.pairs import own_protocol
from lava_esr.evaluation.protocols import Figures, evaluate
from lava_esr.events.array import Recording
from lava_esr.files import PathLike
from lava_esr.training.checkpoint import History
from lava_esr.training.cuba.recipe import CubaRecipe
from lava_esr.training.loop import train
from lava_esr.training.recipe import Recipe


def _cuba(recipe: Recipe) -> CubaRecipe:
    if not isinstance(recipe, CubaRecipe):
        raise InputError(f"a {recipe.network.design} recipe has no such ablations; use the recipe paper")
    return recipe


def loss_variants(recipe: Recipe) -> dict[str, Recipe]:
    """The recipe, and the recipe without each of its two losses."""
    recipe = _cuba(recipe)
    return {
        "both-losses": recipe,
        "no-spatial-loss": replace(recipe, loss=replace(recipe.loss, spatial=0.0)),
        "no-temporal-loss": replace(recipe, loss=replace(recipe.loss, temporal=0.0)),
    }


def depth_variants(recipe: Recipe) -> dict[str, Recipe]:
    """The recipe, and up to three more copies of its last hidden layer."""
    recipe = _cuba(recipe)
    layers = recipe.network.layers
    copied = layers[max(0, len(layers) - 2)]
    deeper = ((*layers[:-1], *[copied] * extra, layers[-1]) for extra in range(4))
    return {
        f"{len(each)}-layers": replace(recipe, network=replace(recipe.network, layers=each))
        for each in deeper
    }


def ablate(
    variants: dict[str, Recipe],
    training: Sequence[Recording],
    test: Sequence[Recording],
    folder: PathLike,
    progress: Callable[[str], object] = lambda text: None,
    force: bool = False,
) -> dict[str, Figures]:
    """Train each variant in a folder of its own, where it resumes, and score them beside the baselines."""
    models = []
    for name, recipe in variants.items():

        def report(history: History, name: str = name, steps: int = recipe.steps) -> None:
            progress(f"{name}: step {len(history.loss):,} of {steps:,}")

        if trained := train(recipe, training, Path(folder) / name, progress=report, force=force):
            models.append(trained.model)
    truths = ((str(index), recording) for index, recording in enumerate(test))
    return evaluate(truths, models, [own_protocol(models[0])], progress=progress)[0].mean
