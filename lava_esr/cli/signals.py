"""The signals that ask a command to end."""

import _thread
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Condition
from types import FrameType
from typing import Any


def interrupt(number: int, frame: FrameType | None) -> None:
    """Raise `KeyboardInterrupt`, but a moment later if a lock is just being taken or released.

    Queues, futures and thread pools would keep that lock for ever, and the command would hang.
    """
    unsafe = Condition.__enter__.__code__, Condition.__exit__.__code__, interrupt.__code__
    if frame is None or frame.f_code not in unsafe:
        raise KeyboardInterrupt
    _thread.start_new_thread(os.kill, (os.getpid(), number))  # a `Thread` would itself take such a lock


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
