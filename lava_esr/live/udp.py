"""Events over UDP in faery's format t64_x16_y16_on8, which is the bytes of the event array."""

import ipaddress
import math
import socket
import sys
import time
from collections.abc import Iterator
from threading import Event
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from lava_esr.errors import InputError
from lava_esr.events.array import EVENT_DTYPE, Events, Size, as_events, check_size
from lava_esr.live.feeds import POLL_S, ConnectionLostError, Feed

LOOPBACK = "127.0.0.1"
RECEIVE_BUFFER_BYTES = 1 << 25  # the system may grant less
ETHERNET_EVENTS = 100  # a datagram fits a 1,500-byte frame
LOOPBACK_EVENTS = 700 if sys.platform == "darwin" else 5000
LAST_READS_S = 0.25
SO_MEMINFO, MEMINFO_DROPS = 55, 8  # Linux's counters of a socket, which Python has no names for


def _open(url: str) -> tuple[socket.socket, Any]:
    """A socket and the address in udp://HOST:PORT. Without a host, that is loopback."""
    try:
        parts = urlsplit(url)
        if parts.port is None:
            raise ValueError("it has no port")
        found = socket.getaddrinfo(parts.hostname or LOOPBACK, parts.port, type=socket.SOCK_DGRAM)
    except (ValueError, OSError) as error:
        raise InputError(f"{url} is not an address ({error}); write it as udp://HOST:PORT") from error
    family, kind, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    return socket.socket(family, kind), address


class UdpFeed(Feed):
    """Listens at `url`. A datagram that is not whole events on the sensor is counted and ignored."""

    def __init__(self, url: str, size: Size) -> None:
        self.size = check_size(size)
        self._socket, address = _open(url)
        try:
            self._socket.bind(address)
        except OSError as error:
            self._socket.close()
            raise InputError(
                f"cannot listen at {url} ({error.strerror}); give a free port of this machine"
            ) from error
        self._socket.setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES if sys.platform == "linux" else 1 << 22
        )
        self._socket.settimeout(POLL_S)
        self._host, self.port = self._socket.getsockname()[:2]
        self.url = (
            f"udp://[{self._host}]:{self.port}" if ":" in self._host else f"udp://{self._host}:{self.port}"
        )

    def hears(self, address: Any) -> bool:
        """Whether what is sent to a socket's `address` plainly arrives here."""
        ours, theirs = ipaddress.ip_address(self._host), ipaddress.ip_address(address[0])
        return address[1] == self.port and (theirs == ours or (ours.is_unspecified and theirs.is_loopback))

    def packets(self, stop: Event) -> Iterator[Events]:
        """After `stop`, what has already arrived is still read, for a bounded time."""
        deadline = math.inf
        while time.monotonic() < deadline:
            if stop.is_set():
                deadline = min(deadline, time.monotonic() + LAST_READS_S)
            try:
                packet = as_events(
                    np.frombuffer(bytearray(self._socket.recv(1 << 16)), EVENT_DTYPE), self.size
                )
            except TimeoutError:
                if stop.is_set():
                    return
                continue
            except ValueError:
                self.bad_packets += 1
                continue
            yield packet

    def lost_packets(self) -> int:
        if sys.platform != "linux":
            return 0
        counters = self._socket.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 4 * (MEMINFO_DROPS + 1))
        return int.from_bytes(counters[4 * MEMINFO_DROPS :], sys.byteorder)

    def close(self) -> None:
        self._socket.close()


class UdpSink:
    """Sends to `url`, whether or not anything listens there."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._socket, self.address = _open(url)
        local = ipaddress.ip_address(self.address[0]).is_loopback
        self._datagram_bytes = (LOOPBACK_EVENTS if local else ETHERNET_EVENTS) * EVENT_DTYPE.itemsize

    def send(self, events: Events) -> None:
        data = events.view(np.uint8).data
        try:
            for start in range(0, len(data), self._datagram_bytes):
                self._socket.sendto(data[start : start + self._datagram_bytes], self.address)
        except OSError as error:
            raise ConnectionLostError(
                f"cannot send to {self._url} ({error.strerror}); check the network"
            ) from error

    def close(self) -> None:
        self._socket.close()
