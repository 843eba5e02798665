"""Back ends run a network. Each is imported only when it is asked for."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal, get_args

from lava_esr.errors import InputError

if TYPE_CHECKING:
    from lava_esr.backends.base import Backend
    from lava_esr.events.array import Size
    from lava_esr.network.layers import Network

BackendName = Literal["cpu", "cuda", "lava", "loihi"]
BACKENDS: tuple[BackendName, ...] = get_args(BackendName)


def check_backend(name: str) -> None:
    if name not in BACKENDS:
        raise InputError(f"there is no back end {name}; choose from {', '.join(BACKENDS)}")


def open_backend(
    name: BackendName, network: "Network", threads: int | None = None, tile: "Size | None" = None
) -> "Backend":
    """Start a back end; close it, or use it in a `with` statement.

    Args:
        name: "cpu", "cuda", "lava" or "loihi".
        network: What to run, from `load_network` or `Model.network`.
        threads: The most that `cpu` uses; by default, one for each core.
        tile: Run the sensor as overlapping tiles of at most this (width, height).

    Raises:
        InputError: There is no such back end, or `threads` or `tile` is out of range.
        ModelError: The network is faulty or too large.
        BackendError: The back end cannot run on this machine.
        MissingExtraError: Its packages are not installed.
    """
    check_backend(name)
    if tile is not None:
        from lava_esr.backends.tiled import TiledBackend

        return TiledBackend(network, tile, name, threads)
    kind = getattr(import_module(f"lava_esr.backends.{name}"), f"{name.capitalize()}Backend")
    backend: Backend = kind(network, threads) if name == "cpu" else kind(network)
    return backend
