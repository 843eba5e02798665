"""The `demo` and `simulate` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lava_esr.cli.options import Backend, Force, Model, parse_size, refuse_unused, to_microseconds
from lava_esr.cli.status import status_line
from lava_esr.cli.tables import print_scores
from netx_models import DEFAULT

app = typer.Typer()


def _of_sensor(description: str) -> Any:
    return typer.Option(help=description, rich_help_panel="The sensor")


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="OUT", help="A folder for the results.")] = Path("demo"),
    model: Model = DEFAULT,
    backend: Backend = "cpu",
    force: Annotated[bool, typer.Option("--force", help="Replace files that no earlier demo wrote.")] = False,
) -> None:
    """Upscale a built-in scene, and leave a picture, the events and the scores."""
    from lava_esr.demo import run_demo

    scores, gain = run_demo(folder, model, backend, force=force)
    print_scores("Against a simulated finer sensor", scores)
    if gain:
        print_scores("Gain over copying", gain)
    print(f"Look at {folder / 'demo.png'}; the events and scores.json are beside it.")


@app.command()
def simulate(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A video, a photo to move, `demo` or `random`.")
    ],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help="An event file; its suffix names the format.")
    ],
    coarse: Annotated[
        Path | None, typer.Option(help="An event file for what a second sensor, with larger pixels, records.")
    ] = None,
    scale: Annotated[
        int | None,
        typer.Option(min=2, max=16, help="How many times as wide those pixels are.", show_default="2"),
    ] = None,
    brightness: Annotated[
        Path | None, typer.Option(help="A folder for the true brightness, as a PNG file every 20 ms.")
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="The sensor's size.", show_default="a video's own, or 640x480"),
    ] = None,
    duration: Annotated[
        float | None, typer.Option(help="Seconds to record.", show_default="all of a video, or 1")
    ] = None,
    threshold: Annotated[float, _of_sensor("The change of log brightness that makes an event.")] = 0.25,
    mismatch: Annotated[float, _of_sensor("The thresholds' spread, as a share of their mean.")] = 0.1,
    refractory_us: Annotated[
        int, _of_sensor("Microseconds for which a pixel is blind after an event.")
    ] = 200,
    bandwidth_hz: Annotated[
        float, _of_sensor("The corner of a pixel's low-pass filter; 0 for none.")
    ] = 300.0,
    noise_hz: Annotated[float, _of_sensor("Stray events a second of each pixel.")] = 0.1,
    hot_share: Annotated[float, _of_sensor("The share of pixels that send 200 ON events a second.")] = 1e-4,
    seed: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="The random seed of the sensor, and of the `random` scene."),
    ] = 0,
    force: Force = False,
) -> None:
    """Record a video, a moving photo or a generated scene with a simulated event camera."""
    from lava_esr.events.footage import footage
    from lava_esr.events.simulated_files import check_targets, simulate_files
    from lava_esr.events.simulator import Sensor

    files = {1: target}
    if coarse:
        files[scale or 2] = coarse
    else:
        refuse_unused("without --coarse", scale=scale)
    check_targets(source, list(files.values()), brightness, force)
    sensor = Sensor(threshold, mismatch, refractory_us, bandwidth_hz, noise_hz, hot_share)
    frames = footage(source, parse_size(size), to_microseconds(duration, "--duration"), seed)
    with status_line() as show:
        written = simulate_files(
            frames,
            files,
            sensor,
            seed,
            brightness=brightness,
            force=force,
            progress=lambda n: show(f"{n:,} events"),
        )
    for path, (width, height), events in written:
        print(f"{path}: {events:,} events at {width}x{height}")
