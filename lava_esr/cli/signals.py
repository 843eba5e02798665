"""The signals that ask a command to end."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def on_request_to_end(handler: Callable[[int, Any], object], *others: signal.Signals) -> Iterator[None]:
    """Call `handler` on a polite kill, on the loss of the terminal (unless under nohup), and on `others`."""
    numbers = [signal.SIGTERM, *others]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
