"""The memory on disk: safetensors, with a version. Embeddings are not stored, so any weights can read it."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from engram_host.memory.entries import MemoryEntry
from engram_host.observations import Array
from lava_esr.errors import InputError
from lava_esr.files import PathLike, atomic_output

VERSION = 1


def write_entries(
    path: PathLike, entries: Iterable[MemoryEntry], scale: int, frame: int, *, force: bool = False
) -> None:
    tensors, rows = {}, []
    for number, entry in enumerate(entries):
        tensors[f"image.{number}"], tensors[f"mask.{number}"] = entry.image, entry.mask
        rows.append({"identity": entry.identity, "age": frame - entry.frame})
    header = {"version": VERSION, "scale": scale, "entries": rows}
    with atomic_output(path, force=force) as temporary:
        save_file(tensors, temporary, {"engram_memory": json.dumps(header)})


def read_entries(path: PathLike, scale: int) -> Iterator[tuple[int, Array, Array, int]]:
    """Each entry's identity, image, mask and age in frames."""
    if not Path(path).exists():
        raise InputError(f"{path} does not exist; give a file from --save-memory")
    unreadable = InputError(f"{path} cannot be read as an engram memory; give a file from --save-memory")
    try:
        with safe_open(Path(path), "np") as file:
            header = json.loads(file.metadata()["engram_memory"])
            if header["version"] > VERSION:
                raise InputError(
                    f"{path} has format version {header['version']}; upgrade lava-esr to read it"
                )
            if header["scale"] != scale:
                raise InputError(
                    f"{path} was made at scale {header['scale']}; pass --scale {header['scale']}"
                )
            for number, row in enumerate(header["entries"]):
                image, mask = file.get_tensor(f"image.{number}"), file.get_tensor(f"mask.{number}")
                identity, age = row["identity"], row["age"]
                fits = mask.ndim == 2 and image.shape == (mask.shape[0] * scale, mask.shape[1] * scale, 3)
                counts = all(isinstance(value, int) and 0 <= value < 1 << 53 for value in (identity, age))
                if not (fits and counts and mask.size and (image.dtype, mask.dtype) == (np.uint8, np.bool_)):
                    raise unreadable
                yield identity, image, mask, age
    except (SafetensorError, OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise unreadable from error
