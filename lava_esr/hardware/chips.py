"""Chips as data: the limits of a core and the cost of each operation, read from TOML files."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from lava_esr.errors import InputError
from lava_esr.files import PathLike
from lava_esr.settings import open_toml, validate, within

FORMAT_VERSION = 1
FOLDER = Path(__file__).with_name("data")

Amount = Annotated[float, within(0, 1 << 31)]
Count = Annotated[int, within(1, 1 << 31)]
Line = Annotated[str, Field(pattern=r"^.+\n?$")]


@dataclass(frozen=True)
class Costs:
    """One source's cost of each operation. A spike is made once, and sent to each core that it reaches."""

    source: Line
    synapse_j: Amount = 0
    synapse_s: Amount = 0
    idle_neuron_j: Amount = 0
    idle_neuron_s: Amount = 0
    active_neuron_j: Amount = 0
    active_neuron_s: Amount = 0
    spike_j: Amount = 0
    spike_s: Amount = 0
    send_j: Amount = 0
    send_s: Amount = 0
    receive_s: Amount = 0
    barrier_s: Amount = 0


@dataclass(frozen=True)
class Chip:
    """A chip's limits and costs. The fields are a chip file's keys, which docs/hardware.md describes.

    Pairs are (low, high). An estimate's range spans both ends of them and every set of `costs`.
    """

    name: Line
    sources: Annotated[tuple[str, ...], Field(min_length=1)]
    cores: Count
    neurons_per_core: Count
    synapse_bytes_per_core: Count
    conv_weight_bytes: Amount
    dense_weight_bytes: Amount
    graded_spikes: bool
    static_w: tuple[Amount, Amount]
    host_spike_s: tuple[Amount, Amount]
    costs: tuple[Costs, ...]
    axons_per_core: Count | None = None
    max_exact_width: Count | None = None

    def __post_init__(self) -> None:
        for key in ("static_w", "host_spike_s"):
            low, high = getattr(self, key)
            if low > high:
                raise InputError(f"{key} is [{low}, {high}]; it must be [low, high]")
        if not self.costs:
            raise InputError("costs is empty; give one or more [[costs]] tables")


ChipLike = Chip | PathLike


def chip_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def load_chip(chip: ChipLike) -> Chip:
    """Read a chip's limits and costs.

    Args:
        chip: "loihi1", "loihi2", or the path of a chip file.

    Raises:
        InputError: There is no such chip, or a key of the file is unknown, missing or out of range.
    """
    if isinstance(chip, Chip):
        return chip
    path = FOLDER / f"{str(chip).lower()}.toml" if str(chip).lower() in chip_names() else Path(chip)
    if not path.is_file():
        raise InputError(f"there is no chip {chip}; give a .toml file or one of {', '.join(chip_names())}")
    with open_toml(path) as table:
        version = table.pop("format_version", "missing")
        if version != FORMAT_VERSION:
            is_newer = isinstance(version, int) and version > FORMAT_VERSION
            remedy = (
                "upgrade lava-esr" if is_newer else f"begin the file with format_version = {FORMAT_VERSION}"
            )
            raise InputError(f"its format version is {version}; {remedy}")
        return validate(Chip, table)


def load_chips(chips: Iterable[ChipLike] | None) -> list[Chip]:
    """None stands for every shipped chip."""
    return list(dict.fromkeys(map(load_chip, chip_names() if chips is None else chips)))
