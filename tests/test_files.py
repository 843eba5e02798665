import os
from pathlib import Path

import pytest

from lava_esr.errors import OutputError
from lava_esr.files import atomic_output, check_output, natural_order


def test_a_file_is_replaced_only_with_force_and_only_on_success(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(OutputError, match="force=True"), atomic_output(path):
        pass
    with pytest.raises(KeyboardInterrupt), atomic_output(path, force=True) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with atomic_output(path, force=True) as temporary:
        temporary.write_text("new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_force_does_not_replace_the_input_a_folder_or_a_pipe(tmp_path):
    (tmp_path / "in").touch()
    (tmp_path / "link").symlink_to(tmp_path / "in")
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("link", "also the input"), (".", "folder"), ("pipe", "pipe")):
        with pytest.raises(OutputError, match=cause):
            check_output(tmp_path / name, tmp_path / "in", force=True)


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="cannot be created"), atomic_output(tmp_path / "file" / "a.npz"):
        pass


def test_a_way_through_a_missing_folder_does_not_hide_a_file(tmp_path):
    (tmp_path / "a").write_text("mine")
    with pytest.raises(OutputError, match="exists"), atomic_output(tmp_path / "missing/../a") as temporary:
        temporary.write_text("lost")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (tmp_path / "a").touch(0o600)
    with atomic_output(tmp_path / "a", force=True) as temporary:
        temporary.write_text("new")
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_names_sort_as_a_person_would_sort_them():
    names = ["2/0.25.png", "2/0.5.png", "2/a9.png", "2/A10.png", "10/1.png"]
    assert sorted(map(Path, reversed(names)), key=natural_order) == list(map(Path, names))
