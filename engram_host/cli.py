"""The `lava-esr video` commands. Heavy imports wait until one runs."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from engram_host.config import DEFAULT_FPS, EVENT_MODEL, MAX_RATE, Config, Detector, Policy
from engram_host.io.folders import refuse_inputs_in
from lava_esr.cli.options import Force, Hints, Json, reads_events
from lava_esr.cli.status import bar, status_line
from lava_esr.cli.tables import print_json, print_table
from lava_esr.errors import InputError, OutputError, needs_extra
from lava_esr.files import atomic_output, check_output

DEMO_VIDEO = Path("demo/lava-esr-video-demo.mp4")  # replaced unasked, so a name that no user's file has
MAX_EVENT_FPS = 10_000
SAVE_EVERY = 1000  # training steps

app = typer.Typer()

Item = TypeVar("Item")
ScaleOption = Annotated[
    int, typer.Option(metavar="4|8", help="Output pixels to a wide pixel along each side.")
]
WeightsOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Weights from video train, in place of the shipped ones.")
]
DeviceOption = Annotated[
    str | None, typer.Option(metavar="cpu|cuda", help="A torch device. By default a GPU, if there is one.")
]
DetectorOption = Annotated[
    Detector,
    typer.Option(
        metavar="NAME", help="What finds objects: motion, none, or detr and maskrcnn, which download weights."
    ),
]
PolicyOption = Annotated[
    Policy,
    typer.Option(
        metavar="NAME",
        help="Where glimpses go: keyframes (whole frames), scan (objects in turn) or surprise (what memory "
        "explains worst).",
    ),
]
BudgetOption = Annotated[float, typer.Option(help="The share of all pixels that glimpses may take, up to 1.")]


def _events_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel="Events")


def _memory_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel="Memory of glimpses")


@app.callback(invoke_without_command=True)
def video(context: typer.Context) -> None:
    """Make high-resolution video from a low-resolution wide view and rare close-ups (glimpses)."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")  # its warnings repeat our one-line errors
    if context.invoked_subcommand is None:
        print(context.get_help())


def _note(message: str) -> None:
    print("lava-esr: note:", message, file=sys.stderr)


def _progress(items: Iterable[Item], label: str, total: int | None) -> Iterator[Item]:
    with status_line() as show:
        for done, item in enumerate(items, 1):
            show(f"{bar(min(done, total), total)} {done} of {total} {label}" if total else f"{done} {label}")
            yield item


def _note_unused_fps(path: Path, fps: float) -> None:
    if fps != DEFAULT_FPS and path.is_file():
        _note(f"{path} has its own frame times, so --fps was not used")


@app.command()
@reads_events
def run(
    wide: Annotated[
        Path,
        typer.Argument(
            metavar="WIDE",
            help="The low-resolution view: a video, a folder of frames, a DAVIS .aedat4, or - to make it "
            "from --events.",
        ),
    ],
    out: Annotated[
        Path, typer.Argument(metavar="OUT", help="An .mp4, .mov or .mkv file, or a folder for PNG frames.")
    ],
    glimpses: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Close-ups, listed in a glimpses.csv with columns frame,x,y,file."),
    ] = None,
    scale: ScaleOption = 4,
    rate: Annotated[int, typer.Option(help="Multiply the frame rate by this. Best with --events.")] = 1,
    fps: Annotated[float, typer.Option(help="Frames a second, if WIDE is a folder or -.")] = DEFAULT_FPS,
    events: Annotated[Path | None, _events_option("FILE", "An event recording of the same view.")] = None,
    event_model: Annotated[
        str, _events_option("NAME|FILE|none", "The spiking network that upscales the events.")
    ] = EVENT_MODEL,
    events_start: Annotated[
        int, _events_option("MICROSECONDS", "The time on the events' clock of the video's first frame.")
    ] = 0,
    detector: DetectorOption = "motion",
    memory: Annotated[Path | None, _memory_option("FILE", "Start from a file of --save-memory.")] = None,
    save_memory: Annotated[
        Path | None, _memory_option("FILE", "Save it at the end, for a later run.")
    ] = None,
    memory_mb: Annotated[float, _memory_option("MB", "The most that it may hold.")] = 256.0,
    weights: WeightsOption = None,
    device: DeviceOption = None,
    force: Force = False,
    *,
    hints: Hints,
) -> None:
    """Make high-resolution video from a wide view, with any glimpses and events.

    --size and the options beside it describe the event file, not the video.
    """
    config = Config(scale, weights, device, detector, memory_mb=memory_mb, rate=rate)
    has_frames = str(wide) != "-"
    if events is None and wide.suffix.lower() == ".aedat4":
        events = wide
    if events is None and (hints or events_start or event_model != EVENT_MODEL):
        raise InputError("an option for events was given without any; add --events FILE")
    if events_start and not has_frames:
        raise InputError("with - for WIDE, the frames start at the first event; leave out --events-start")
    with needs_extra("video"):
        from engram_host.io import media
        from engram_host.io.glimpse_folder import GlimpseFolder

    media.check_fps(fps, 1_000_000 if has_frames else MAX_EVENT_FPS)
    source = media.open_video(wide, fps) if has_frames else None
    folder = GlimpseFolder(glimpses) if glimpses else None
    inputs = [Path(name) for name in (wide, events, weights) if name]
    inputs += [Path(event_model)] if Path(event_model).is_file() else []
    inputs += sorted(folder.files) if folder else []
    media.check_video_output(out, [*inputs, memory] if memory else inputs, force)
    if save_memory:
        is_update = memory is not None and memory.resolve() == save_memory.resolve()
        check_output(save_memory, *inputs, force=force or is_update)
        if save_memory.resolve() == out.resolve():
            raise OutputError(f"{out} is named for both the video and the memory; give two names")
    with needs_extra("video"):
        from engram_host import pipeline
        from engram_host.stage import EngramStage

    stage = EngramStage(config)
    if memory:
        stage.load_memory(memory)
    feed = pipeline.EventFeed.open(events, event_model, events_start, **hints) if events else None
    total = (source.count - 1) * rate + 1 if source and source.count else None
    # The memory's place is tried before the work, not after it.
    with atomic_output(save_memory, force=True) if save_memory else nullcontext() as memory_file:
        with media.write_video(out, (source.fps if source else fps) * rate, force=force) as write:
            frames = pipeline.reconstruct(stage, source or fps, folder, feed, _note)
            written = pipeline.write_frames(_progress(frames, "frames", total), write)
        if memory_file:
            stage.save_memory(memory_file)
    _note_unused_fps(wide, fps)
    print(f"wrote {written} frames to {out}")


@app.command()
def simulate(
    clip: Annotated[
        Path, typer.Argument(metavar="CLIP", help="A high-resolution video or folder of frames.")
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A folder for wide.mp4 and glimpses/.")],
    scale: ScaleOption = 4,
    policy: PolicyOption = "keyframes",
    budget: BudgetOption = 0.05,
    noise: Annotated[float, typer.Option(help="The wide camera's noise, in grey levels.")] = 1.0,
    every: Annotated[
        int, typer.Option(min=1, max=MAX_RATE, metavar="N", help="The wide camera takes one frame in N.")
    ] = 1,
    events: Annotated[bool, typer.Option("--events", help="Also write events.npz, from all frames.")] = False,
    fps: Annotated[float, typer.Option(help="Frames a second, if CLIP is a folder.")] = DEFAULT_FPS,
    detector: DetectorOption = "motion",
    force: Force = False,
) -> None:
    """Turn a high-resolution clip into the wide view, glimpses and events that video run takes."""
    config = Config(scale, detector=detector, policy=policy, budget=budget, rate=every)
    refuse_inputs_in(out, [clip])
    with needs_extra("video"):
        from engram_host import simulation
        from engram_host.io import media

    source = media.open_video(clip, fps)
    with closing(simulation.simulate(source, out, config, noise=noise, events=events, force=force)) as steps:
        shares = list(_progress(steps, "frames", source.count and -(-source.count // every)))
    _note_unused_fps(clip, fps)
    print(f"wrote {len(shares)} wide frames to {out}, with {shares[-1]:.1%} of their pixels glimpsed")


@app.command()
def train(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="DATA", help="High-resolution clips and photos, or folders of them."),
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The .safetensors file to write.")],
    scale: ScaleOption = 4,
    recipe: Annotated[
        str, typer.Option(metavar="default|paper", help="The network and its schedule.")
    ] = "default",
    part: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Train only synthesis, association, between or single. Repeatable."
        ),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Steps for each part, in place of the recipe's.")] = None,
    start_from: Annotated[
        str | None, typer.Option(metavar="FILE|shipped", help="Weights to go on from; 4× ones can start 8×.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Selects the episodes and the first weights.")] = 0,
    device: DeviceOption = None,
    force: Force = False,
) -> None:
    """Train weights for video run on your own footage.

    OUT is saved every 1,000 steps. To go on from it, pass --start-from OUT --force.
    """
    config = Config(scale, device=device)
    if out.suffix != ".safetensors":
        raise InputError(f"the last argument names the weights to write; end {out} in .safetensors")
    check_output(out, *sources, force=force)
    with needs_extra("video"):
        from engram_host.synthesis.weights import choose_device
        from engram_host.training import recipes
        from engram_host.training.footage import Footage

    plan = recipes.plan(recipe, part or [], steps, seed)
    on_device = choose_device(config.device)
    model = recipes.first_model(plan, config.scale, start_from)
    footage = Footage.load(sources)
    if footage.left_out:
        _note(f"training holds 6 GB of footage, so {footage.left_out} files, chosen at random, are left out")
    losses = _progress(recipes.train(model, plan, footage, on_device), "steps", plan.steps)
    for step, (name, loss) in enumerate(losses, 1):
        if step % SAVE_EVERY == 0:
            model.save(out, force=True)
            print(f"saved step {step} of {plan.steps}; the last {name} loss was {loss:.3f}")
    model.save(out, force=True)
    print(f"wrote {out}")


@app.command()
def evaluate(
    clips: Annotated[
        list[Path],
        typer.Argument(metavar="CLIP", help="High-resolution clips, or folders of clips or frames."),
    ],
    study: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="baselines (the default), policies, memory, ablation, safety, events or all. Repeatable.",
        ),
    ] = None,
    scale: ScaleOption = 4,
    policy: PolicyOption = "keyframes",
    budget: BudgetOption = 0.05,
    start: Annotated[int, typer.Option(help="The first frame of each clip to score.")] = 40,
    frames: Annotated[int, typer.Option(help="How many frames of each clip to score.")] = 60,
    detector: DetectorOption = "motion",
    weights: WeightsOption = None,
    device: DeviceOption = None,
    as_json: Json = False,
) -> None:
    """Simulate the cameras on clips, and score the result beside simpler methods."""
    config = Config(scale, weights, device, detector, policy, budget)
    with needs_extra("video"):
        from engram_host.evaluation import results

    found = results.evaluate(results.find_clips(clips), study or ["baselines"], config, start, frames)
    rows = list(_progress(found, "rows", None))
    if as_json:
        print_json(rows)
        return
    for name, table in results.tables(rows):
        print(f"{name} (luma, measured; PSNR in dB, flicker in grey levels)")
        print_table(table)
        print()


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The side-by-side video to write.")] = DEMO_VIDEO,
    frames: Annotated[int, typer.Option(min=2, max=1000, help="How many wide frames to film.")] = 50,
    lava: Annotated[
        bool, typer.Option(help="Run as a Lava graph, which needs the lava extra, or in this process.")
    ] = True,
    force: Force = False,
) -> None:
    """Reconstruct a built-in scene at four times its wide view's width and twice its frame rate."""
    force = force or out == DEMO_VIDEO
    check_output(out, force=force)
    with needs_extra("video"):
        from engram_host.demo import Demo

    scene = Demo(frames)
    made = scene.in_lava() if lava else scene.in_process()
    psnr_db = scene.write(_progress(made, "frames", len(scene.truths)), out, force=force)
    print("PSNR, measured:", ", ".join(f"{name} {value:.1f} dB" for name, value in psnr_db.items()))
    print(f"wrote {out}")
