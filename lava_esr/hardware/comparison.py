"""One recording on every back end that runs here, beside the modelled chips."""

import os
import pickle
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from lava_esr.backends import BACKENDS, BackendName, check_backend
from lava_esr.errors import BackendError, InputError, LavaEsrError
from lava_esr.events.array import Recording, Size, checked, concatenate
from lava_esr.events.stream import EventStream
from lava_esr.hardware.chips import ChipLike, load_chips
from lava_esr.hardware.costs import model_chips
from lava_esr.hardware.rows import REFERENCE, Row
from lava_esr.hardware.workload import Subject, Workload, load_subject
from lava_esr.native.threads import thread_count
from lava_esr.network import Network
from netx_models import DEFAULT

MAX_EVENTS = 20_000_000
MAX_PASS_S = 600


@dataclass(frozen=True)
class Comparison:
    """`skipped` gives the reason for each back end or chip that has no row."""

    model: str
    size: Size
    events: int
    duration_us: int
    machine: str
    rows: list[Row]
    skipped: dict[str, str]
    notes: list[str]

    @property
    def summary(self) -> str:
        return (
            f"{self.model} on {self.events:,} events, {self.duration_us / 1e6:.3f} s at "
            f"{self.size[0]}x{self.size[1]}; measured on {self.machine}"
        )


def _first_events(source: Recording | EventStream) -> Recording:
    if not isinstance(source, Recording | EventStream):
        raise InputError("compare needs the sensor size; pass lava_esr.Recording(events, (width, height))")
    if isinstance(source, Recording):
        return Recording(checked(source).events[:MAX_EVENTS], source.size)
    chunks, room = [], MAX_EVENTS
    for chunk in source.checked():
        chunks.append(chunk[:room])
        if (room := room - len(chunks[-1])) == 0:
            break
    return Recording(concatenate(chunks), source.size)


def _name_of(model: Subject, workload: Workload) -> str:
    if workload.model:
        return workload.model.name
    return "a network" if isinstance(model, Network) else Path(str(model)).name


def _run_trial(workload: Workload, name: BackendName, budget_s: float) -> Row:
    """Call `trial.measure` in a new process."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        result = Path(folder, "row")
        status = subprocess.run(
            [sys.executable, "-m", "lava_esr.hardware.trial", result],
            input=pickle.dumps((workload, name, budget_s)),
            stdout=log,
            stderr=log,
            cwd=folder,  # -m would otherwise import from the user's working folder first
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        ).returncode
        if not result.exists():
            log.seek(0)
            last_lines = log.read().decode(errors="replace").splitlines()[-1:]
            raise BackendError(
                f"{name} ended with status {status}: {''.join(last_lines) or 'out of memory?'}"
            )
        outcome: Row | LavaEsrError = pickle.loads(result.read_bytes())
    if isinstance(outcome, LavaEsrError):
        raise outcome
    return outcome


def _notes(workload: Workload, seconds: float) -> list[str]:
    notes = [f"Each row covers the start of the recording, as much as it could do in about {seconds:g} s."]
    if len(workload.recording) == MAX_EVENTS:
        notes.append(f"Only the first {MAX_EVENTS:,} events were read.")
    if workload.model is None:
        shape = "x".join(map(str, reversed(workload.network.input_shape)))
        notes.append(
            f"The network has no decoder. Events, in steps of 1 ms, are stretched over its {shape} inputs."
        )
    return notes


def compare(
    source: Recording | EventStream,
    model: Subject = DEFAULT,
    backends: Iterable[BackendName] | None = None,
    chips: Iterable[ChipLike] | None = None,
    seconds: float = 3.0,
    progress: Callable[[str], object] = lambda text: None,
) -> Comparison:
    """Measure a model on back ends, and model it on chips.

    Args:
        source: The input, of which the first 20 million events are used.
        model: A shipped model's name, any NetX file, or a loaded model or network.
        backends: By default, all that run here. One that is named must run.
        chips: Names, chip files or `Chip`s; by default, the shipped ones.
        seconds: The bound on each pass over the recording, of which a back end makes up to three.
        progress: Called with a line of text as each part starts.

    Returns:
        A row for each back end and chip, labelled as measured or modelled.

    Raises:
        InputError: There are no events, or an argument is out of range.
        BackendError: A back end that was named cannot run.

    Example:
        >>> table(compare(recording, "general", backends=["cpu"]).rows)
    """
    if not 0 < seconds <= MAX_PASS_S:
        raise InputError(f"a pass cannot take {seconds:g} seconds; give over 0 and at most {MAX_PASS_S}")
    names = dict.fromkeys(BACKENDS if backends is None else backends)
    for name in names:
        check_backend(name)
    loaded_chips, subject = load_chips(chips), load_subject(model)
    workload = Workload.of(_first_events(source), subject)
    rows, skipped = [], {}
    for name in names:
        progress(f"measuring {name}")
        try:
            rows.append(_run_trial(workload, name, seconds))
        except LavaEsrError as error:
            if backends is not None or name == REFERENCE:
                raise
            skipped[str(name)] = str(error)
    progress("counting operations")
    modelled, too_large = model_chips(workload, loaded_chips, seconds)
    return Comparison(
        _name_of(model, workload),
        workload.recording.size,
        len(workload.recording),
        workload.recording.duration_us,
        f"{thread_count(None)} cores, {platform.system()} {platform.machine()}",
        rows + modelled,
        skipped | too_large,
        _notes(workload, seconds),
    )
