"""The `study` commands: the event paper's other results, and simulated test targets."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

import typer

from lava_esr.cli.options import Dataset, Force, Hints, Json, Limit, Model, Steps, reads_events
from lava_esr.cli.status import status_line
from lava_esr.cli.tables import Scores, print_json, print_scores
from lava_esr.errors import needs_extra
from netx_models import DEFAULT, MERGED_DEFAULT

app = typer.Typer(help="Try a model on test targets, or repeat the event paper's other experiments.")

Train = Annotated[Path, typer.Argument(metavar="TRAIN", help="The recordings to train on.")]
Test = Annotated[
    Path, typer.Argument(metavar="TEST", help="Those to score on; with --dataset, the same folder.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32, metavar="N", help="The random seed.")]


def _print(title: str, scores: Scores, heading: str, as_json: bool) -> None:
    if as_json:
        print_json(scores)
    else:
        print_scores(title, scores, heading)


@app.command()
@reads_events
def ablate(
    what: Annotated[
        Literal["loss", "depth"],
        typer.Argument(metavar="WHAT", help="loss leaves out each loss in turn; depth adds layers."),
    ],
    train: Train,
    test: Test,
    folder: Annotated[Path, typer.Argument(metavar="OUT", help="A folder for the runs, which resume there.")],
    recipe: Annotated[str, typer.Option(metavar="NAME|FILE", help="The recipe to vary.")] = "paper",
    steps: Steps = None,
    dataset: Dataset = None,
    limit: Limit = None,
    as_json: Json = False,
    force: Force = False,
    *,
    hints: Hints,
) -> None:
    """Train variants of a recipe, and score them."""
    from lava_esr.evaluation.datasets import open_parts
    from lava_esr.training.recipe import read_recipe

    settings, parts = read_recipe(recipe), open_parts(train, test, dataset, limit, **hints)
    with needs_extra("train"):
        from lava_esr.training import ablations

    vary = ablations.loss_variants if what == "loss" else ablations.depth_variants
    with status_line() as show:
        scores = ablations.ablate(
            vary(dataclasses.replace(settings, steps=steps or settings.steps)), *parts, folder, show, force
        )
    _print(f"Mean of {len(parts[1]):,} recordings", scores, "method", as_json)


@app.command()
@reads_events
def classify(
    train: Train,
    test: Test,
    model: Model = MERGED_DEFAULT,
    epochs: Annotated[int, typer.Option(min=1, metavar="N", help="Passes over TRAIN.")] = 12,
    seeds: Annotated[
        int,
        typer.Option(min=1, metavar="N", help="Classifiers to train on each stream, each with its own seed."),
    ] = 3,
    dataset: Dataset = None,
    limit: Limit = None,
    as_json: Json = False,
    *,
    hints: Hints,
) -> None:
    """Classify coarse, upscaled and true streams. A recording's class is its folder's name."""
    from lava_esr.evaluation.datasets import open_parts
    from lava_esr.models import load

    with needs_extra("train"):
        from lava_esr.evaluation import classification

    parts = open_parts(train, test, dataset, limit, **hints)
    scores = classification.classify(*parts, load(model), epochs, seeds)
    _print(f"Accuracy on {len(parts[1]):,} recordings", scores, "stream", as_json)


@app.command()
def reconstruct(
    model: Model = DEFAULT,
    scenes: Annotated[int, typer.Option(min=1, metavar="N", help="The number of simulated scenes.")] = 20,
    as_json: Json = False,
) -> None:
    """Rebuild pictures from coarse, upscaled and true streams, and score them by SSIM and MSE."""
    from lava_esr.evaluation import reconstruction
    from lava_esr.models import load

    scores = reconstruction.reconstruct(load(model), scenes)
    _print(f"Mean of {scenes:,} simulated scenes", scores, "stream", as_json)


@app.command()
def codes(
    model: Model = DEFAULT,
    codes: Annotated[int, typer.Option(min=1, metavar="N", help="The number of codes.")] = 300,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Read small moving codes from the summed events of the input, the output and a finer sensor."""
    from lava_esr.evaluation.targets import read_codes

    _print(f"Shares of {codes:,} simulated codes", read_codes(model, codes, seed), "stream", as_json)


@app.command()
def edges(model: Model = DEFAULT, seed: Seed = 0, as_json: Json = False) -> None:
    """Time a clean edge across the sub-pixels. A delay_share of 1 is the true delay between neighbours."""
    from lava_esr.evaluation.targets import locate_edges

    _print("Simulated edges at 50 to 300 px/s", locate_edges(model, seed=seed), "stream", as_json)


@app.command()
def light(model: Model = DEFAULT, seed: Seed = 0, as_json: Json = False) -> None:
    """Upscale a small blinking light. A lock of 1 means that the events keep its phase."""
    from lava_esr.evaluation.targets import follow_light

    _print("A simulated LED", follow_light(model, seed=seed), "light", as_json)
