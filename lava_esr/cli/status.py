"""A line of progress on a terminal. It starts no thread, since Lava and the folder workers fork."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

REFRESH_S = 0.1


def bar(done: int, total: int) -> str:
    return f"{'█' * (30 * done // total):░<30}"


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Yield a function that replaces the line. It shows nothing when standard error is not a terminal."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    shown_at = -math.inf

    def show(text: str) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= REFRESH_S:
            shown_at = time.monotonic()
            line.update(Text(text), refresh=True)

    # What is printed meanwhile goes above the line, unless standard output leads elsewhere.
    console, is_shared = Console(stderr=True), sys.stdout.isatty()
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=is_shared) as line:
        yield show
