"""The `evaluate` command."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

from lava_esr.cli.options import Backend, Dataset, Download, Hints, Json, Limit, reads_events, refuse_unused
from lava_esr.cli.status import status_line
from lava_esr.cli.tables import print_json, print_scores
from lava_esr.errors import InputError
from netx_models import DEFAULT, MERGED_DEFAULT

app = typer.Typer()


@app.command()
@reads_events
def evaluate(
    data: Annotated[
        Path | None, typer.Argument(metavar="DATA", help="The true recordings: a folder or a file.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE",
            help="A shipped model, or a NetX file; repeat to compare several.",
            show_default=f"{MERGED_DEFAULT}, and for the native protocol {DEFAULT} too",
        ),
    ] = None,
    protocol: Annotated[
        list[str] | None,
        typer.Option(
            metavar="all|binary|native",
            help="How the coarse input is made. all: merge pixels and keep every event. binary: then keep "
            "one a pixel, polarity and millisecond. native: imitate larger pixels. Repeat for more.",
            show_default="what the models expect",
        ),
    ] = None,
    simulated: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Score on N simulated scenes instead of DATA.")
    ] = None,
    dataset: Dataset = None,
    download: Download = False,
    limit: Limit = None,
    each: Annotated[bool, typer.Option("--each", help="Show every recording's scores too.")] = False,
    backend: Backend = "cpu",
    as_json: Json = False,
    *,
    hints: Hints,
) -> None:
    """Score models beside the baselines, on recordings made coarse and upscaled again.

    Errors are better when lower: rmse (RMSE_ST) and its temporal and spatial parts. psnr and sharpness are \
better when higher. count_ratio is output events over true events.
    """
    from lava_esr.evaluation import protocols
    from lava_esr.evaluation.datasets import open_recordings
    from lava_esr.models import load

    if (data is None) == (simulated is None):
        raise InputError("give either DATA, the recordings to score on, or --simulated N")
    asked = protocols.parse_protocols(protocol or (["native"] if simulated else []))
    default_models = [MERGED_DEFAULT, DEFAULT] if "native" in asked else [MERGED_DEFAULT]
    models = [load(name) for name in model or default_models]
    if data:
        recordings = open_recordings(data, dataset, "test", download=download, **hints).spread(limit)
        truths: Any = recordings.named()
    else:
        refuse_unused(
            "with --simulated", dataset=dataset, download=download, limit=limit, **dict.fromkeys(hints, True)
        )
        truths = protocols.simulated_pairs(simulated or 0, models[0].scale)
    with status_line() as show:
        results = protocols.evaluate(truths, models, asked, backend, progress=show)
    if not each:
        results = [dataclasses.replace(result, each={}) for result in results]
    if as_json:
        print_json([dataclasses.asdict(result) for result in results])
        return
    for result in results:
        for name, scores in result.each.items():
            print_scores(f"{name}, {result.protocol}", scores)
        counted = "One recording" if result.recordings == 1 else f"Mean of {result.recordings:,} recordings"
        print_scores(f"{counted}, {protocols.DESCRIPTIONS[result.protocol]}", result.mean)
