import socket
import sys
import threading
from contextlib import closing
from itertools import islice

import faery
import numpy as np
import pytest

from lava_esr.errors import InputError
from lava_esr.events.array import concatenate
from lava_esr.live.udp import UdpFeed, UdpSink
from tests.events.samples import assert_same_events, random_recording

RECORDING = random_recording(1000)


@pytest.fixture
def feed():
    with closing(UdpFeed("udp://:0", RECORDING.size)) as listening:
        yield listening


def test_it_listens_on_loopback_unless_told_otherwise(feed):
    assert feed._socket.getsockname()[0] == "127.0.0.1"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore::ResourceWarning")
def test_faery_is_heard_and_bad_datagrams_are_counted(feed):
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        for datagram in (b"hello", b"\x7f" * 13):
            other.sendto(datagram, ("127.0.0.1", feed.port))
    events = RECORDING.events.view(faery.EVENTS_DTYPE)
    faery.events_stream_from_array(events, RECORDING.size).to_udp(("127.0.0.1", feed.port))
    assert_same_events(concatenate(islice(feed.packets(threading.Event()), 10)), RECORDING.events)
    assert (feed.bad_packets, feed.lost_packets()) == (2, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a socket's losses")
def test_datagrams_that_overflow_the_socket_are_counted(feed):
    feed._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    with closing(UdpSink(f"udp://:{feed.port}")) as sink:
        for packet in np.array_split(RECORDING.events, 50):
            sink.send(packet)
    stop = threading.Event()
    threading.Timer(0.3, stop.set).start()
    heard = len(list(feed.packets(stop)))
    assert 0 < heard < 50 and heard + feed.lost_packets() == 50


def test_a_bad_or_busy_address_is_named(feed):
    for url, cause in (("udp://127.0.0.1", "no port"), (f"udp://:{feed.port}", "free port")):
        with pytest.raises(InputError, match=cause):
            UdpFeed(url, RECORDING.size)
