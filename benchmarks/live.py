"""Replay over loopback UDP through `lava-esr live`, timed from outside it.

    python -m benchmarks.live [--seconds 600] [--model NAME] [--rate 1e6]

Events at 346x260 are stamped with this machine's clock and sent every half millisecond. An output event's
latency is the time at which it comes back, less its timestamp and the model's delay. So it includes the
sender's batching and both trips through the network stack. Sender and receiver share the cores with `live`.
"""

import argparse
import json
import select
import signal
import socket
import subprocess
import sys
import time

import numpy as np

import lava_esr
from benchmarks.streams import SIZE, moving_edges
from lava_esr.events.array import EVENT_DTYPE, concatenate, index_at
from lava_esr.live.udp import UdpSink
from netx_models import DEFAULT

TICK_US, LOOP_US, BIN_US = 500, 2_000_000, 50


def now_us() -> int:
    return time.monotonic_ns() // 1000


def bound_socket() -> socket.socket:
    receiver = socket.socket(type=socket.SOCK_DGRAM)
    receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 25)
    receiver.bind(("127.0.0.1", 0))
    return receiver


class LatencySink:
    """Counts what comes back, by latency. A datagram's events all count as late as its earliest."""

    def __init__(self, delay_us: int) -> None:
        self.socket, self.delay_us = bound_socket(), delay_us
        self.counts = np.zeros(10**6 // BIN_US, np.int64)
        self.untimed = 0

    def listen(self, until_us: int, timed: bool = True) -> None:
        while select.select([self.socket], [], [], max(until_us - now_us(), 0) / 1e6)[0]:
            events = np.frombuffer(self.socket.recv(1 << 16), EVENT_DTYPE)
            latency_us = now_us() - int(events["t"][0]) - self.delay_us
            if timed:
                self.counts[min(max(-(-latency_us // BIN_US), 0), len(self.counts) - 1)] += len(events)
            else:
                self.untimed += len(events)

    def latency_ms(self, fraction: float) -> float:
        totals = np.cumsum(self.counts)
        return np.searchsorted(totals, fraction * totals[-1]) * BIN_US / 1000


def replay(url: str, meter: LatencySink, seconds: float, rate: float) -> int:
    scene = moving_edges(int(rate * LOOP_US / 1e6), SIZE, rate).events
    edges = [index_at(scene, t_us) for t_us in range(0, LOOP_US + 1, TICK_US)]
    sink, sent, start_us = UdpSink(url), 0, now_us()
    for tick in range(int(seconds * 1e6 / TICK_US)):
        loops, place = divmod(tick, LOOP_US // TICK_US)
        packet = concatenate([scene[edges[place] : edges[place + 1]]])
        packet["t"] += start_us + loops * LOOP_US
        meter.listen(start_us + (tick + 1) * TICK_US)
        sink.send(packet)
        sent += len(packet)
    sink.close()
    return sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=1e6)
    parser.add_argument("--model", default=DEFAULT)
    arguments, passed_on = parser.parse_known_args()
    meter = LatencySink(lava_esr.load(arguments.model).delay_us)
    with bound_socket() as probe:
        url = f"udp://:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "lava_esr", "live", url, f"udp://:{meter.socket.getsockname()[1]}"]
    command += ["--size", f"{SIZE[0]}x{SIZE[1]}", "--model", arguments.model, "--json", *passed_on]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as live:
        try:
            if "listening" not in (line := live.stderr.readline()):
                sys.exit(line)
            sent = replay(url, meter, arguments.seconds, arguments.rate)
        finally:
            live.send_signal(signal.SIGINT)
        while live.poll() is None:  # the last events wait for the end of the stream, and are not timed
            meter.listen(now_us() + 100_000, timed=False)
        figures = json.loads(live.stdout.read())
    back = int(meter.counts.sum()) + meter.untimed
    print(f"{arguments.model}, {arguments.seconds:g} s: {sent:,} events sent, {back:,} finer ones came back")
    print(
        f"lost on the way in {sent - figures['received']:,}, dropped {figures['dropped']:,}, "
        f"late {figures['late']:,}, lost on the way out {figures['sent'] - back:,}"
    )
    spread = ", ".join(f"p{share:g} {meter.latency_ms(share / 100):.2f}" for share in (50, 99, 99.9, 100))
    print(f"latency beyond the model's {meter.delay_us / 1000:g} ms: {spread} ms")
    print(f"inside live alone: p99 {figures['latency_p99_ms']:.2f} ms")


if __name__ == "__main__":
    main()
