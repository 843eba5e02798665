"""A live picture of the output for a browser on this machine. It costs nothing until someone looks."""

import io
import secrets
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lava_esr.events.array import Events, Size, concatenate
from lava_esr.live.udp import LOOPBACK
from lava_esr.report.sheet import Sheet, count_events, signed_counts

FPS = 25
WINDOW_US = 1_000_000 // FPS
MAX_PACKETS = 1000
PAGE = b'<!doctype html><title>lava-esr</title><body style="margin:0;background:#101218"><img src="frames">'


class Viewer:
    """Serves the latest events at `url`, whose random path keeps other users and web pages out."""

    def __init__(self, size: Size) -> None:
        self._size, self._sheet = size, Sheet({"live": size})
        self._recent: deque[Events] = deque(maxlen=MAX_PACKETS)
        self._closed = threading.Event()
        path, viewer = f"/{secrets.token_urlsafe(12)}/", self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if self.path not in (path, f"{path}frames"):
                    return self.send_error(404)
                page = self.path == path
                self.send_response(200)
                self.send_header(
                    "Content-Type", "text/html" if page else "multipart/x-mixed-replace; boundary=frame"
                )
                self.end_headers()
                with suppress(OSError):  # the tab was closed
                    self.wfile.write(PAGE if page else b"--frame\r\n")
                    while not (page or viewer._closed.wait(1 / FPS)):
                        self.wfile.write(
                            b"Content-Type: image/png\r\n\r\n" + viewer.picture() + b"\r\n--frame\r\n"
                        )

            def log_message(self, *arguments: object) -> None:
                pass

        self._server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        self.url = f"http://{LOOPBACK}:{self._server.server_port}{path}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def send(self, events: Events) -> None:
        if len(events):
            self._recent.append(events)
            while self._recent[0]["t"][-1] < events["t"][-1] - WINDOW_US:
                self._recent.popleft()

    def picture(self) -> bytes:
        png = io.BytesIO()
        counts = count_events(concatenate(self._recent.copy()), self._size)
        self._sheet.draw([signed_counts(counts)]).save(png, "PNG", compress_level=1)
        return png.getvalue()

    def close(self) -> None:
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
