"""Chips as data: the limits of a core and the cost of each operation, read from TOML files."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli

from lava_esr.errors import InputError
from lava_esr.files import PathLike

FORMAT_VERSION = 1
FOLDER = Path(__file__).with_name("data")
MAX_FILE_BYTES = 1 << 20
MAX_COUNT = 1 << 31


@dataclass(frozen=True)
class Costs:
    """One source's cost of each operation. A spike is made once, and sent to each core that it reaches."""

    source: str
    synapse_j: float = 0
    synapse_s: float = 0
    idle_neuron_j: float = 0
    idle_neuron_s: float = 0
    active_neuron_j: float = 0
    active_neuron_s: float = 0
    spike_j: float = 0
    spike_s: float = 0
    send_j: float = 0
    send_s: float = 0
    receive_s: float = 0
    barrier_s: float = 0


@dataclass(frozen=True)
class Chip:
    """Pairs are (low, high). An estimate's range spans both ends of them and every set of `costs`."""

    name: str
    sources: tuple[str, ...]
    cores: int
    neurons_per_core: int
    synapse_bytes_per_core: int
    conv_weight_bytes: float
    dense_weight_bytes: float
    graded_spikes: bool
    static_w: tuple[float, float]
    host_spike_s: tuple[float, float]
    costs: tuple[Costs, ...]
    axons_per_core: int | None = None
    max_exact_width: int | None = None


ChipLike = Chip | PathLike


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= MAX_COUNT


def _is_range(value: Any) -> bool:
    return (
        isinstance(value, list) and len(value) == 2 and all(map(_is_amount, value)) and value[0] <= value[1]
    )


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list) and len(value) > 0 and all(isinstance(each, kind) for each in value)


_COUNT = "a whole number from 1 to 2^31", lambda value: type(value) is int and 1 <= value <= MAX_COUNT
# For each type of field: what an error calls it, and its test.
_KINDS: dict[Any, tuple[str, Any]] = {
    str: ("a line of text", lambda value: isinstance(value, str) and len(value.splitlines()) == 1),
    bool: ("true or false", lambda value: isinstance(value, bool)),
    int: _COUNT,
    int | None: _COUNT,
    float: ("a number from 0 to 2^31", _is_amount),
    tuple[float, float]: ("[low, high]", _is_range),
    tuple[str, ...]: ("a list of texts", lambda value: _is_list(value, str)),
    tuple[Costs, ...]: ("one or more [[costs]] tables", lambda value: _is_list(value, dict)),
}


def _checked(kind: type, table: dict[str, Any]) -> dict[str, Any]:
    """The table as arguments of a dataclass. A misspelt key would otherwise cost nothing without a word."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    if unknown := sorted(table.keys() - fields.keys()):
        raise InputError(f"{unknown[0]} is no key of a chip file; choose from {', '.join(fields)}")
    for name, field in fields.items():
        wanted, is_valid = _KINDS[field.type]
        if (name in table or field.default is dataclasses.MISSING) and not is_valid(table.get(name)):
            given = repr(table[name]) if name in table else "missing"
            raise InputError(f"{name} is {given}; it must be {wanted}")
    return {name: tuple(value) if isinstance(value, list) else value for name, value in table.items()}


def _parse(text: str) -> Chip:
    table = tomli.loads(text)
    version = table.pop("format_version", None)
    if version != FORMAT_VERSION:
        newer = isinstance(version, int) and version > FORMAT_VERSION
        remedy = "upgrade lava-esr" if newer else f"begin the file with format_version = {FORMAT_VERSION}"
        raise InputError(f"its format version is {'missing' if version is None else repr(version)}; {remedy}")
    values = _checked(Chip, table)
    values["costs"] = tuple(Costs(**_checked(Costs, each)) for each in values["costs"])
    return Chip(**values)


def chip_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def load_chip(chip: ChipLike) -> Chip:
    """A chip by its name or its file."""
    if isinstance(chip, Chip):
        return chip
    path = FOLDER / f"{str(chip).lower()}.toml" if str(chip).lower() in chip_names() else Path(chip)
    if not path.is_file():
        raise InputError(f"there is no chip {chip}; give a .toml file or one of {', '.join(chip_names())}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes; give a chip's .toml file")
    try:
        return _parse(path.read_text("utf-8-sig"))
    except (tomli.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8 ({error}); start from {FOLDER}/loihi1.toml") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def load_chips(chips: Iterable[ChipLike] | None) -> list[Chip]:
    """None stands for every shipped chip."""
    return list(dict.fromkeys(map(load_chip, chip_names() if chips is None else chips)))
