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
    curves = {"Training loss": loss}
    if not np.isnan(spikes).all():
        curves["Spikes for each input event"] = spikes
    *axes, last = figure.subplots(1, len(curves) + 1, sharex=True)
    width = len(loss) // 100 + 1
    for axis, (title, values) in zip(axes, curves.items(), strict=True):
        axis.plot(np.arange(width, len(values) + 1), np.convolve(values, np.ones(width) / width, "valid"))
        axis.set(title=title, xlabel="step")
    last.plot(*np.reshape(validation, (-1, 2)).T, marker="o")
    last.set(title=f"Validation {measure}", xlabel="step")
    with atomic_output(path, force=True) as temporary:
        figure.savefig(temporary, dpi=90)
