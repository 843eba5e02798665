import signal
import subprocess
import sys


def _hear_signals():
    """The test run itself may ignore them, as under nohup."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def started(arguments, **options):
    """The command in a process of its own."""
    defaults = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "preexec_fn": _hear_signals,
    }
    return subprocess.Popen([sys.executable, "-m", "lava_esr", *arguments], **defaults | options)
