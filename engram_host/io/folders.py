"""Listing a user's folders, and writing one so that a failure leaves it as it was."""

import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lava_esr.errors import OutputError


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The visible files with one of `suffixes`, in the order that a person would put their names in."""
    found = (path for path in folder.iterdir() if path.suffix.lower() in suffixes and path.name[0] != ".")
    return sorted(found, key=_natural_order)


def _natural_order(path: Path) -> tuple[str, str]:
    """2 comes before 10. A name that is a decimal number is a time, so 0.25 comes before 0.5."""
    digits = r"^\d+" if re.fullmatch(r"\d+\.\d+", path.stem) else r"\d+"
    return re.sub(digits, lambda number: number[0].zfill(20), path.name.casefold()), path.name


def files_under(folder: Path) -> Iterator[Path]:
    """The visible files at any depth. A link to a folder counts as a file."""
    for path in folder.iterdir():
        if path.name[0] != ".":
            yield from files_under(path) if path.is_dir() and not path.is_symlink() else [path]


@contextmanager
def atomic_folder(path: Path, ours: str, *, force: bool = False) -> Iterator[Path]:
    """Yield a hidden folder whose files move to `path` on success.

    `force` replaces an earlier result and nothing else: files whose paths match the expression `ours`.
    """
    folder = path.resolve()  # missing/../a does not exist, yet names a
    earlier = _earlier_result(folder, ours, force) if folder.exists() else []
    # A folder that exists is kept: it may be a mount point, or the working directory.
    temporary = (folder if folder.exists() else folder.parent) / f".partial-{secrets.token_hex(4)}"
    try:
        temporary.mkdir(parents=True)
    except OSError as error:
        raise OutputError(f"{path} cannot be created ({error.strerror}); choose another folder") from error
    try:
        yield temporary
        if folder.exists():
            for file in earlier:
                file.unlink(missing_ok=True)
            for file in list(files_under(temporary)):
                target = folder / file.relative_to(temporary)
                target.parent.mkdir(exist_ok=True)
                file.replace(target)
        else:
            temporary.rename(folder)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _earlier_result(folder: Path, ours: str, force: bool) -> list[Path]:
    if not folder.is_dir():
        raise OutputError(f"{folder} is a file; give a folder name")
    earlier = []
    for file in files_under(folder):
        if not re.fullmatch(ours, name := file.relative_to(folder).as_posix()):
            raise OutputError(
                f"{folder} holds {name}, which this command did not write; choose another folder"
            )
        earlier.append(file)
    if earlier and not force:
        raise OutputError(f"{folder} exists; choose another name, or pass --force to replace it")
    return earlier
