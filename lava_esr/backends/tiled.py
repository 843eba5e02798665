"""Running a sensor as overlapping tiles, each small enough for one chip.

A tile pads its edges with zeros where the sensor goes on, and each layer carries that error further in.
Tiles therefore overlap by a halo on each side, and only their insides are kept. They start at multiples of
the network's total stride. All tiles have one size, so one NetX file serves them all.
"""

from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from lava_esr.backends import BackendName, open_backend
from lava_esr.backends.base import Backend
from lava_esr.errors import InputError, ModelError, option
from lava_esr.events.array import Size, check_size
from lava_esr.network.layers import Conv, Network
from lava_esr.network.messages import Messages, Patch

MAX_TILES = 4096


class TileRange(NamedTuple):
    """One tile along one axis."""

    seen: slice  # of the network's input
    kept: slice  # of the network's output
    kept_in_tile: slice  # the same, of the tile's output


class TileAxis(NamedTuple):
    """The width or the height of a sensor, in input pixels."""

    side: int
    halo: int  # on each side of a tile's inside; a multiple of the stride
    stride: int  # input pixels for each output pixel

    def usable(self, tile: int) -> int:
        """The longest tile up to `tile` that can both start on the stride and end with the sensor."""
        return min(self.side, tile - (tile - self.side) % self.stride)

    @property
    def shortest(self) -> int:
        """The shortest usable tile whose halos leave an inside."""
        return min(self.side, 2 * self.halo + self.stride + self.side % self.stride)

    def starts(self, tile: int) -> list[int]:
        """Where usable tiles start. The last moves inward, so that it ends with the sensor."""
        pitch = max(1, (tile - 2 * self.halo) // self.stride) * self.stride
        return [*range(0, self.side - tile, pitch), self.side - tile]

    def ranges(self, tile: int, output_side: int) -> list[TileRange]:
        starts = self.starts(tile)
        cuts = [0, *((start + self.halo) // self.stride for start in starts[1:]), output_side]
        return [
            TileRange(
                slice(start, start + tile),
                slice(first, end),
                slice(first - start // self.stride, end - start // self.stride),
            )
            for start, (first, end) in zip(starts, pairwise(cuts), strict=True)
        ]


def tile_axes(network: Network) -> tuple[TileAxis, TileAxis]:
    """The width's axis, then the height's. Raises `ModelError` for a network that cannot be tiled."""
    # Output pixel i depends on the input from i * stride - before to i * stride + after.
    before, after, stride = np.array([[0, 0], [0, 0], [1, 1]])
    for index, layer in enumerate(network.layers):
        if not isinstance(layer, Conv) or set(np.shape(layer.bias)[-2:]) - {1}:  # type: ignore[arg-type]
            raise ModelError(
                f"{network.layer_name(index)} is not the same at every pixel; run it without {option('tile')}"
            )
        before += stride * layer.padding
        after += stride * (np.subtract(layer.weight.shape[2:], layer.padding) - 1)
        stride *= layer.stride
    halo = -(-np.maximum(before, after - stride + 1) // stride) * stride
    rows, columns = map(TileAxis, network.input_shape[1:], halo.tolist(), stride.tolist())
    return columns, rows


class TiledBackend(Backend):
    """Gives the untiled network's messages from one back end for each tile.

    Args:
        network: A chain of convolutions.
        tile: The largest (width, height) of a tile, with its halos.
        backend: The name of the tiles' back end.
        threads: For each `cpu` back end.

    Raises:
        InputError: The tile is too small.
        ModelError: The network cannot be tiled.
    """

    def __init__(
        self, network: Network, tile: Size, backend: BackendName = "cpu", threads: int | None = None
    ) -> None:
        super().__init__(network)
        x_axis, y_axis = tile_axes(network)
        width, height = map(TileAxis.usable, (x_axis, y_axis), check_size(tile))
        if width < x_axis.shortest or height < y_axis.shortest:
            raise InputError(
                f"the halos fill a tile that small; use at least {x_axis.shortest}x{y_axis.shortest}"
            )
        _, output_height, output_width = network.shapes[-1]
        ranges = y_axis.ranges(height, output_height), x_axis.ranges(width, output_width)
        if (count := len(ranges[0]) * len(ranges[1])) > MAX_TILES:
            raise InputError(f"that makes {count:,} tiles, over the limit of {MAX_TILES:,}; use larger tiles")
        one_tile = replace(network, input_shape=(network.input_shape[0], height, width))
        with ExitStack() as stack:
            self.tiles = [
                (rows, columns, stack.enter_context(open_backend(backend, one_tile, threads)))
                for rows, columns in product(*ranges)
            ]
            self._opened = stack.pop_all()

    def run(self, given: Messages) -> Messages:
        given, patches = self.check(given), []
        with self.lock:
            for rows, columns, backend in self.tiles:
                output = backend.run(self.formats[0].crop(given, rows.seen, columns.seen))
                inside = backend.formats[-1].crop(output, rows.kept_in_tile, columns.kept_in_tile)
                patches.append(Patch(rows.kept, columns.kept, inside))
        return self.formats[-1].assemble(patches, self.formats[0].ticks(given))

    @property
    def at_rest(self) -> bool:
        return all(backend.at_rest for _, _, backend in self.tiles)

    def restart(self) -> None:
        for _, _, backend in self.tiles:
            backend.restart()

    def close(self) -> None:
        self._opened.close()
