"""Small servers on the loopback interface: a counting proxy, a website and a model hub."""

import http.client
import json
import os
import re
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from hashlib import sha1
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

HOST = "127.0.0.1"


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def handle_error(self, request, address):
        """Clients hang up on answers that they no longer want."""


@contextmanager
def serving(handler, kind=Server, **attributes):
    with kind((HOST, 0), handler) as server:
        server.port = server.server_address[1]
        server.url = f"http://{HOST}:{server.port}"
        vars(server).update(attributes)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, body=b"", headers=(), cut=None):
        """With `cut`, the connection drops after that many bytes of the body."""
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:cut])
        self.close_connection |= cut is not None

    def answer_range(self, data, headers=(), cut=None):
        """`cut` is an offset in `data`."""
        asked = re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if not asked:
            return self.answer(200, data, headers, cut)
        start, stop = int(asked[1]), min(int(asked[2]) + 1, len(data))
        if start >= len(data):
            return self.answer(416)
        headers = {**dict(headers), "Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}
        cut = max(cut - start, 0) if cut is not None and cut < stop else None
        return self.answer(206, data[start:stop], headers, cut)

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *arguments):
        pass


class Request(NamedTuple):
    method: str
    target: str
    number: int

    @property
    def is_listing(self):
        return bool(re.search(r"list-type=2|comp=list|LISTSTATUS|/o\?(?!.*name=)", self.target))

    @property
    def is_change(self):
        return self.method not in ("GET", "HEAD")


class Proxy(Server):
    """Relays to the port `upstream`, and counts.

    Attributes:
        delay: Seconds that each request waits.
        fault: Takes a `Request`, and may return a status to answer with, "drop" to break the
            answer off halfway, or "lose" to carry the request out and then hang up.
        peak: The most requests that were in flight.
        downloaded: The bytes of all answers but listings.
    """

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.lock, self.in_flight = threading.Lock(), 0
        self.reset()

    def reset(self, delay=0, fault=lambda request: None):
        self.delay, self.fault = delay, fault
        self.requests, self.downloaded, self.peak = [], 0, 0

    @property
    def listings(self):
        return [request for request in self.requests if request.is_listing]


class Relay(Handler):
    upstream = None

    def relay(self):
        proxy, body = self.server, self.body()
        with proxy.lock:
            request = Request(self.command, unquote(self.path), len(proxy.requests))
            proxy.requests.append(request)
            proxy.in_flight += 1
            proxy.peak = max(proxy.peak, proxy.in_flight)
            fault = proxy.fault(request)
        try:
            time.sleep(proxy.delay)
            status, data, headers = (fault, b"", {}) if isinstance(fault, int) else self.ask(body)
        finally:
            with proxy.lock:
                proxy.in_flight -= 1
        with proxy.lock:
            proxy.downloaded += 0 if request.is_listing else len(data)
        if fault == "lose" or (fault == "drop" and not data):
            self.close_connection = True
        else:
            self.answer(status, data, headers, len(data) // 2 if fault == "drop" else None)

    def ask(self, body):
        dropped = ("expect", "transfer-encoding", "connection")
        headers = {key: value for key, value in self.headers.items() if key.lower() not in dropped}
        for is_last in False, True:  # the server may have closed an idle connection
            self.upstream = self.upstream or http.client.HTTPConnection(HOST, self.server.upstream)
            try:
                self.upstream.request(self.command, self.path, body or None, headers)
                answer = self.upstream.getresponse()
                break
            except ConnectionError:
                self.upstream = None
                if is_last:
                    raise
        kept = {
            key.title(): value for key, value in answer.getheaders() if key.lower() not in dropped
        }
        return answer.status, answer.read(), kept

    def finish(self):
        super().finish()
        if self.upstream:
            self.upstream.close()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


def proxy_to(port):
    return serving(Relay, Proxy, upstream=port)


class Website(Handler):
    """Serves `server.files` by path and query, in ranges if `server.has_ranges`.

    The first `server.cuts` answers break off at the byte `server.cut`.
    """

    def do_GET(self):
        server = self.server
        if self.headers["Authorization"] != getattr(server, "authorization", None):
            return self.answer(401, str(self.headers["Authorization"]).split()[-1].encode())
        if (data := server.files.get(self.path)) is None:
            return self.answer(404)
        if isinstance(data, int):
            return self.answer(data, f"No entry for {self.path}".encode())
        headers = {"ETag": f'"{sha1(data).hexdigest()}"'}
        is_cut = server.cuts > 0 and self.headers["Range"] != "bytes=0-0"
        server.cuts -= is_cut
        answer = self.answer_range if server.has_ranges else lambda *rest: self.answer(200, *rest)
        return answer(data, headers, server.cut if is_cut else None)


class Hub(Handler):
    """The Hub's API for the data set `me/data`. `server.commits` has each one's files."""

    def do_GET(self):
        url, commits = urlsplit(self.path), self.server.commits
        route = r"(?:/api)?/datasets/me/data(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        if not (found := re.fullmatch(route, url.path)):
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        kind, path = found[1], unquote(found[3] or "")
        number = len(commits) - 1 if found[2] in (None, "main") else int(found[2])
        files = commits[number]
        if kind == "resolve":
            if path not in files:
                return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
            return self.answer_range(files[path])
        folders = {name[: at.start()] for name in files for at in re.finditer("/", name)}
        if kind == "tree" and path and path not in folders:
            return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        if kind == "tree":
            start, is_flat = path and f"{path}/", "recursive=true" in url.query.lower()
            names = [name for name in sorted({*files, *folders}) if name.startswith(start)]
            names = [name for name in names if is_flat or "/" not in name[len(start) :]]
        else:
            return self.answer(200, json.dumps({"id": "me/data", "sha": f"{number:040}"}).encode())
        listed = [
            {
                "type": "file" if name in files else "directory",
                "path": name,
                "size": len(files.get(name, b"")),
                "oid": sha1(files.get(name, b"")).hexdigest(),
            }
            for name in names
        ]
        return self.answer(200, json.dumps(listed).encode())


def free_ports(count):
    """Below the range that the system gives to clients."""
    ports = []
    while len(ports) < count:
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port := next(_PORTS)))
            ports.append(port)
    return ports


# SeaweedFS names socket files after its ports, so these must differ even between namespaces.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = iter(range(21000 + 50 * (_WORKER % 32), 22700))
