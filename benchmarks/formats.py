"""Writing each format, and reading it into memory beside every installed library that reads it.

    python -m benchmarks.formats [--events N] [KIND ...]

The other readers are optional: pip install aedat dv-processing event-stream expelliarmus pyarrow tonic
They return what the file holds, as columns or an array. lava-esr also checks, orders and packs the events.
A kind with a prefix, such as gzip.h5, is a file as another library saves it.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import scipy.io

import lava_esr
from benchmarks.streams import moving_edges
from lava_esr.events.array import Recording, make_events

SIZE = (240, 180)  # which every format can hold
BAG_EVENTS = 250_000  # rosbags needs seconds for each million
Reader = Callable[[Any, str], int]


def by_faery(faery: Any, path: str) -> int:
    return len(faery.events_stream_from_file(path, dimensions_fallback=SIZE).to_array())


def by_dv(dv: Any, path: str) -> int:
    recording = dv.io.MonoCameraRecording(path)
    batches = []
    while (batch := recording.getNextEventBatch()) is not None:
        batches.append(batch.numpy())
    return len(np.concatenate(batches))


def by_rosbags(highlevel: Any, path: str) -> int:
    with highlevel.AnyReader([Path(path)]) as bag:
        return sum(len(bag.deserialize(data, each.msgtype).events) for each, _, data in bag.messages())


def h5_columns(module: Any, path: str) -> list[Any]:
    with module.File(path) as file:
        return [file["events"][name][:] for name in "txyp"]


def npz_columns(numpy: Any, path: str) -> list[Any]:
    with numpy.load(path) as file:
        return [file[name] for name in "txyp"]


def mat_columns(io: Any, path: str) -> list[Any]:
    variables = io.loadmat(path)
    return [variables[name][:, 0] for name in "txyp"]


def by_columns(library: str, columns: Callable[[Any, str], list[Any]]) -> dict[str, Reader]:
    """The bare load, and the load followed by NumPy's packing into an event array."""
    return {
        library: lambda module, path: len(columns(module, path)[0]),
        f"{library} packed": lambda module, path: len(make_events(*columns(module, path))),
    }


def by_tonic_aedat(io: Any, path: str) -> int:
    return len(io.read_davis_346(path)[2])


def by_expelliarmus(encoding: str) -> Reader:
    return lambda module, path: len(module.Wizard(encoding).read(path))


def columns_of(recording: Recording, kinds: str = "i8 u2 u2 u1") -> dict[str, Any]:
    return {name: recording[name].astype(kind) for name, kind in zip("txyp", kinds.split(), strict=True)}


def matrix_of(recording: Recording) -> Any:
    """Rows of x, y, t in seconds and p as -1 or 1, as MVSEC has them."""
    return np.stack([recording["x"], recording["y"], recording["t"] / 1e6, 2 * recording["p"] - 1], axis=1)


def save_h5(path: Path, columns: dict[str, Any], **options: Any) -> None:
    with h5py.File(path, "w") as file:
        for name, column in columns.items():
            file.create_dataset(f"events/{name}", data=column, **options)


def save_evt3(path: Path, recording: Recording) -> None:
    faery = import_module("faery")
    events = recording.events.view(faery.EVENTS_DTYPE)
    faery.events_stream_from_array(events, recording.size).to_file(path, version="evt3")


SAVERS: dict[str, Callable[[Path, Recording], object]] = {
    "evt3.raw": save_evt3,
    "int64.npz": lambda path, events: np.savez(path, **columns_of(events, "i8 i8 i8 i8")),
    "deflated.npz": lambda path, events: np.savez_compressed(path, **columns_of(events)),
    "tonic.npy": lambda path, events: np.save(
        path, events.events[list("xytp")].astype([(n, "i8") for n in "xytp"])
    ),
    "matrix.npy": lambda path, events: np.save(path, matrix_of(events)),
    "contiguous.h5": lambda path, events: save_h5(path, columns_of(events)),
    "chunked.h5": lambda path, events: save_h5(path, columns_of(events), chunks=True),
    "gzip.h5": lambda path, events: save_h5(path, columns_of(events), compression="gzip", compression_opts=1),
    "blosc.h5": lambda path, events: save_h5(
        path, columns_of(events, "u4 u2 u2 u1"), **hdf5plugin.Blosc("zstd", 1)
    ),
    "double.mat": lambda path, events: scipy.io.savemat(
        path, columns_of(events, "f8 f8 f8 f8"), oned_as="column"
    ),
    "deflated.mat": lambda path, events: scipy.io.savemat(
        path, columns_of(events), do_compression=True, oned_as="column"
    ),
}

PEERS: dict[str, dict[str, Reader]] = {
    "aedat4": {
        "faery": by_faery,
        "dv_processing": by_dv,
        "aedat": lambda aedat, path: len(
            np.concatenate([packet["events"] for packet in aedat.Decoder(path)])
        ),
    },
    "aedat": {"tonic.io": by_tonic_aedat},
    "raw": {"faery": by_faery, "expelliarmus": by_expelliarmus("evt2")},
    "evt3.raw": {"faery": by_faery, "expelliarmus": by_expelliarmus("evt3")},
    "dat": {"faery": by_faery, "expelliarmus": by_expelliarmus("dat")},
    "es": {"faery": by_faery, "event_stream": lambda es, path: len(np.concatenate(list(es.Decoder(path))))},
    "bin": {"tonic.io": lambda io, path: len(io.read_mnist_file(path, io.events_struct))},
    "npz": by_columns("numpy", npz_columns),
    "npy": {"numpy": lambda numpy, path: len(numpy.load(path))},
    "h5": by_columns("h5py", h5_columns),
    "mat": by_columns("scipy.io", mat_columns),
    "bag": {"rosbags.highlevel": by_rosbags},
    "csv": {
        "faery": by_faery,
        "pyarrow.csv": lambda csv, path: len(csv.read_csv(path)),
        "numpy": lambda numpy, path: len(numpy.loadtxt(path, np.int64, delimiter=",", skiprows=1)),
    },
}


def rates(jobs: dict[str, Callable[[], int]], count: int) -> dict[str, float]:
    """Millions of events a second at best. Each job has seven runs or 0.1 s, but stops after 1.5 s."""
    best = {}
    for name, job in jobs.items():
        times: list[float] = []
        try:
            while (len(times) < 7 or sum(times[1:]) < 0.1) and sum(times[1:]) < 1.5 and sum(times) < 4:
                started = time.perf_counter()
                if (found := job()) != count:
                    raise ValueError(f"{found} of {count} events")
                times.append(time.perf_counter() - started)
            best[name] = count / min(times) / 1e6
        except (ImportError, ValueError, RuntimeError, TypeError) as error:
            print(f"  ({name} left out: {str(error)[:70]})")
    return best


def writing_rate(path: Path, recording: Recording) -> float:
    """Millions of events for each second of CPU time, the system's included: the best of three new files."""
    times = []
    for _ in range(3):
        path.unlink(missing_ok=True)
        started = time.process_time()
        lava_esr.write(path, recording)
        times.append(time.process_time() - started)
    return len(recording) / min(times) / 1e6


def measure(kind: str, path: Path, recording: Recording) -> None:
    writing = ""
    if kind in SAVERS:
        SAVERS[kind](path, recording)
    else:
        writing = f"{writing_rate(path, recording):.0f}"

    def job(name: str, reader: Reader) -> Callable[[], int]:
        library = cache(lambda: import_module(name.split()[0]))
        return lambda: reader(library(), str(path))

    readers = PEERS.get(kind) or PEERS[path.suffix[1:]]
    ours = rates({"ours": lambda: len(lava_esr.read(path))}, len(recording))["ours"]
    peers = rates({name: job(name, reader) for name, reader in readers.items()}, len(recording))
    others = ", ".join(f"{name} {speed:.4g}" for name, speed in peers.items())
    ratio = ours / max(peers.values(), default=np.nan)
    print(f"{kind:14}{writing:>6}{ours:6.0f}{ratio:8.2f}  {others}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(PEERS | SAVERS))
    parser.add_argument("--events", type=int, default=4_000_000)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    recording = moving_edges(arguments.events, SIZE)
    print("M events/s\nkind           write  read  × best  other readers")
    with tempfile.TemporaryDirectory() as folder:
        for kind in arguments.kinds:
            path = Path(folder, f"events.{kind}")
            measure(
                kind, path, Recording(recording.events[:BAG_EVENTS], SIZE) if kind == "bag" else recording
            )
            path.unlink()


if __name__ == "__main__":
    main()
