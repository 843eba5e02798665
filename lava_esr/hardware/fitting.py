"""Whether a network fits a chip, what stops it, and what would fit. Every figure is modelled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from lava_esr.backends.tiled import TileAxis, tile_axes
from lava_esr.errors import InputError, ModelError, option
from lava_esr.events.array import MAX_SIDE, Size, check_size
from lava_esr.hardware.chips import Chip, ChipLike, load_chip
from lava_esr.hardware.placement import LayerPlacement, chips_needed, place
from lava_esr.hardware.workload import Subject, load_subject
from lava_esr.network import Input, Model, Network
from lava_esr.network.limits import check_chip_ranges

Fits = Callable[[int, int], bool]


@dataclass(frozen=True)
class Tiling:
    """Overlapping tiles of one chip each, which exchange no spikes. `size` includes the halos."""

    size: Size
    halo: Size
    columns: int
    rows: int


@dataclass(frozen=True)
class Fit:
    """`limit` is the fullest resource of the layer with the most cores.

    Host bytes are those of one step, with each of its ticks sent densely. `largest_sensor` has the
    proportions of `size`.
    """

    chip: str
    size: Size
    fits: bool
    neurons: int
    synapse_bytes: int
    cores: int
    chips: int
    limit: str
    layers: list[LayerPlacement]
    host_in_bytes: int
    host_out_bytes: int
    largest_sensor: Size | None
    tiling: Tiling | None
    warnings: list[str]
    basis: str = "modelled"


def _largest_sensor(size: Size, max_pixels: int, fits: Fits) -> Size | None:
    """Cores do not rise steadily with size, so every size is tried, from the largest that could fit."""
    longer = max(size)
    for side in range(min(math.isqrt(max_pixels * longer // min(size)) + 1, MAX_SIDE), 0, -1):
        width, height = (max(1, round(side * each / longer)) for each in size)
        if width * height <= max_pixels and fits(width, height):
            return width, height
    return None


def _tile_sides(axis: TileAxis) -> dict[int, int]:
    """Tile lengths, with how many of each cover the side: the shortest for each number, and powers of two."""
    counts = {tile: len(axis.starts(tile)) for tile in range(axis.side, axis.shortest - 1, -axis.stride)}
    shortest = {count: tile for tile, count in counts.items()}
    powers = {axis.usable(2**power) for power in range(axis.side.bit_length())}  # they fill blocks
    return {tile: counts[tile] for tile in sorted(counts) if tile in powers or tile == shortest[counts[tile]]}


def _fewest_tiles(x_axis: TileAxis, y_axis: TileAxis, max_pixels: int, fits: Fits) -> Tiling | None:
    tilings = [
        Tiling((width, height), (x_axis.halo, y_axis.halo), columns, rows)
        for (width, columns), (height, rows) in product(
            _tile_sides(x_axis).items(), _tile_sides(y_axis).items()
        )
        if width * height <= max_pixels
    ]
    tilings.sort(key=lambda tiling: (tiling.columns * tiling.rows, math.prod(tiling.size)))
    return next((tiling for tiling in tilings if fits(*tiling.size)), None)


def _what_fits_one_chip(network: Network, size: Size, chip: Chip) -> tuple[Size | None, Tiling | None]:
    """The largest sensor for one chip, and the fewest tiles if any are needed. A fixed size has neither."""
    try:
        axes = tile_axes(network)
    except ModelError:
        return None, None

    @cache
    def fits(width: int, height: int) -> bool:
        resized = replace(network, input_shape=(network.input_shape[0], height, width))
        try:
            return width <= (chip.max_exact_width or width) and chips_needed(place(resized, chip), chip) == 1
        except ModelError:  # smaller than a kernel with no padding
            return False

    max_pixels = chip.cores * chip.neurons_per_core * math.prod(size) // network.neurons
    tiling = None if fits(*size) else _fewest_tiles(*axes, max_pixels, fits)
    return _largest_sensor(size, max_pixels, fits), tiling


def chip_warnings(network: Network, chip: Chip) -> list[str]:
    """Reasons, other than size, why the chip would not give the simulator's spikes."""
    warnings = []
    try:
        check_chip_ranges(network)
    except ModelError as error:
        warnings.append(f"In the worst case, {error}.")
    if network.formats[-1].bits > 1 and not chip.graded_spikes:
        warnings.append(f"The layers send graded messages, so {chip.name} cannot run them.")
    elif network.formats[0].bits > 1 and not chip.graded_spikes:
        warnings.append(f"The input is counts, but {chip.name} carries only binary spikes.")
    if chip.max_exact_width and network.input_shape[2] > chip.max_exact_width:
        warnings.append(
            f"{chip.name} may drop spikes of an input over {chip.max_exact_width} wide; use tiles."
        )
    return warnings


def _network_at(subject: Model | Network, size: Size | None) -> Network:
    if isinstance(subject, Model):
        if size is None:
            raise InputError(
                f"the model {subject.name} runs at any size; give one, as {option('size', (128, 128))}"
            )
        return subject.network(size)
    if size is None:
        return subject
    width, height = check_size(size)
    resized = replace(subject, input_shape=(subject.input_shape[0], height, width))
    try:
        resized.shapes  # noqa: B018  (raises where a layer cannot follow)
    except ModelError as error:
        raise ModelError(
            f"at {width}x{height}, {error}; leave out {option('size')} to use the file's"
        ) from error
    return resized


def fit(model: Subject, size: Size | None = None, chip: ChipLike = "loihi2") -> Fit:
    """Place a network on a chip's cores, and say what would fit one chip.

    Args:
        model: A shipped model's name, any NetX file, or a loaded model or network.
        size: The input's (width, height). Without it, a network with no decoder keeps its own.
        chip: "loihi1", "loihi2", a chip file or a `Chip`.

    Raises:
        InputError: The size is missing or impossible, or the chip file is wrong.
        ModelError: The network cannot be read, or one neuron is too large for a core.

    Example:
        >>> fit("tiny", (128, 128)).chips
        1
    """
    subject = load_subject(model)
    network = _network_at(subject, size)
    network.check()
    chip = load_chip(chip)
    ticks = subject.ticks_per_step if isinstance(subject, Model) else 1
    layers, size = place(network, chip), (network.input_shape[2], network.input_shape[1])
    chips = chips_needed(layers, chip)
    largest_sensor, tiling = _what_fits_one_chip(network, size, chip)
    inputs = 0 if isinstance(network.layers[0], Input) else math.prod(network.input_shape)
    return Fit(
        chip.name,
        size,
        fits=chips == 1,
        neurons=network.neurons,
        synapse_bytes=sum(layer.cores * layer.synapse_bytes for layer in layers),
        cores=sum(layer.cores for layer in layers),
        chips=chips,
        limit=max(layers, key=lambda layer: layer.cores).limit(chip),
        layers=layers,
        host_in_bytes=ticks * -(-inputs * network.formats[0].bits // 8),
        host_out_bytes=ticks * -(-math.prod(layers[-1].shape) * network.formats[-1].bits // 8),
        largest_sensor=largest_sensor,
        tiling=tiling,
        warnings=chip_warnings(network, chip),
    )
