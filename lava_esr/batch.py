"""Upscaling files: one with reading and writing overlapped, or a whole folder on many cores or machines."""

import hashlib
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from lava_esr.backends import BackendName
from lava_esr.errors import InputError, LavaEsrError, OutputError, option
from lava_esr.events import denoising
from lava_esr.events.array import MAX_TIME_US, Events, Size, check_whole
from lava_esr.events.background import EventWriter, read_ahead
from lava_esr.events.formats import (
    WRITTEN,
    FormatLimitError,
    Hints,
    find_recordings,
    open_events,
    write,
    writer_for,
)
from lava_esr.events.notes import collected_notes
from lava_esr.events.stream import EventStream
from lava_esr.files import PARTIAL_PATTERN, PathLike, atomic_output, check_output
from lava_esr.frame_files import check_frame_suffix, write_frames
from lava_esr.frames import Frames, upscale_frame_stream
from lava_esr.models import ModelLike, load
from lava_esr.native.threads import thread_count
from lava_esr.network import Model
from lava_esr.network.model import FrameGrid
from lava_esr.upscaler import Upscaler
from lava_esr.workers import on_cluster, on_processes
from netx_models import DEFAULT

MANIFEST_NAME = ".lava-esr.json"
MANIFEST_VERSION = 1
BATCH_BYTES, BATCH_FILES = 1 << 20, 16  # small files travel to a worker together

_running = threading.local()


@dataclass(frozen=True)
class Upscaled:
    """The totals of one file. `events` went into the model, after any `noise` was dropped."""

    size: Size
    output_size: Size
    events: int = 0
    output_events: int = 0
    duration_us: int = 0
    noise: denoising.Noise | None = None
    frames: int = 0
    start_us: int = 0  # of the first frame


def upscale_file(
    source: PathLike,
    target: PathLike,
    model: ModelLike = DEFAULT,
    backend: BackendName = "cpu",
    threads: int | None = None,
    *,
    tile: Size | None = None,
    denoise: bool = False,
    force: bool = False,
    progress: Callable[[Upscaled], None] = lambda so_far: None,
    **hints: Any,
) -> Upscaled:
    """Upscale a file in constant memory. `hints` go to `open_events`."""
    check_output(target, source, force=force)
    writer_for(target)
    stream, noise = _opened(source, denoise, hints)
    with (
        Upscaler(stream.size, model, backend, threads, tile=tile) as upscaler,
        EventWriter(target, upscaler.output_size, force) as writer,
    ):
        totals = Upscaled(stream.size, upscaler.output_size)

        def counted() -> Iterator[Events]:
            nonlocal totals
            for events in read_ahead(stream):
                if totals.events == 0:
                    start_us = int(events["t"][0])
                duration_us = int(events["t"][-1]) - start_us
                totals = replace(totals, events=totals.events + len(events), duration_us=duration_us)
                yield events
                progress(totals)

        for finer in upscaler.stream(counted()):
            writer.send(finer)
            totals = replace(totals, output_events=totals.output_events + len(finer))
    return replace(totals, noise=noise[-1] if denoise else None)


def upscale_file_to_frames(
    source: PathLike,
    target: PathLike,
    window_us: int,
    model: ModelLike = DEFAULT,
    backend: BackendName = "cpu",
    threads: int | None = None,
    *,
    tile: Size | None = None,
    denoise: bool = False,
    force: bool = False,
    progress: Callable[[Upscaled], None] = lambda so_far: None,
    **hints: Any,
) -> Upscaled:
    """Like `upscale_file`, but it writes the frames of `upscale_frames`, to .npy, .npz or HDF5.

    Windows start at multiples of `window_us`, and the first is the one with the first event.
    """
    check_output(target, source, force=force)
    check_frame_suffix(target)
    model = load(model)
    stream, noise = _opened(source, denoise, hints)
    chunks = stream.checked()
    first = list(islice(chunks, 1))
    grid = FrameGrid(int(first[0]["t"][0]) // window_us * window_us if first else 0, window_us)
    totals = Upscaled(stream.size, model.output_size(stream.size), start_us=grid.start_us)

    def counted() -> Iterator[Frames]:
        nonlocal totals
        events = EventStream(stream.size, lambda: chain(first, chunks))
        for frame in upscale_frame_stream(events, window_us, grid.start_us, model, backend, threads, tile):
            totals = replace(totals, frames=totals.frames + 1, duration_us=totals.duration_us + window_us)
            yield frame
            progress(totals)

    write_frames(target, counted(), totals.output_size, grid, force)
    return replace(totals, noise=noise[-1] if denoise else None)


def _opened(
    path: PathLike, denoise: bool, hints: dict[str, Any]
) -> tuple[EventStream, list[denoising.Noise]]:
    """The file's events, and a list that gains what was dropped after each pass over them."""
    noise: list[denoising.Noise] = []
    stream = open_events(path, **hints)
    return denoising.denoise(stream, report=noise.append) if denoise else stream, noise


@dataclass(frozen=True)
class Outcome:
    """What became of one file of a folder.

    Attributes:
        source: The input file.
        status: It is "skipped" if an earlier run wrote its output.
        target: The output file, unless it failed.
        detail: Why it failed.
        notes: What had to be inferred to read it.
        noise: What denoising dropped, if it was asked for and this run did the file.
    """

    source: Path
    status: Literal["done", "skipped", "failed"]
    target: Path | None = None
    detail: str = ""
    notes: tuple[str, ...] = ()
    noise: denoising.Noise | None = None


@dataclass(frozen=True)
class _Task:
    source: Path
    targets: tuple[Path, ...]  # the first whose format can hold the result is written


@dataclass(frozen=True)
class _Job:
    """What a worker needs. It travels with each batch, so only the data has to be on a shared disk."""

    model: Model
    digest: str
    backend: BackendName
    threads: int | None
    tile: Size | None
    denoise: bool
    window_us: int | None  # for frames
    hints: dict[str, Any]

    def __call__(self, batch: list[_Task]) -> list[Outcome]:
        outcomes = []
        for task in batch:
            with collected_notes() as notes:
                outcome = self._attempt(task)
            outcomes.append(replace(outcome, notes=tuple(notes)))
        return outcomes

    def _attempt(self, task: _Task) -> Outcome:
        try:
            target = task.targets[0]
            if self.window_us:
                engine = self.model, self.backend, self.threads
                options = {"tile": self.tile, "denoise": self.denoise, "force": True, **self.hints}
                totals = upscale_file_to_frames(task.source, target, self.window_us, *engine, **options)
                return Outcome(task.source, "done", target, noise=totals.noise)
            stream, noise = _opened(task.source, self.denoise, self.hints)
            finer = EventStream(self.model.output_size(stream.size), lambda: self._upscale(stream))
            try:
                write(target, finer, force=True)
            except FormatLimitError:
                if len(task.targets) == 1:
                    raise
                target = task.targets[1]
                write(target, finer, force=True)
            return Outcome(task.source, "done", target, noise=noise[-1] if self.denoise else None)
        except (LavaEsrError, OSError, MemoryError) as error:
            return Outcome(task.source, "failed", detail=str(error).removeprefix(f"{task.source}: "))

    def _upscale(self, stream: EventStream) -> Iterator[Events]:
        """Starting an engine costs more than a small file does, so a worker keeps its last `cpu` one."""
        key = (self.digest, self.backend, self.threads, self.tile, stream.size)
        kept_key, upscaler = vars(_running).pop("kept", (None, None))
        if kept_key != key:
            upscaler = Upscaler(stream.size, self.model, self.backend, self.threads, tile=self.tile)
        try:
            yield from upscaler.stream(stream)
            if self.backend == "cpu":
                _running.kept = key, upscaler
        finally:
            if self.backend != "cpu":
                upscaler.close()


def upscale_folder(
    source: PathLike,
    target: PathLike,
    model: ModelLike = DEFAULT,
    backend: BackendName = "cpu",
    threads: int | None = None,
    *,
    tile: Size | None = None,
    suffix: str | None = None,
    scheduler: str | None = None,
    denoise: bool = False,
    window_us: int | None = None,
    force: bool = False,
    progress: Callable[[int, int], None] = lambda finished, total: None,
    **hints: Any,
) -> list[Outcome]:
    """Upscale every recording under a folder, going on past bad files. A second run resumes the first.

    Args:
        source: The folder to search, at any depth.
        target: The folder that gets the same tree, and a hidden manifest of the model and the options.
        model: A shipped model's name, a file, or a loaded model.
        backend: Where the network runs.
        threads: The cores to use, by default all.
        tile: Run the network on parts of this width and height.
        suffix: One format for all output, such as ".h5". Without it a file keeps its format where that can
            hold the result, and becomes .npz otherwise.
        scheduler: The address of a Dask cluster whose workers see both folders at the same paths.
        denoise: First drop background noise and hot pixels, as `lava_esr.denoise` does.
        window_us: Write frames of this length instead of events, by default as .npz.
        force: Start again, replacing earlier output.
        progress: Called with the number of files finished and their total.
        **hints: As for `open_events`, for every file.

    Returns:
        An outcome for each recording, in name order.

    Raises:
        InputError: `source` holds no recordings, or no scheduler answers.
        OutputError: `target` overlaps `source`, or was made with another model or other options.
    """
    source, target, model = Path(source).resolve(), Path(target).resolve(), load(model)
    if window_us is not None:
        check_whole(option("window_us"), window_us, 1, MAX_TIME_US)
        suffix = suffix or ".npz"
        check_frame_suffix(f"OUT{suffix}")
    tasks = _plan(source, target, suffix)
    settings = {"model": _digest(model), "format": suffix, **asdict(Hints(**hints))}
    # Options that are not in use are left out, as in the manifests of 0.1.0.
    settings |= {name: value for name, value in (("denoise", denoise), ("window_us", window_us)) if value}
    fresh_ns = _begin(target, json.loads(json.dumps(settings)), force)
    outcomes = {
        task.source: Outcome(task.source, "skipped", path)
        for task in tasks
        for path in task.targets
        if path.is_file() and not force and path.stat().st_mtime_ns >= fresh_ns
    }
    batches = _batches([task for task in tasks if task.source not in outcomes])
    cores = thread_count(threads)
    workers = max(1, min(cores, len(batches))) if backend == "cpu" else 1  # the others own a device or fork
    job = _Job(
        model,
        str(settings["model"]),
        backend,
        (threads or 1) if scheduler else cores // workers,
        tile,
        denoise,
        window_us,
        hints,
    )
    progress(len(outcomes), len(tasks))
    finished = on_cluster(job, batches, scheduler) if scheduler else on_processes(job, batches, workers)
    try:
        for batch, results in finished:
            died = [
                Outcome(task.source, "failed", detail="its worker died; check the file") for task in batch
            ]
            outcomes |= {outcome.source: outcome for outcome in results or died}
            progress(len(outcomes), len(tasks))
    finally:
        finished.close()
        for leftover in filter(Path.is_file, target.rglob(PARTIAL_PATTERN)):
            leftover.unlink(missing_ok=True)
    return [outcomes[task.source] for task in tasks]


def _plan(source: Path, target: Path, suffix: str | None) -> list[_Task]:
    if target == source or source in target.parents or target in source.parents:
        raise OutputError(f"{target} overlaps the input folder; choose a folder beside it")
    if target.exists() and not target.is_dir():
        raise OutputError(f"{target} is a file, but the input is a folder; give a folder")
    if suffix is not None:
        writer_for(f"OUT{suffix}")
    recordings = find_recordings(source)
    if not recordings:
        raise InputError(f"{source} holds no event files; check the folder")
    mirrors = [target / path.relative_to(source) for path in recordings]
    stems, names = Counter(path.with_suffix("") for path in mirrors), set(mirrors)
    tasks = []
    for path, mirror in zip(recordings, mirrors, strict=True):
        own, other = mirror.suffix.lower(), suffix or ".npz"
        # a.aedat beside a.raw become a.aedat.npz and a.raw.npz.
        shared = stems[mirror.with_suffix("")] > 1 or mirror.with_suffix("") in names or path.is_dir()
        converted = mirror if own == other else Path(f"{mirror if shared else mirror.with_suffix('')}{other}")
        keeps_format = suffix is None and own in WRITTEN and own != other and path.is_file()
        tasks.append(_Task(path, (mirror, converted) if keeps_format else (converted,)))
    clashes = [
        path for path, uses in Counter(path for task in tasks for path in task.targets).items() if uses > 1
    ]
    if clashes:
        raise OutputError(f"two inputs could both become {clashes[0]}; rename one")
    return tasks


def _digest(model: Model) -> str:
    """Of what the model computes, whatever its file is called. Manifests store it, so it cannot change."""
    fields = {"decoding" if name == "design" else name: value for name, value in asdict(model).items()}
    parts = json.dumps(fields | {"name": ""}, default=lambda array: array.tolist())
    return hashlib.sha256(parts.encode()).hexdigest()[:16]


def _begin(target: Path, settings: dict[str, Any], force: bool) -> int:
    """Record the job in its folder, and return the time before which output belongs to another job."""
    path = target / MANIFEST_NAME
    if force or not path.exists():
        with atomic_output(path, force=True) as temporary:
            temporary.write_text(
                json.dumps({"version": MANIFEST_VERSION, "forced": force, "settings": settings})
            )
    try:
        record = json.loads(path.read_text())
        version, forced, recorded = record["version"], record["forced"], record["settings"]
    except (ValueError, KeyError, TypeError) as error:
        raise OutputError(f"{path} is damaged; pass {option('force', True)} to start again") from error
    if version != MANIFEST_VERSION:
        raise OutputError(
            f"a newer lava-esr wrote {target}; upgrade, or pass {option('force', True)} to start again"
        )
    if recorded != settings:
        raise OutputError(
            f"{target} was made with another model or options; "
            f"choose another folder, or pass {option('force', True)}"
        )
    return path.stat().st_mtime_ns if forced else 0


def _batches(tasks: list[_Task]) -> list[list[_Task]]:
    batches: list[list[_Task]] = []
    filled = 0
    for task in tasks:
        size = task.source.stat().st_size if task.source.is_file() else BATCH_BYTES
        if not batches or filled + size > BATCH_BYTES or len(batches[-1]) == BATCH_FILES:
            batches.append([])
            filled = 0
        batches[-1].append(task)
        filled += size
    return batches
