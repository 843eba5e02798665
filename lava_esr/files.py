"""Writing a file so that it appears whole or not at all, and the order of file names."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lava_esr.errors import OutputError, option

PathLike = str | os.PathLike[str]
PARTIAL_PATTERN = ".partial-" + "[0-9a-f]" * 8 + "*"  # what a killed writer leaves behind


def natural_order(path: Path) -> tuple[list[str], Path]:
    """A sort key for the order that a person would put names in, whatever their case.

    2 comes before 10. A name that is a decimal number is a time, so 0.25 comes before 0.5.
    """

    def padded(name: str) -> str:
        digits = r"^\d+" if re.fullmatch(r"\d+\.\d+", Path(name).stem) else r"\d+"
        return re.sub(digits, lambda number: number[0].zfill(20), name.casefold())

    return [padded(name) for name in path.parts], path


def check_output(path: PathLike, *inputs: PathLike, force: bool = False) -> None:
    """Refuse an output that is one of `inputs`, is not a plain file, or exists without `force`."""
    # missing/../a does not exist yet, but it is a as soon as the missing folder is made.
    place = Path(path if Path(path).exists() else os.path.realpath(path))
    if not place.exists():
        return
    if any(Path(source).exists() and place.samefile(source) for source in inputs):
        raise OutputError(f"{path} is also the input; choose another name for the output")
    if not place.is_file():
        raise OutputError(f"{path} is a {'folder' if place.is_dir() else 'device or pipe'}; give a file name")
    if not force:
        raise OutputError(
            f"{path} exists; choose another name, or pass {option('force', True)} to replace it"
        )


def check_outputs(paths: Iterable[PathLike], *inputs: PathLike, force: bool = False) -> None:
    """`check_output` for each, and refuse two that are one file, as the later would replace the earlier."""
    seen = set()
    for path in paths:
        check_output(path, *inputs, force=force)
        if (place := os.path.realpath(path)) in seen:
            raise OutputError(f"{path} is given for two outputs; give each its own name")
        seen.add(place)


@contextmanager
def atomic_output(path: PathLike, *, force: bool = False) -> Iterator[Path]:
    """Yield a hidden temporary path with the same suffix, and rename it to `path` on success.

    Missing folders are made. A file that is replaced passes on its permissions.
    """
    path = Path(path)
    check_output(path, force=force)
    temporary = path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch()
        temporary.unlink()  # some writers refuse a file that exists
    except OSError as error:
        raise OutputError(f"{path} cannot be created ({error.strerror}); choose another folder") from error
    try:
        yield temporary
        with suppress(OSError):  # nothing is replaced, or the disk has no permissions
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OutputError(
            f"{path} was not written ({error.strerror}); free space or use another disk"
        ) from error
    finally:
        temporary.unlink(missing_ok=True)
