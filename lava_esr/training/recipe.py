"""A training recipe, and reading one from TOML. The dataclasses' fields are the file's keys."""

import dataclasses
import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import tomli

import netx_models
from lava_esr.errors import InputError
from lava_esr.files import PathLike
from lava_esr.network.neurons import DECAY_ONE

FORMAT_VERSION = 1
FINE_TUNING_RATE = 0.15  # of the recipe's learning rate
MAX_SAMPLE_NEURON_STEPS = 1 << 29

Section = TypeVar("Section")


def _within(default: Any, least: float, most: float) -> Any:
    return field(default=default, metadata={"range": (least, most)})


@dataclass(frozen=True)
class LayerRecipe:
    """Decays are what a state loses in one step, from 0 to 1. The threshold is in SLAYER's units."""

    channels: int = _within(16, 1, 256)
    kernel: int = _within(3, 1, 15)
    threshold: float = _within(2.0, 1 / 64, 63)
    current_decay: float = _within(0.5, 0, 1)
    voltage_decay: float = _within(0.1, 0, 1)

    def __post_init__(self) -> None:
        if self.kernel % 2 == 0:
            raise InputError(f"a kernel must be odd to keep the image's size, not {self.kernel}")


@dataclass(frozen=True)
class NetworkRecipe:
    """The decays of `layers` are for steps of `decay_step_us`, and are converted to `step_us`."""

    layers: tuple[LayerRecipe, ...]
    design: Literal["placed", "direct", "split"] = "placed"
    scale: Literal[2, 4] = 2
    step_us: int = _within(1000, 1, 50_000)
    decay_step_us: int = _within(1000, 1, 50_000)
    input_bits: int = _within(3, 1, 8)
    lookahead_steps: int = _within(6, 0, 1023)
    window_steps: int = _within(48, 2, 1024)
    readout_units: int = _within(0, 0, 256)
    reach_steps: int = _within(16, 0, 1000)
    skip_gain: float = _within(1.0, 0, 7)

    def __post_init__(self) -> None:
        if not self.layers:
            raise InputError("a network needs at least one [[network.layers]] table")
        if self.design != "direct" and self.window_steps <= self.lookahead_steps:
            raise InputError("window_steps must be more than lookahead_steps")
        if self.readout_units % 4:
            raise InputError(f"readout_units is {self.readout_units}; it must be a multiple of 4")
        for index in range(len(self.layers)):
            self.decays(index)

    def decays(self, index: int) -> tuple[float, float]:
        """A layer's current and voltage decay for one step of `step_us`."""
        layer, ratio = self.layers[index], self.step_us / self.decay_step_us
        current, voltage = (1 - (1 - decay) ** ratio for decay in (layer.current_decay, layer.voltage_decay))
        for decay in (current, voltage):
            exact = decay * DECAY_ONE
            if exact < 0.5 or abs(round(exact) - exact) > 0.1 * exact:
                raise InputError(
                    f"layer {index + 1} needs a decay of {exact:.2f}/4096 for steps of {self.step_us} µs, "
                    "which Loihi's 12 bits cannot express within 10%; use a longer step or a faster decay"
                )
        return current, voltage


@dataclass(frozen=True)
class DataRecipe:
    crop: int = _within(48, 4, 2048)  # the side of a sample, in fine pixels
    duration_steps: int = _within(200, 8, 100_000)
    augment: bool = True  # flips, transposes and polarity swaps
    speed_up: float = _within(1.0, 1, 100)  # real recordings play up to this much faster
    binary_share: float = _within(0.0, 0, 1)  # of samples, with one event a voxel as in the paper
    simulated_share: float = _within(0.0, 0, 1)
    simulated_scenes: int = _within(600, 1, 100_000)
    validation_share: float = _within(0.1, 0, 0.9)  # of recordings, held out whole


@dataclass(frozen=True)
class LossRecipe:
    temporal: float = _within(1.0, 0, 1e6)
    spatial: float = _within(0.5, 0, 1e6)
    brightness: float = _within(1.0, 0, 1e6)
    count: float = _within(1.0, 0, 1e6)
    spikes: float = _within(0.0, 0, 1e6)  # the price of each spike beyond `free_spikes` an input event
    free_spikes: float = _within(0.0, 0, 1e6)


@dataclass(frozen=True)
class Recipe:
    network: NetworkRecipe
    data: DataRecipe = DataRecipe()
    loss: LossRecipe = LossRecipe()
    format_version: int = FORMAT_VERSION
    seed: int = _within(0, 0, 2**32)
    steps: int = _within(3000, 1, 1e9)
    batch: int = _within(8, 1, 4096)
    learning_rate: float = _within(0.01, 0, 10)
    checkpoint_steps: int = _within(250, 1, 1e9)  # also the steps between validations

    def __post_init__(self) -> None:
        pixels = (self.data.crop // self.network.scale) ** 2
        neuron_steps = (
            pixels * self.data.duration_steps * sum(layer.channels for layer in self.network.layers)
        )
        if neuron_steps > MAX_SAMPLE_NEURON_STEPS:
            raise InputError(
                f"a sample has {neuron_steps:,} neuron steps, over the limit of {MAX_SAMPLE_NEURON_STEPS:,}; "
                "lower crop or duration_steps"
            )


def _value(kind: Any, value: Any, name: str) -> Any:
    if dataclasses.is_dataclass(kind):
        return _section(kind, value, f"{name}.")  # type: ignore[arg-type]
    if get_origin(kind) is tuple and isinstance(value, list | tuple):
        return tuple(_value(get_args(kind)[0], item, name) for item in value)
    if get_origin(kind) is Literal:
        for choice in get_args(kind):
            if str(value).lower() == str(choice):
                return choice
        raise InputError(f"{name} is {value!r}; choose from {', '.join(map(str, get_args(kind)))}")
    if type(value) is kind or (type(value) in (int, float) and kind in (int, float) and value % 1 == 0):
        return kind(value)
    wanted = {int: "a whole number", float: "a number", bool: "true or false"}.get(kind, "a list of tables")
    raise InputError(f"{name} is {value!r}; it must be {wanted}")


def _section(kind: type[Section], table: Any, prefix: str = "") -> Section:
    if not isinstance(table, dict):
        raise InputError(f"{prefix[:-1]} must be a table")
    fields, values = {each.name: each for each in dataclasses.fields(kind)}, {}  # type: ignore[arg-type]
    for spelling, value in table.items():
        key = spelling.lower().replace("-", "_")
        if key not in fields or key in values:
            close = difflib.get_close_matches(key, fields, 1)
            hint = (
                f"did you mean {close[0]}?"
                if close and key not in values
                else f"use each of {', '.join(fields)} once"
            )
            raise InputError(f"{prefix}{spelling} is unknown or repeated; {hint}")
        values[key] = _value(fields[key].type, value, prefix + key)
        if (limits := fields[key].metadata.get("range")) and not limits[0] <= values[key] <= limits[1]:
            raise InputError(f"{prefix}{key} is {value}; it must be from {limits[0]:g} to {limits[1]:g}")
    for key, each in fields.items():
        if key not in values and each.default is dataclasses.MISSING:
            raise InputError(f"{prefix}{key} is missing; add it")
    return kind(**values)


def parse_recipe(table: dict[str, Any]) -> Recipe:
    version = _value(int, table.get("format_version", FORMAT_VERSION), "format_version")
    if version != FORMAT_VERSION:
        raise InputError(f"its format version is {version!r}, not {FORMAT_VERSION}; upgrade lava-esr")
    return _section(Recipe, table)


def locate_recipe(recipe: PathLike) -> Path:
    """A TOML file, or the one that lies beside a model, which is given by its name or its .net file."""
    path = Path(recipe)
    if isinstance(recipe, str) and recipe.lower() in netx_models.names():
        path = netx_models.path(recipe.lower())
    path = path.with_suffix(".toml") if path.suffix.lower() == ".net" else path
    if not path.is_file():
        raise InputError(
            f"there is no recipe {path}; give a TOML file or one of {', '.join(netx_models.names())}"
        )
    return path


def read_recipe(recipe: PathLike) -> Recipe:
    path = locate_recipe(recipe)
    try:
        return parse_recipe(tomli.loads(path.read_text("utf-8-sig")))
    except (tomli.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8 ({error}); correct it") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def recipe_text(recipe: Recipe) -> str:
    """The recipe as TOML, with every default written out."""

    def lines(table: dict[str, Any], name: str) -> Iterator[str]:
        yield from (
            f"{key} = {json.dumps(value)}"
            for key, value in table.items()
            if not isinstance(value, dict | tuple)
        )
        for key, value in table.items():
            for item in value if isinstance(value, tuple) else [value] if isinstance(value, dict) else []:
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
