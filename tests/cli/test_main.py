"""What all commands share: help, signals and standard output."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import typer

from lava_esr import write
from lava_esr.cli import build_app, main
from lava_esr.cli.signals import interrupt, on_request_to_end
from lava_esr.cli.status import status_line
from tests.cli.support import started
from tests.helpers import random_recording


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    write("in.npz", random_recording())
    return tmp_path


def test_every_command_and_option_has_help():
    def unexplained(command):
        yield from (f"{command.name} {each.name}" for each in [command, *command.params] if not each.help)
        for inner in getattr(command, "commands", {}).values():
            yield from unexplained(inner)

    assert list(unexplained(typer.main.get_command(build_app()))) == []


def test_version_and_short_help(capsys):
    assert main(["--version"]) == main(["info", "-h"]) == 0
    assert capsys.readouterr().out.startswith("lava-esr 0.")


def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with started(["info", "in.npz"], stdout=writer) as process:
        os.close(writer)
        assert process.stderr.read() == ""
    assert process.returncode == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_is_one_line():
    with Path("/dev/full").open("w") as full, started(["info", "in.npz"], stdout=full) as process:
        (line,) = process.stderr.read().splitlines()
    assert process.returncode == 1 and "No space" in line


def test_a_name_that_the_terminal_cannot_show_is_escaped(folder):
    with started(["upscale", "in.npz", "日.npz"], env=os.environ | {"PYTHONIOENCODING": "ascii"}) as process:
        assert process.communicate(timeout=200)[0].startswith("\\u65e5.npz: ")
    assert process.returncode == 0 and (folder / "日.npz").is_file()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_an_interrupted_command_leaves_no_file(folder, number):
    command = "simulate demo a.raw --coarse b.npz --brightness truth --size 32x24 --duration 1e6"
    with started(command.split()) as process:
        try:
            while len(list(folder.glob("truth/.partial-*/*.png"))) < 3 and process.poll() is None:
                time.sleep(0.02)
        finally:
            process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    assert (process.returncode, errors.count("\n")) == (130, 1) and "interrupted" in errors
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["in.npz"]


def test_an_interrupt_leaves_no_lock_held():
    with on_request_to_end(interrupt, signal.SIGVTALRM):
        for _ in range(100):
            condition = threading.Condition(lock := threading.Lock())
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                while True:
                    with condition:
                        pass
            assert not lock.locked()


def test_results_reach_a_file_while_a_terminal_shows_progress(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # rich then takes standard error for a terminal too
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with status_line() as show:
        show("[red]half way")
        print("a result")
    printed = capsys.readouterr()
    assert printed.out == "a result\n" and "[red]half way" in printed.err
