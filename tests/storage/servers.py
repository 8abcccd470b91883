"""Servers on the loopback interface."""

import re
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

HOST = "127.0.0.1"


@contextmanager
def serving(handler, **attributes):
    with socketserver.ThreadingTCPServer((HOST, 0), handler) as server:
        server.daemon_threads = True
        server.url = f"http://{HOST}:{server.server_address[1]}"
        vars(server).update(attributes)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Proxy(socketserver.BaseRequestHandler):
    """Relays to `server.port`, and notes the ranges asked for.

    While `server.drops` is positive, it hangs up after `server.drop_after` bytes of an answer.
    """

    def handle(self):
        server, client, answered = self.server, self.request, 0
        with socket.create_connection((HOST, server.port)) as upstream, suppress(ConnectionError):
            while True:
                source = select.select([client, upstream], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is client:
                    ranges = re.findall(rb"(?i)\nrange: bytes=(\d+)-(\d+)", data)
                    server.ranges += [(int(first), int(last) + 1) for first, last in ranges]
                    answered = 0
                elif (answered := answered + len(data)) > server.drop_after and server.drops > 0:
                    server.drops -= 1
                    return
                (upstream if source is client else client).sendall(data)


class Website(BaseHTTPRequestHandler):
    """Serves `server.files`, in ranges if `server.has_ranges`, and no byte past `server.cut`."""

    def do_HEAD(self):
        if (data := self.server.files.get(self.path)) is None:
            self.send_error(404)
            return b""
        asked = self.server.has_ranges and re.match(
            r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""
        )
        start, stop = (int(asked[1]), int(asked[2]) + 1) if asked else (0, len(data))
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(data[start:stop])))
        self.end_headers()
        return data[: self.server.cut][start:stop]

    def do_GET(self):
        with suppress(ConnectionError):
            self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass
