"""Messages of any size over Lava's ports, which carry arrays of one fixed shape.

A message takes as many slots as it needs, and a full channel blocks its sender, so none is cut or dropped.
None ends a stream.
"""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lava_esr.errors import BackendError, InputError
from lava_esr.events.array import MAX_TIME_US, Events, Size, index_at, no_events
from lava_esr.events.stream import EventStream
from lava_esr.lava_import import importing_lava

with importing_lava():
    from lava.magma.core.model.py.ports import PyInPort, PyOutPort
    from lava.magma.core.model.py.type import LavaPyType

SLOT_BYTES = 1 << 17
SHAPE = (SLOT_BYTES,)
PACKETS_IN = LavaPyType(PyInPort.VEC_DENSE, np.uint8)
PACKETS_OUT = LavaPyType(PyOutPort.VEC_DENSE, np.uint8)
END_US = MAX_TIME_US + 1

_MARK = b"lava-esr"
_HEADER_BYTES = len(_MARK) + 8


class EventPacket(NamedTuple):
    """Part of a sorted stream from a sensor of `size`. No later packet holds an event before `until_us`."""

    events: Events
    size: Size
    until_us: int


def event_packets(stream: EventStream) -> Iterator[EventPacket]:
    """A packet for each chunk, and then an empty one that marks the end: the items of a `Source`."""
    for events in stream:
        if len(events):
            yield EventPacket(events, stream.size, int(events["t"][-1]))
    yield EventPacket(no_events(), stream.size, END_US)


class PacketReader:
    """Cuts a stream of packets at the times that its reader asks for."""

    def __init__(self, packets: Iterable[EventPacket]) -> None:
        self._packets = iter(packets)
        self._rest = next(self._packets, None)
        self.size = self._rest.size if self._rest else None

    def before(self, t_us: int) -> Iterator[EventPacket]:
        """Every event before `t_us` that has not been given yet. It waits until all of them have come."""
        while self._rest:
            events, size, until_us = self._rest
            cut = index_at(events, t_us)
            self._rest = EventPacket(events[cut:], size, until_us)
            yield EventPacket(events[:cut], size, min(t_us, until_us))
            if until_us >= t_us or cut < len(events):
                return
            self._rest = later = next(self._packets, None)
            if later and len(later.events) and later.events["t"][0] < until_us:
                raise InputError(
                    f"an event at {later.events['t'][0]} µs came after a packet that was complete up to "
                    f"{until_us} µs; send events in time order"
                )


def send(port: Any, message: object) -> None:
    """Send any object that can be pickled on a `PACKETS_OUT` port."""
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    padding = bytes(-(_HEADER_BYTES + len(data)) % SLOT_BYTES)
    slots = np.frombuffer(b"".join([_MARK, len(data).to_bytes(8, "little"), data, padding]), np.uint8)
    for slot in slots.reshape(-1, SLOT_BYTES):
        port.send(slot)


def receive(port: Any) -> Any:
    """The next message. On a port that nothing is connected to, the stream has already ended."""
    if not port.csp_ports:
        return None
    channel, *others = port.csp_ports
    if others:
        raise BackendError(
            f"port {channel.name} has several senders, whose bytes Lava would add up; connect one"
        )
    slots = [channel.recv()]
    header = slots[0][:_HEADER_BYTES].tobytes()
    if not header.startswith(_MARK):
        raise BackendError(f"port {channel.name} got an array that is no message; send with packets.send")
    end = _HEADER_BYTES + int.from_bytes(header[len(_MARK) :], "little")
    slots += [channel.recv() for _ in range(SLOT_BYTES, end, SLOT_BYTES)]
    return pickle.loads(np.concatenate(slots).data[_HEADER_BYTES:end])


def messages(port: Any) -> Iterator[Any]:
    """Every message on a `PACKETS_IN` port, to the stream's end. Any other data raises `BackendError`."""
    while (message := receive(port)) is not None:
        yield message


def send_all(port: Any, stream: Iterable[object]) -> None:
    """Send every message on a `PACKETS_OUT` port, then end the stream. A None raises `BackendError`."""
    for message in stream:
        if message is None:
            raise BackendError("a stream holds None, which would end it early; wrap it, as in a tuple")
        send(port, message)
    send(port, None)
