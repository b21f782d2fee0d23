"""A small HTTP server on loopback, shared by the fakes of outside services."""

import json
import threading
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """A dict or list is sent as JSON, and any other iterable of bytes piece by piece."""

    body: dict | list | str | bytes | Iterable[bytes] = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Server:
    url: str
    port: int
    requests: list[Request]


@contextmanager
def serve(handler, tls=None):
    """Answer each `Request` with `handler(request)`, a `Reply`, or hang up if it is `None`."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            target = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            query = dict(parse_qsl(target.query, keep_blank_values=True))
            request = Request(self.command, target.path, query, self.headers, body)
            requests.append(request)
            if (reply := handler(request)) is not None:
                with suppress(ConnectionError):  # Clients that enforce a cap hang up early.
                    self.send(reply)

        def send(self, reply):
            body, headers = reply.body, dict(reply.headers)
            if isinstance(body, dict | list):
                body = json.dumps(body)
                headers.setdefault("Content-Type", "application/json")
            if isinstance(body, str):
                body = body.encode("utf-8")
            if isinstance(body, bytes):
                headers.setdefault("Content-Length", str(len(body)))
                body = [body]
            self.send_response(reply.status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for piece in body if self.command != "HEAD" else ():
                self.wfile.write(piece)

        do_GET = do_HEAD = do_POST = answer

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
            yield Server(url, server.server_port, requests)
        finally:
            server.shutdown()
            thread.join()
