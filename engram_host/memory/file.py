"""The memory on disk. Embeddings are not stored, so any weights can read it."""

from collections.abc import Iterable
from typing import NamedTuple

from engram_host.io.tensor_file import open_tensors, write_tensors
from engram_host.memory.entries import BACKGROUND, MemoryEntry
from engram_host.observations import Array
from lava_esr.errors import InputError
from lava_esr.files import PathLike

MAX_SIDE = 32_000  # OpenCV resamples images of under 2¹⁵ pixels a side


class StoredEntry(NamedTuple):
    identity: int
    image: Array
    mask: Array
    age: int  # in frames


def write_entries(
    path: PathLike, entries: Iterable[MemoryEntry], scale: int, frame: int, *, force: bool = False
) -> None:
    tensors: dict[str, Array] = {}
    rows = []
    for number, entry in enumerate(entries):
        tensors |= {f"image.{number}": entry.image, f"mask.{number}": entry.mask}
        rows.append({"identity": entry.identity, "age": frame - entry.frame})
    write_tensors(path, "memory", {"scale": scale, "entries": rows}, tensors, force)


def read_entries(path: PathLike, scale: int) -> list[StoredEntry]:
    with open_tensors(path, "memory", [scale], InputError) as (header, tensors):
        entries = [
            StoredEntry(row["identity"], tensors[f"image.{number}"], tensors[f"mask.{number}"], row["age"])
            for number, row in enumerate(header["entries"])
        ]
        if not all(_is_sound(*entry, scale) for entry in entries):
            raise ValueError("an entry is malformed")
    return entries


def _is_sound(identity: int, image: Array, mask: Array, age: int, scale: int) -> bool:
    return (
        all(isinstance(value, int) and 0 <= value < 1 << 53 for value in (identity, age))
        and (image.dtype.name, mask.dtype.name, mask.ndim) == ("uint8", "bool", 2)
        and image.shape == (mask.shape[0] * scale, mask.shape[1] * scale, 3)
        and 0 < min(image.shape) <= max(image.shape) <= MAX_SIDE
        and (identity != BACKGROUND or bool(mask.any()))
    )
