"""Writing frames to a file as they come."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import NamedTemporaryFile

import h5py
import numpy as np
from numpy.lib import format as npy

from lava_esr.errors import OutputError
from lava_esr.events.array import Size
from lava_esr.files import PathLike, atomic_output
from lava_esr.frames import Frames
from lava_esr.network.model import FrameGrid


def _write_npy(path: Path, frames: Iterable[Frames], size: Size, grid: FrameGrid) -> int:
    def write_header(count: int) -> None:
        """NumPy leaves room in a header for the first axis to grow."""
        file.seek(0)
        npy.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (count, *size[::-1])}
        )

    with path.open("wb") as file:
        write_header(0)
        count = sum(file.write(frame.data) > 0 for frame in frames)
        write_header(count)
    return count


def _write_npz(path: Path, frames: Iterable[Frames], size: Size, grid: FrameGrid) -> int:
    with NamedTemporaryFile(dir=path.parent, prefix=path.stem) as spool, path.open("wb") as file:
        count = _write_npy(Path(spool.name), frames, size, grid)
        np.savez(
            file, frames=np.load(spool.name, mmap_mode="r"), start_us=grid.start_us, window_us=grid.window_us
        )
    return count


def _write_hdf5(path: Path, frames: Iterable[Frames], size: Size, grid: FrameGrid) -> int:
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        shape = size[::-1]
        stored = file.create_dataset(
            "frames", (0, *shape), np.float32, chunks=(1, *shape), maxshape=(None, *shape)
        )
        stored.attrs.update(grid._asdict())
        for number, frame in enumerate(frames):
            stored.resize(number + 1, axis=0)
            stored[number] = frame
        return len(stored)


WRITERS = {".npy": _write_npy, ".npz": _write_npz, ".h5": _write_hdf5, ".hdf5": _write_hdf5}


def check_frame_suffix(path: PathLike) -> None:
    if Path(path).suffix.lower() not in WRITERS:
        raise OutputError(f"{path} cannot hold frames; end its name in one of {', '.join(WRITERS)}")


def write_frames(path: PathLike, frames: Iterable[Frames], size: Size, grid: FrameGrid, force: bool) -> int:
    """Write float32 (windows, height, width), and count the frames. All but .npy also store the grid."""
    check_frame_suffix(path)
    with atomic_output(path, force=force) as temporary:
        return WRITERS[Path(path).suffix.lower()](temporary, frames, size, grid)
