"""What every training recipe holds, and reading one from TOML. The dataclasses' fields are the file's keys.

Each design extends these classes with keys of its own: see `lava_esr.training.designs`.
"""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import netx_models
from lava_esr.errors import InputError
from lava_esr.files import PathLike
from lava_esr.settings import normalised, open_toml, validate, within
from lava_esr.training.designs import find_design

FORMAT_VERSION = 1
DEFAULT_DESIGN = "placed"
FINE_TUNING_RATE = 0.15  # of the recipe's learning rate

Share = Annotated[float, within(0, 1)]


@dataclass(frozen=True, kw_only=True)
class NetworkRecipe:
    """The `[network]` table."""

    design: str = DEFAULT_DESIGN
    scale: Literal[2, 4] = 2
    step_us: Annotated[int, within(1, 50_000)] = 1000


@dataclass(frozen=True, kw_only=True)
class DataRecipe:
    """The `[data]` table."""

    crop: Annotated[int, within(4, 2048)] = 48  # the side of a sample, in fine pixels
    simulated_share: Share = 0.0  # of samples
    validation_share: Annotated[float, within(0, 0.9)] = 0.1  # of recordings, held out whole


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Everything that decides a training run but its data. docs/training.md describes each key."""

    network: NetworkRecipe
    data: DataRecipe = DataRecipe()
    format_version: int = FORMAT_VERSION
    seed: Annotated[int, within(0, 2**32)] = 0
    steps: Annotated[int, within(1, 10**9)] = 3000
    batch: Annotated[int, within(1, 4096)] = 8
    learning_rate: Annotated[float, within(0, 10)] = 0.01
    checkpoint_steps: Annotated[int, within(1, 10**9)] = 250  # also the steps between validations


def parse_recipe(table: dict[str, Any]) -> Recipe:
    """Check a recipe that is given as nested dictionaries, with the keys of a recipe file.

    Returns:
        The subclass of `Recipe` that belongs to `network.design`, with every default filled in.

    Raises:
        InputError: A key is unknown, missing or out of range.
    """
    table = normalised(table)
    if (version := table.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"its format version is {version!r}, not {FORMAT_VERSION}; upgrade lava-esr")
    design = DEFAULT_DESIGN
    if isinstance(network := table.get("network"), dict):
        design = network["design"] = str(network.get("design", design)).lower()
    return validate(find_design(design).recipe, table)


def read_recipe(recipe: PathLike) -> Recipe:
    """Read a TOML file, or the one that lies beside a model, which is given by its name or its .net file."""
    path = Path(recipe)
    if isinstance(recipe, str) and recipe.lower() in netx_models.names():
        path = netx_models.path(recipe.lower())
    path = path.with_suffix(".toml") if path.suffix.lower() == ".net" else path
    if not path.is_file():
        raise InputError(
            f"there is no recipe {path}; give a TOML file or one of {', '.join(netx_models.names())}"
        )
    with open_toml(path) as table:
        return parse_recipe(table)


def recipe_text(recipe: Recipe) -> str:
    """The recipe as TOML, with every default written out."""

    def holds_tables(value: Any) -> bool:
        return isinstance(value[0] if isinstance(value, tuple) else value, dict)

    def lines(table: dict[str, Any], name: str) -> Iterator[str]:
        tables = {key: value for key, value in table.items() if holds_tables(value)}
        yield from (f"{key} = {json.dumps(value)}" for key, value in table.items() if key not in tables)
        for key, value in tables.items():
            for item in value if isinstance(value, tuple) else [value]:
                yield f"\n[[{name}{key}]]" if isinstance(value, tuple) else f"\n[{name}{key}]"
                yield from lines(item, f"{name}{key}.")

    return "\n".join(lines(dataclasses.asdict(recipe), "")) + "\n"


def fine_tuning(recipe: Recipe, steps: int = 500) -> Recipe:
    """A model's recipe, changed to adapt that model gently to real recordings of another camera."""
    data = dataclasses.replace(recipe.data, simulated_share=0.0, validation_share=0.15)
    rate = recipe.learning_rate * FINE_TUNING_RATE
    return dataclasses.replace(
        recipe, data=data, steps=steps, learning_rate=rate, checkpoint_steps=max(1, steps // 5)
    )
