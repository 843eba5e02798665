"""The picture of a training run."""

from collections.abc import Sequence

import numpy as np

from lava_esr.errors import needs_extra
from lava_esr.files import PathLike, atomic_output

with needs_extra("train"):
    from matplotlib.figure import Figure


def plot_curves(
    path: PathLike,
    measure: str,
    loss: Sequence[float],
    spikes: Sequence[float],
    validation: Sequence[tuple[int, float]],
) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    axes = figure.subplots(1, 3, sharex=True)
    width = len(loss) // 100 + 1
    for axis, values in zip(axes, (loss, spikes), strict=False):
        axis.plot(np.arange(width, len(values) + 1), np.convolve(values, np.ones(width) / width, "valid"))
    axes[2].plot(*np.reshape(validation, (-1, 2)).T, marker="o")
    for axis, title in zip(
        axes, ("Training loss", "Spikes for each input event", f"Validation {measure}"), strict=True
    ):
        axis.set(title=title, xlabel="step")
    with atomic_output(path, force=True) as temporary:
        figure.savefig(temporary, dpi=90)
