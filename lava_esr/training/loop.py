"""A training run: steps, validation, checkpoints, curves, and the NetX file at the end."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lava_esr.errors import InputError, OutputError
from lava_esr.events.array import Recording
from lava_esr.events.simulator import Image
from lava_esr.files import PathLike, atomic_output
from lava_esr.models import export
from lava_esr.native.threads import one_torch_thread, thread_count
from lava_esr.network import Model
from lava_esr.report.curves import plot_curves
from lava_esr.training.checkpoint import History, load_checkpoint, save_checkpoint
from lava_esr.training.data import Samples, split_recordings
from lava_esr.training.learner import Learner
from lava_esr.training.ranks import Ranks, joined_ranks
from lava_esr.training.recipe import Recipe, recipe_text
from lava_esr.training.validation import Validation

Device = Literal["cpu", "cuda"]
Progress = Callable[[History], object]


@dataclass(frozen=True, eq=False)
class Trained:
    model: Model
    path: Path
    history: History
    score: float | None  # RMSE_ST on the held-out recordings


def _identity(
    recipe: Recipe, learner: Learner, recordings: Sequence[Recording], photos: Sequence[Image]
) -> dict[str, Any]:
    """What must stay the same for a run to resume. Ten recordings stand for the data."""

    def digest(arrays: Sequence[Any]) -> str:
        return hashlib.sha256(b"".join(np.asarray(array)[:1000].tobytes() for array in arrays)).hexdigest()

    data = [len(recordings), digest([*recordings[:: len(recordings) // 10 + 1], *photos])]
    start = digest([each.detach() for each in learner.trained]) if learner.started_from else None
    return {"recipe": dataclasses.asdict(recipe), "data": data, "starting model": start}


class Run:
    """The files of a run, named after its folder. Only the first rank touches them."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self.name = self.folder.resolve().name
        self.model, self.recipe = self.folder / f"{self.name}.net", self.folder / f"{self.name}.toml"
        self.checkpoint, self.curves = self.folder / "checkpoint.safetensors", self.folder / "curves.png"

    def open(self, learner: Learner, identity: dict[str, Any], force: bool) -> History:
        if self.folder.is_file():
            raise OutputError(f"{self.folder} is a file; give a folder for the run")
        if self.checkpoint.exists() and not force:
            return load_checkpoint(self.checkpoint, learner, identity)
        for path in (self.model, self.curves):
            if path.exists() and not force:
                raise OutputError(f"{path} exists; choose another folder, or pass --force to replace it")
        text = recipe_text(learner.recipe)
        with atomic_output(
            self.recipe, force=force or (self.recipe.exists() and self.recipe.read_text() == text)
        ) as path:
            path.write_text(text)
        return History()


def _resume(run: Run, learner: Learner, identity: dict[str, Any], ranks: Ranks, force: bool) -> History:
    history = ranks.from_first(run.open(learner, identity, force) if ranks.index == 0 else History())
    if history.loss and ranks.count > 1:
        learner.from_tensors(ranks.from_first(learner.to_tensors()))
    return history


def train(
    recipe: Recipe,
    recordings: Sequence[Recording],
    folder: PathLike,
    *,
    photos: Sequence[Image] = (),
    start_from: Model | None = None,
    device: Device = "cpu",
    threads: int | None = None,
    progress: Progress | None = None,
    force: bool = False,
) -> Trained | None:
    """Train into `folder`, or resume the run that it holds. The recordings need no labels.

    `photos` serve the recipe's simulated scenes. The result does not depend on `threads`, nor on being
    stopped and resumed. A `start_from` model is kept as it is unless validation finds the new one better.
    Under `torchrun`, every rank but the first returns None.
    """
    run, (kept, held_out) = Run(folder), split_recordings(recordings, recipe)
    with joined_ranks() as ranks, one_torch_thread():  # samples run side by side instead
        if ranks.count > recipe.batch:
            raise InputError(
                f"a batch of {recipe.batch} cannot be shared by {ranks.count} processes; raise it"
            )
        samples, learner = Samples(recipe, kept, photos), Learner(recipe, device, ranks, start_from)
        identity = _identity(recipe, learner, recordings, photos)
        history = _resume(run, learner, identity, ranks, force)
        validate = Validation(held_out if ranks.index == 0 else [], learner.models(run.name)[0])
        with ThreadPoolExecutor(threads or max(1, thread_count(threads) // ranks.local_count)) as pool:
            for step in range(len(history.loss), recipe.steps):
                loss, spikes = learner.step(step, samples, pool.map)
                history.loss.append(round(loss, 5))
                history.spikes.append(round(spikes, 3))
                if ranks.index == 0 and (
                    (step + 1) % recipe.checkpoint_steps == 0 or step + 1 == recipe.steps
                ):
                    if validate:
                        history.validation.append((step + 1, validate(learner.models(run.name)[0])))
                    save_checkpoint(run.checkpoint, learner, history, identity)
                    plot_curves(run.curves, **vars(history))
                if ranks.index == 0 and progress:
                    progress(history)
    if ranks.index > 0:
        return None
    models = learner.models(run.name) + (
        [dataclasses.replace(start_from, name=run.name)] if start_from else []
    )
    scores = [validate(model) for model in models] if validate else []
    model = models[int(np.argmin(scores)) if scores else 0]
    export(model, run.model, (-(-recipe.data.crop // model.scale),) * 2, force=True)
    return Trained(model, run.model, history, min(scores, default=None))
