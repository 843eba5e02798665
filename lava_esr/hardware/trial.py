"""Measuring one back end, in a new process so that start-up and memory are its own.

A trial makes three passes over the start of the recording, each until its time is up: beside the reference,
flat out, and live, with events arriving at the camera's pace.
"""

import math
import pickle
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from lava_esr.backends import BackendName, open_backend
from lava_esr.backends.base import Backend
from lava_esr.backends.cpu import CpuBackend
from lava_esr.errors import LavaEsrError
from lava_esr.events.array import Column, Recording, make_events
from lava_esr.hardware.meters import MIN_METERED_S, meters_for
from lava_esr.hardware.rows import REFERENCE, Row
from lava_esr.hardware.workload import MAX_PACKET_STEPS, Workload
from lava_esr.network.messages import VALUE, MessageList
from lava_esr.upscaler import Upscaler, upscale

Readings = dict[str, Any]


class TrialPass:
    """One pass: events in, and the times of finished events out.

    A bare network has no decoder, so an event is finished once its step has passed through every layer.
    """

    def __init__(self, workload: Workload, backend: Backend) -> None:
        self._workload, self._backend = workload, backend
        if not workload.network.forgets:  # an earlier pass would leave its mark for good
            backend.reset()
        self._inputs = workload.inputs()
        self._upscaler = workload.model and Upscaler(workload.recording.size, workload.model, backend)

    def run(self, start: int, stop: int) -> Column:
        workload = self._workload
        if self._upscaler:
            early = self._upscaler.push(workload.events(start, stop))
            return np.concatenate([early["t"], self._upscaler.advance(workload.time_us(stop))["t"]])
        self._backend.run(self._inputs(start, stop))
        return workload.events(start - workload.delay_steps, stop - workload.delay_steps)["t"]


def _first_step(backend: Backend) -> None:
    backend.run(backend.formats[0].silence(1))


def _distinct(lines: MessageList) -> int:
    whole_lines = np.ascontiguousarray(lines).view(f"V{lines.shape[1] * lines.itemsize}")
    return len(np.unique(whole_lines))


def agreement(workload: Workload, backend: Backend, budget_s: float) -> Readings:
    """Hold the last layer's messages against the reference's. The back end has run only `_first_step`."""
    reference, both, either = CpuBackend(workload.network), 0, 0
    _first_step(reference)
    inputs, output = workload.inputs(), backend.formats[-1]
    for start, stop in workload.packets(budget_s):
        given = inputs(start, stop)
        lines = np.concatenate([output.to_list(each.run(given)) for each in (reference, backend)])
        both += len(lines) - _distinct(lines)
        either += _distinct(lines[:, :VALUE])
    return {"agreement": both / either if either else None, "compared_spikes": either}


def throughput(workload: Workload, backend: Backend, budget_s: float) -> Readings:
    trial, steps, began_s = TrialPass(workload, backend), 0, time.perf_counter()
    for start, steps in workload.packets(budget_s):
        trial.run(start, steps)
    spent_s, part_us = time.perf_counter() - began_s, steps * workload.step_us
    events = len(workload.events(0, steps))
    return {
        "part_us": part_us,
        "events": events,
        "events_per_s": events / spent_s,
        "real_time": part_us / 1e6 / spent_s,
    }


def live(workload: Workload, backend: Backend, name: str, budget_s: float, real_time: float) -> Readings:
    """Run whatever steps have arrived. A back end that falls behind shows its backlog as latency."""
    trial, step_s, meters = TrialPass(workload, backend), workload.step_us / 1e6, meters_for(name)
    max_steps = int(np.clip(real_time / step_s * budget_s / 10, 1, MAX_PACKET_STEPS))
    before_j, latencies_s, start = [meter.read_j() for meter in meters], [], 0
    began_s = time.perf_counter()
    while not workload.is_enough(start, began_s, budget_s, workload.delay_steps):
        time.sleep(max(0, began_s + (start + 1) * step_s - time.perf_counter()))
        arrived = max(int((time.perf_counter() - began_s) / step_s), start + 1)
        stop = min(arrived, start + max_steps, workload.steps)
        came_us = trial.run(start, stop) - workload.time_us(0)
        latencies_s.append(time.perf_counter() - began_s - came_us / 1e6)
        start = stop
    spent_s, figures = time.perf_counter() - began_s, {}
    if meters and spent_s >= MIN_METERED_S:
        energy_j = sum(meter.since_j(joules) for meter, joules in zip(meters, before_j, strict=True))
        source = " and ".join(meter.name for meter in meters)
        figures = _energy(energy_j, spent_s, len(workload.events(0, start)), source)
    else:
        cause = f"the run was under {MIN_METERED_S} s" if meters else "no RAPL or NVML counter can be read"
        figures["notes"] = (f"Power is unavailable: {cause}.",)
    if len(latency_s := np.concatenate(latencies_s)):
        figures["latency_p50_s"], figures["latency_p99_s"] = np.percentile(latency_s, (50, 99)).tolist()
    return figures


def _energy(energy_j: float, spent_s: float, events: int, source: str) -> Readings:
    note = f"Power is from {source}, idle power included."
    return {"power_w": energy_j / spent_s, "energy_per_event_j": energy_j / events, "notes": (note,)}


def with_profile(row: Row, workload: Workload, profile: Any) -> Row:
    """Put the board's readings in place of the host's. Between steps it is taken to draw static power."""
    busy_s = profile.steps * profile.time_per_step_s
    steps = profile.steps / workload.ticks_per_step  # the board counts ticks
    idle_s = max(0, steps * workload.step_us / 1e6 - busy_s)
    energy_j = profile.total_power_w * busy_s + profile.static_power_w * idle_s
    events = len(workload.events(0, math.ceil(steps)))
    source = f"Intel's profilers, for the board over {steps:,.0f} steps"
    return replace(
        row,
        **_energy(energy_j, busy_s + idle_s, events, source),
        static_w=profile.static_power_w,
        synaptic_operations_per_step=profile.syn_ops_per_step * workload.ticks_per_step,
    )


def _memory_bytes() -> int:
    """Of this process and its workers. A page that several share counts once, where the system tells."""
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total


def measure(workload: Workload, name: BackendName, budget_s: float) -> Row:
    before_bytes, began_s = _memory_bytes(), time.perf_counter()
    with open_backend(name, workload.network) as backend:
        _first_step(backend)
        figures: Readings = {"startup_s": time.perf_counter() - began_s}
        if name != REFERENCE:
            figures |= agreement(workload, backend, budget_s)
        if workload.model:  # load the encoder's and the decoder's kernels outside the timings
            upscale(Recording(make_events([0], [0], [0], [0]), (1, 1)), workload.model)
        figures |= throughput(workload, backend, budget_s)
        figures["memory_bytes"] = max(0, _memory_bytes() - before_bytes)
        figures |= live(workload, backend, name, budget_s, figures["real_time"])
    row = Row(name, "measured", **figures)
    if name == "loihi":
        row = with_profile(row, workload, backend.profile)  # type: ignore[attr-defined]
    if figures["real_time"] < 1:
        row = replace(
            row, notes=(*row.notes, "It falls behind the camera, so latency grows with the run's length.")
        )
    return row


def main(result: Path) -> None:
    """Take the arguments of `measure` from the parent process, and leave it the row or the error."""
    outcome: Row | LavaEsrError
    try:
        outcome = measure(*pickle.load(sys.stdin.buffer))
    except LavaEsrError as error:
        outcome = error
    result.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
