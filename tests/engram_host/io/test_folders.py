"""`force` deletes only what an earlier run wrote."""

import json

import pytest

from engram_host.io.folders import MANIFEST, atomic_folder
from engram_host.io.media import write_video
from lava_esr.errors import OutputError
from tests.engram_host.scenes import texture

IMAGE = texture(0, (64, 48))


def write_frames(folder, count, force=True):
    with write_video(folder, 30, force=force) as write:
        for number in range(count):
            write(number, IMAGE + number)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("detour", [".", "missing/.."])
@pytest.mark.parametrize("earlier_frames", [0, 2])
@pytest.mark.parametrize("name", ["holiday.png", "000500.png", "000001.png"])
def test_a_users_file_is_never_deleted_whatever_its_name(tmp_path, detour, earlier_frames, name):
    if earlier_frames:
        write_frames(tmp_path, earlier_frames)
    (tmp_path / name).write_text("the user's own")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match=f"holds {name}, which this command did not write"):
        write_frames(tmp_path / detour, 3)
    assert contents(tmp_path) == before


def test_an_earlier_result_is_replaced_whole_or_not_at_all(tmp_path):
    write_frames(tmp_path, 2)
    (tmp_path / ".DS_Store").touch()
    before, inode = contents(tmp_path), tmp_path.stat().st_ino
    with pytest.raises(OutputError, match="force=True"):
        write_frames(tmp_path, 1, force=False)
    with pytest.raises(KeyboardInterrupt), write_video(tmp_path, 30, force=True) as write:
        write(0, IMAGE)
        raise KeyboardInterrupt
    assert contents(tmp_path) == before
    with write_video(tmp_path, 30, force=True) as write:
        write(0, IMAGE[::-1])
        (tmp_path / "notes.txt").write_text("saved during the run")
    after = contents(tmp_path)
    assert after.keys() == {".DS_Store", MANIFEST, "000000.png", "notes.txt"}
    assert after["000000.png"] != before["000000.png"] and tmp_path.stat().st_ino == inode


def test_a_file_that_is_saved_during_the_run_is_not_replaced(tmp_path):
    write_frames(tmp_path, 1)
    with pytest.raises(OutputError, match="changed since"), write_video(tmp_path, 30, force=True) as write:
        write(0, IMAGE)
        (tmp_path / "000000.png").write_text("retouched")
    assert (tmp_path / "000000.png").read_text() == "retouched"


def test_files_in_subfolders_are_replaced_too(tmp_path):
    for name in ("first.png", "second.png"):
        with atomic_folder(tmp_path / "eye", force=True) as target:
            (target / "glimpses").mkdir()
            (target / "glimpses" / name).touch()
    assert contents(tmp_path / "eye/glimpses") == {"second.png": b""}


@pytest.mark.parametrize("text", ["", "[]", json.dumps({"files": 3})])
def test_a_damaged_manifest_vouches_for_nothing(tmp_path, text):
    write_frames(tmp_path, 1)
    (tmp_path / MANIFEST).write_text(text)
    with pytest.raises(OutputError, match="did not write"):
        write_frames(tmp_path, 1)
