"""A further day of logs, and a hook and a mail server on loopback."""

import json
from contextlib import contextmanager
from datetime import timedelta
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import StreamRequestHandler, TCPServer
from threading import Thread

import pyarrow as pa
import pyarrow.compute as pc

from fairrec_core.simulator.scenarios import SMALL


def next_day():
    """The last day's traffic of `finished` drawn anew, a day later. Its request ids hold the user's id."""
    world = SMALL.simulation.world()
    world.settings = world.settings.model_copy(update={"seed": 1})
    log = world.day(world.settings.days - 1)
    changed = {
        "time": pc.add(log["time"], timedelta(1)),
        "request_id": pc.binary_join_element_wise(log["user_id"], log["request_id"], "/"),
    }
    return pa.table(dict(zip(log.column_names, log.columns, strict=True)) | changed)


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.send_header("Location", self.server.url)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class _Mail(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        while (command := self.rfile.readline()[:4].upper()) not in (b"QUIT", b""):
            if command == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                content = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(message_from_bytes(content, policy=policy.default))
            self.wfile.write(b"250 done\r\n")
        self.wfile.write(b"221 bye\r\n")


@contextmanager
def _serving(server):
    server.received = []
    server.port = server.server_address[1]
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


def hook():
    """It answers with its `status`, and keeps each body in `received`."""
    server = HTTPServer(("127.0.0.1", 0), _Hook)
    server.url = f"http://127.0.0.1:{server.server_port}/secret-token"
    server.status = 200
    return _serving(server)


def mail_server():
    return _serving(TCPServer(("127.0.0.1", 0), _Mail))
