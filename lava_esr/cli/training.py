"""The `train` and `finetune` commands."""

import dataclasses
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from lava_esr.cli.options import Dataset, Download, Hints, Model, Steps, Threads, reads_events, refuse_unused
from lava_esr.cli.status import bar, status_line
from lava_esr.errors import needs_extra
from netx_models import DEFAULT

if TYPE_CHECKING:
    from lava_esr.evaluation.datasets import Recordings
    from lava_esr.training.checkpoint import History
    from lava_esr.training.recipe import Recipe

app = typer.Typer()

LOSS_STEPS = 50  # the loss shown is their mean

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A folder of recordings, or one recording.")]
RunFolder = Annotated[
    Path,
    typer.Argument(metavar="OUT", help="A folder for the model and its run; a stopped run resumes there."),
]
Device = Annotated[Literal["cpu", "cuda"], typer.Option(help="Where the network's layers run.")]
Restart = Annotated[bool, typer.Option("--force", help="Start again, and replace the run in OUT.")]


@app.command()
@reads_events
def train(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="A TOML file, or a shipped model's name.")],
    data: Data,
    folder: RunFolder,
    photos: Annotated[
        Path | None,
        typer.Option(help="A folder of photos for the simulated scenes.", show_default="generated shapes"),
    ] = None,
    steps: Steps = None,
    seed: Annotated[
        int | None,
        typer.Option(min=0, max=2**32, metavar="N", help="The random seed.", show_default="the recipe's"),
    ] = None,
    dataset: Dataset = None,
    download: Download = False,
    device: Device = "cpu",
    threads: Threads = None,
    force: Restart = False,
    *,
    hints: Hints,
) -> None:
    """Train a model from a recipe, and write it as NetX. The recordings need no labels."""
    from lava_esr.evaluation.datasets import open_recordings
    from lava_esr.events.scenes import read_photos
    from lava_esr.training.recipe import read_recipe

    settings = read_recipe(recipe)
    settings = dataclasses.replace(
        settings, steps=steps or settings.steps, seed=settings.seed if seed is None else seed
    )
    if not settings.data.simulated_share:
        refuse_unused("while the recipe's data.simulated_share is 0", photos=photos)
    recordings = open_recordings(data, dataset, "train", download=download, **hints)
    pictures = read_photos(photos) if photos else []
    _train(settings, recordings, folder, photos=pictures, device=device, threads=threads, force=force)


@app.command()
@reads_events
def finetune(
    data: Data,
    folder: RunFolder,
    model: Model = DEFAULT,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="Training steps.")] = 500,
    device: Device = "cpu",
    threads: Threads = None,
    force: Restart = False,
    *,
    hints: Hints,
) -> None:
    """Adapt a model to your own recordings. They need no labels."""
    from lava_esr.evaluation.datasets import open_recordings
    from lava_esr.models import load
    from lava_esr.training.recipe import fine_tuning, read_recipe

    start, recipe = load(model), fine_tuning(read_recipe(model), steps)
    recordings = open_recordings(data, **hints)
    _train(recipe, recordings, folder, start_from=start, device=device, threads=threads, force=force)


def _train(recipe: "Recipe", recordings: "Recordings", folder: Path, **options: Any) -> None:
    with needs_extra("train"):
        from lava_esr.training.designs import find_design
        from lava_esr.training.loop import train

    measure = f"validation {find_design(recipe.network.design).validation.measure}"
    first: tuple[int, float] | None = None  # a step and its time; what came before is no guide to the pace

    def progress(history: "History") -> None:
        nonlocal first
        done, now_s, recent = len(history.loss), time.perf_counter(), history.loss[-LOSS_STEPS:]
        first = first or (done, now_s)
        left_s = (now_s - first[1]) / max(1, done - first[0]) * (recipe.steps - done)
        loss = f"loss {sum(recent) / len(recent):.4f}"
        show(f"{bar(done, recipe.steps)} {done:,} of {recipe.steps:,}, {loss}, {left_s:.0f} s left")
        if history.validation and history.validation[-1][0] == done:
            print(f"step {done:,}: {loss}, {measure} {history.validation[-1][1]:.4f}", flush=True)

    with status_line() as show:
        trained = train(recipe, recordings, folder, progress=progress, **options)
    if trained is None:
        return
    if trained.score is None:
        print(f"{trained.path}: nothing was held out, so this is the trained model, unscored")
        return
    if trained.start_score is not None:
        scores = f"{trained.start_score:.4f} before, {trained.trained_score:.4f} after"
        print(f"{measure}: {scores}; kept the {'starting' if trained.kept_start else 'fine-tuned'} model")
    print(f"{trained.path}: {measure} {trained.score:.4f}")
