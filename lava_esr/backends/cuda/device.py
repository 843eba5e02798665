"""The GPU, and what crosses the bus: arrays and events, through page-locked memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from numpy.typing import NDArray

from lava_esr.backends.cuda.cuba_kernel import run_layer
from lava_esr.errors import BackendError
from lava_esr.events.array import EVENT_DTYPE, Events

MIN_CAPABILITY = (8, 0)
_FIELDS = torch.int64, torch.int16, torch.int16, torch.int8


def find_device() -> torch.device:
    if not isinstance(run_layer, triton.JITFunction):  # TRITON_INTERPRET=1
        return torch.device("cpu")
    if not torch.cuda.is_available() or torch.version.cuda is None:
        raise BackendError("the cuda back end found no NVIDIA GPU; check nvidia-smi, or use --backend cpu")
    if torch.cuda.get_device_capability() < MIN_CAPABILITY:
        raise BackendError("the cuda back end needs compute capability 8.0 or later; use --backend cpu")
    return torch.device("cuda", torch.cuda.current_device())


@contextmanager
def memory_errors() -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError as error:
        raise BackendError(
            "the GPU is out of memory; use a smaller sensor or model, or --backend cpu"
        ) from error


def _page_locked(source: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy on the host. torch keeps such memory for the next call, once the bus is done with it."""
    return torch.empty(source.shape, dtype=source.dtype, pin_memory=device.type == "cuda").copy_(source)


def upload(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    source = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return _page_locked(source, device).to(device, non_blocking=True)


def download(tensor: torch.Tensor) -> NDArray[Any]:
    """An array in page-locked memory, which is scarce: use it, and let it go."""
    return _page_locked(tensor, tensor.device).numpy()


class DeviceEvents(NamedTuple):
    """Columns of int64."""

    t: torch.Tensor
    x: torch.Tensor
    y: torch.Tensor
    p: torch.Tensor

    @classmethod
    def of(cls, events: Events, device: torch.device) -> "DeviceEvents":
        """There is at least one event."""
        records = upload(events.view(np.uint8), device).view(-1, EVENT_DTYPE.itemsize)
        fields = records.split([kind.itemsize for kind in _FIELDS], dim=1)
        return cls(
            *(field.flatten().clone().view(kind).long() for field, kind in zip(fields, _FIELDS, strict=True))
        )

    def download(self) -> Events:
        """The records are put together on the GPU, and leave page-locked memory on all of torch's threads."""
        events = np.empty(len(self.t), EVENT_DTYPE)
        if len(events):
            fields = [
                column.to(kind)[:, None].view(torch.uint8) for column, kind in zip(self, _FIELDS, strict=True)
            ]
            records = download(torch.cat(fields, dim=1).flatten())
            torch.from_numpy(events.view(np.uint8)).copy_(torch.from_numpy(records))
        return events
