"""Energy counters: RAPL for processor packages, NVML for a GPU. Both include whatever else is running."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

POWERCAP = Path("/sys/class/powercap")
MIN_METERED_S = 0.25  # NVML's counter moves about ten times a second


@dataclass(frozen=True)
class Meter:
    """`read_j` counts up, and starts again at `wrap_j`."""

    name: str
    read_j: Callable[[], float]
    wrap_j: float = float("inf")

    def since_j(self, before_j: float) -> float:
        return (self.read_j() - before_j) % self.wrap_j


def _joules(path: Path) -> float:
    return int(path.read_text()) / 1e6


def rapl_meters() -> list[Meter]:
    """One for each package; none if any is unreadable, as they are to all but root on most systems."""
    meters = []
    try:
        for zone in sorted(POWERCAP.glob("intel-rapl:*")):  # AMD's processors use the same name
            if (name := (zone / "name").read_text().strip()).startswith("package"):
                read_j = partial(_joules, zone / "energy_uj")
                read_j()
                meters.append(Meter(f"RAPL {name}", read_j, _joules(zone / "max_energy_range_uj")))
    except OSError:
        return []
    return meters


def nvml_meters() -> list[Meter]:
    """The GPU that torch uses, if it counts energy."""
    try:
        import pynvml
        import torch
    except ImportError:
        return []
    try:
        pynvml.nvmlInit()
        uuid = torch.cuda.get_device_properties(torch.cuda.current_device()).uuid
        device = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        pynvml.nvmlDeviceGetTotalEnergyConsumption(device)
    except pynvml.NVMLError:
        return []
    return [Meter("NVML", lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(device) / 1e3)]


def meters_for(backend: str) -> list[Meter]:
    """The counters that cover a back end. The host's alone would understate one on a GPU."""
    if backend == "cuda":
        gpu = nvml_meters()
        return gpu + rapl_meters() if gpu else []
    return rapl_meters()
