"""Every name, call, attribute, command and flag that the first release's manual showed still resolves."""

import ast
import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import lava_esr
from lava_esr.cli import main
from tests.helpers import random_recording

FOLDER = Path(__file__).parent / "v1" / "surface"


def lines(name):
    return (FOLDER / name).read_text().splitlines()


def resolve(name):
    try:
        return pkgutil.resolve_name(name)
    except lava_esr.errors.MissingExtraError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("line", lines("names.txt"))
def test_a_name_resolves_and_takes_the_arguments_shown(line):
    found, call = resolve(line.partition("(")[0]), ast.parse(line, mode="eval").body
    if isinstance(call, ast.Call):
        inspect.signature(found).bind(*call.args, **{keyword.arg: None for keyword in call.keywords})


@pytest.mark.parametrize("line", lines("commands.txt"), ids=lambda line: line.partition(":")[0])
def test_a_command_keeps_its_flags_and_choices(line, capsys, monkeypatch):
    command, _, words = line.partition(":")
    monkeypatch.setenv("COLUMNS", "250")
    assert main([*command.split(), "--help"]) == 0
    assert set(words.split()) <= set(re.findall(r"[\w-]+", capsys.readouterr().out))


def engine():
    return resolve("lava_esr.backends.open_backend")("cpu", lava_esr.load("tiny").network((4, 4)))


# An object of each kind in attributes.txt. A dataclass or a named tuple stands for its instances.
OBJECTS = {
    "recording": random_recording,
    "stream": lambda: lava_esr.EventStream,
    "transform": lambda: lava_esr.Upscale(sensor_size=(4, 4, 2)),
    "model": lambda: lava_esr.load("tiny"),
    "network": lambda: engine().network,
    "upscaler": lambda: lava_esr.Upscaler((4, 4)),
    "engine": engine,
    "layer": lambda: engine().layers[-1],
    "scene": lambda: resolve("lava_esr.events.scenes.demo_scene")(),
    "result": lambda: resolve("lava_esr.evaluation.protocols.Result"),
    "trained": lambda: resolve("lava_esr.training.loop.Trained"),
    "history": lambda: resolve("lava_esr.training.loop.History"),
    "fit": lambda: resolve("lava_esr.hardware.Fit"),
    "comparison": lambda: resolve("lava_esr.hardware.Comparison"),
    "row": lambda: resolve("lava_esr.hardware.Row"),
    "feed": lambda: resolve("lava_esr.live.feeds.Replay")(lava_esr.EventStream.of(random_recording())),
    "packet": lambda: resolve("lava_esr.processes.packets.EventPacket"),
    "source": lambda: resolve("lava_esr.processes.streams.Source")([]),
    "fused": lambda: resolve("lava_esr.processes.upscaling.FusedUpscaler")((4, 4)),
    "engram": lambda: resolve("engram_host.processes.engram.Engram")(resolve("engram_host.Config")()),
    "eye": lambda: resolve("engram_host.processes.engram.Eye")(print),
    "request": lambda: resolve("engram_host.processes.engram.Request"),
    "frame": lambda: resolve("engram_host.Frame"),
    "box": lambda: resolve("engram_host.Box"),
}


@pytest.mark.parametrize("line", lines("attributes.txt"), ids=lambda line: line.partition(":")[0])
def test_an_object_keeps_its_attributes(line):
    kind, _, names = line.partition(":")
    found = OBJECTS[kind]()
    fields = [field.name for field in dataclasses.fields(found)] if dataclasses.is_dataclass(found) else []
    assert set(names.split()) <= {*dir(found), *fields}
