"""An HTTP/1.1 proxy on loopback that records requests, and lets a test put faults between a client and a server.

A rule is a function of the request. It returns a response, or None to have the request passed on:

    proxy.rule = lambda request: Response(503) if request.method == "DELETE" else None

Inside a rule, change the request before it is passed on, or call `proxy.forward(request)` and change its response.
Raise `Reset` to break the connection, block to hold the request, or keep it and `forward` it later from any thread.
"""

import http.client
import socket
import ssl
import struct
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness.servers import HOST
from harness.waiting import wait_for

# These describe one connection, or a framing that the proxy does anew.
HOP_HEADERS = {"connection", "content-length", "expect", "keep-alive", "transfer-encoding"}


@dataclass
class Response:
    status: int = 200
    body: bytes = b""
    # Names are in lower case.
    headers: dict[str, str] = field(default_factory=dict)
    # Breaks the connection after this many bytes of the body.
    cut_after: int | None = None


@dataclass
class Request:
    method: str
    # The path and query as they were sent.
    target: str
    # Names are in lower case. Host stays the proxy's own, so a signature holds.
    headers: dict[str, str]
    body: bytes
    # What the client was told, if anything.
    response: Response | None = None

    @property
    def path(self) -> str:
        return unquote(self.target.partition("?")[0])

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    def set_query(self, query: dict[str, str]) -> None:
        self.target = f"{self.target.partition('?')[0]}?{urlencode(query, quote_via=quote)}"

    def sign(self, access_key: str, secret_key: str, region: str = "us-east-1", service: str = "s3") -> None:
        """Signs it again with SigV4, as is needed after a change."""
        stale = {"authorization", "x-amz-content-sha256", "x-amz-date", "x-amz-security-token"}
        headers = {name: value for name, value in self.headers.items() if name not in stale | HOP_HEADERS}
        signed = AWSRequest(self.method, f"http://{headers['host']}{self.target}", headers, self.body)
        signer = S3SigV4Auth if service == "s3" else SigV4Auth
        signer(Credentials(access_key, secret_key), service, region).add_auth(signed)
        self.headers = {name.lower(): value for name, value in signed.headers.items()}


Rule = Callable[[Request], Response | None]


class Reset(Exception):
    """Raised by a rule: the client gets a TCP reset in place of a response."""


class Hold:
    """A rule that holds the first request that matches, until `release`. Leaving a `with` block releases it."""

    def __init__(self, matches: Callable[[Request], object]) -> None:
        self.request: Request | None = None
        self._matches, self._first, self._released = matches, threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __call__(self, request: Request) -> None:
        if self._matches(request) and self._first.acquire(blocking=False):
            self.request = request
            self._released.wait()

    def wait_for_request(self) -> Request:
        return wait_for("a request to hold", lambda: self.request)

    def release(self) -> None:
        self._released.set()


def first(count: int, matches: Callable[[Request], object], rule: Rule) -> Rule:
    """Applies `rule` to the first `count` requests that match."""
    turns = threading.Semaphore(count)
    return lambda request: rule(request) if matches(request) and turns.acquire(blocking=False) else None


def reset(_: Request) -> Response:
    raise Reset


class HttpProxy:
    """Serves inside a `with` block, which fails if a rule did. With no `upstream`, it is a mock that rules answer."""

    def __init__(
        self,
        upstream: str | None = None,
        rule: Rule | None = None,
        record: bool = True,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.upstream, self.rule, self.record = upstream, rule, record
        self.requests: list[Request] = []
        self._failures: list[str] = []
        self._idle: list[http.client.HTTPConnection] = []
        self._server = _Server(self)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for client in list(self._server.clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        for connection in list(self._idle):
            connection.close()
        assert not self._failures, f"a rule of the proxy failed:\n{self._failures[0]}"

    @contextmanager
    def applying(self, rule: Rule) -> Iterator[None]:
        previous, self.rule = self.rule, rule
        try:
            yield
        finally:
            self.rule = previous

    def forward(self, request: Request) -> Response:
        """Sends a request to the real server. Raises `Reset` if that does not answer."""
        assert self.upstream, f"no rule answered {request.method} {request.target}"
        # The server may have closed an idle connection.
        with suppress(IndexError, Reset):
            return self._exchange(self._idle.pop(), request)
        return self._exchange(http.client.HTTPConnection(urlsplit(self.upstream).netloc), request)

    def _exchange(self, connection: http.client.HTTPConnection, request: Request) -> Response:
        try:
            connection.putrequest(request.method, request.target, skip_host=True, skip_accept_encoding=True)
            for name, value in request.headers.items():
                if name not in HOP_HEADERS:
                    connection.putheader(name, value)
            if request.body or request.method in ("POST", "PUT") or "content-length" in request.headers:
                connection.putheader("content-length", str(len(request.body)))
            connection.endheaders(request.body)
            reply = connection.getresponse()
            response = Response(reply.status, reply.read(), _lower_case(reply.headers))
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise Reset from error
        self._idle.append(connection)
        return response

    def _answer(self, request: Request) -> Response:
        if self.record:
            self.requests.append(request)
        rule = self.rule
        try:
            request.response = (rule(request) if rule else None) or self.forward(request)
        except Reset:
            raise
        except Exception:
            self._failures.append(traceback.format_exc())
            request.response = Response(400, b"a rule of the proxy failed")
        return request.response


def _lower_case(headers: Message) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items()}


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, proxy: HttpProxy) -> None:
        super().__init__((HOST, 0), _Handler)
        self.proxy = proxy
        self.clients: set[socket.socket] = set()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.clients.add(self.connection)
        try:
            super().handle()
        except Reset:
            # A linger of zero makes closing send a reset.
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        except OSError:
            pass  # The client has gone.
        finally:
            self.server.clients.discard(self.connection)

    def log_message(self, format: str, *args: object) -> None:
        pass

    def relay(self) -> None:
        # Not self.path, in which a leading // has become one slash.
        request = Request(self.command, self.requestline.split()[1], _lower_case(self.headers), self.read_body())
        response = self.server.proxy._answer(request)
        is_head = request.method == "HEAD"
        length = response.headers.get("content-length", 0) if is_head else len(response.body)
        lines = [f"HTTP/1.1 {response.status} {http.client.responses.get(response.status, 'Unknown')}"]
        lines += [f"{name}: {value}" for name, value in response.headers.items() if name.lower() not in HOP_HEADERS]
        head = "\r\n".join([*lines, f"content-length: {length}", "", ""]).encode("latin-1")
        self.wfile.write(head if is_head else head + response.body[: response.cut_after])
        if response.cut_after is not None:
            raise Reset

    do_DELETE = do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = relay

    def read_body(self) -> bytes:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        while self.rfile.readline().strip():
            pass  # Trailers.
        return b"".join(chunks)
