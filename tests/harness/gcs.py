"""A mock of one Google Cloud Storage bucket, with as much of the JSON API as icesweep and PyArrow use.

The packaged emulator has no paging, preconditions or authentication. PyArrow reaches this mock through Google's own
C++ client, which is a check on its answers.
"""

import itertools
import json
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email import message_from_bytes
from email.message import Message
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

from harness.http_proxy import HttpProxy, Request, Response

TOKEN = "ya29.not-a-real-token"
_generations = itertools.count(1_700_000_000_000_000)


@dataclass
class Object:
    contents: bytes
    generation: int = field(default_factory=lambda: next(_generations))
    time: str = field(default_factory=lambda: f"{datetime.now(UTC).isoformat(timespec='milliseconds')[:-6]}Z")


def answer(document: object, status: int = 200) -> Response:
    return Response(status, json.dumps(document).encode(), {"content-type": "application/json; charset=UTF-8"})


def error(status: int, reason: str, message: str) -> Response:
    errors = [{"domain": "global", "reason": reason, "message": message}]
    return answer({"error": {"code": status, "message": message, "errors": errors}}, status)


def parts_of(request: Request) -> list[tuple[Message, bytes]]:
    """The headers and body of each part of a multipart request."""
    whole = message_from_bytes(f"content-type: {request.headers['content-type']}\r\n\r\n".encode() + request.body)
    return [(part, cast(bytes, part.get_payload(decode=True))) for part in cast(list[Message], whole.get_payload())]


class _WholeFile(PyArrowFile):
    def open(self, seekable: bool = True) -> Any:
        with cast(pa.NativeFile, super().open(seekable=False)) as file:
            return pa.BufferReader(file.read(len(self)))


class WholeFileIO(PyArrowFileIO):
    """PyArrow's seekable files send a request while they hold the GIL, which the mock needs in order to answer."""

    def new_input(self, location: str) -> PyArrowFile:
        scheme, bucket, path = self.parse_location(location)
        return _WholeFile(location, path, self.fs_by_scheme(scheme, bucket))


class GcsBucket(HttpProxy):
    """Serves inside a `with` block. A `server` is `self.server`, or the URL of a proxy in front of it."""

    batch_size = 100
    secret_property, secret = "gcs.oauth2.token", TOKEN

    def __init__(self) -> None:
        super().__init__(rule=self._serve, record=False)
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.server, self.url = self.url, f"gs://{self.name}"
        expiry = {"gcs.oauth2.token-expires-at": str(int(time.time() + 3600) * 1000)}
        self.writer_properties = self.properties(self.server) | expiry | {"py-io-impl": f"{__name__}.WholeFileIO"}
        self.accepts: Callable[[str], object] = lambda token: token == TOKEN
        self.page_size = 1000
        self.bytes_per_rewrite = 1 << 20
        # Deleting one of these is refused, as under a retention policy.
        self.retained: set[str] = set()
        self._objects: dict[str, Object] = {}
        self._uploads: dict[str, tuple[str, bytearray]] = {}
        self._exists, self._lock = True, threading.Lock()

    def properties(self, server: str) -> dict[str, str]:
        return {"gcs.service.host": server, "gcs.oauth2.token": TOKEN}

    def put(self, key: str, contents: bytes) -> None:
        self._objects[key] = Object(contents)

    def get(self, key: str) -> bytes:
        return self._objects[key].contents

    def delete(self, key: str) -> None:
        del self._objects[key]

    def names(self) -> set[str]:
        return set(self._objects)

    def drop(self) -> None:
        self._exists = False

    def _serve(self, request: Request) -> Response:
        if not self.accepts(request.headers.get("authorization", "").removeprefix("Bearer ")):
            return error(401, "authError", "Invalid Credentials")
        if request.method == "POST" and "content-length" not in request.headers and not request.body:
            return Response(411, b"POST requests require a Content-length header.")
        with self._lock:
            return self._route(request)

    def _route(self, request: Request) -> Response:
        # A name is one segment, so a slash in it must be encoded.
        match request.method, [unquote(part) for part in urlsplit(request.target).path.split("/")[1:]]:
            case "POST", ["batch", "storage", "v1"]:
                return self._batch(request)
            case "PUT", ["resumable", upload]:
                return self._continue_upload(request, upload)
            case "DELETE", ["resumable", upload]:
                del self._uploads[upload]
                return Response(499)
            case _, ["storage", "v1", "b", bucket, *rest] | [
                "upload" | "download",
                "storage",
                "v1",
                "b",
                bucket,
                *rest,
            ]:
                if bucket != self.name or not self._exists:
                    return error(404, "notFound", "The specified bucket does not exist.")
                return self._route_in_bucket(request, rest)
        return Response(404, b"Not Found")

    def _route_in_bucket(self, request: Request, path: list[str]) -> Response:
        match request.method, path:
            case "GET", []:
                return answer({"kind": "storage#bucket", "id": self.name, "name": self.name})
            case "GET", ["o"]:
                return self._list(request.query)
            case "POST", ["o"] if request.path.startswith("/upload/"):
                return self._insert(request)
            case _, ["o", key, *_] if key not in self._objects:
                return error(404, "notFound", f"No such object: {self.name}/{key}")
            case "GET", ["o", key]:
                return self._read(request, key) if request.query.get("alt") == "media" else answer(self._resource(key))
            case "DELETE", ["o", key]:
                return self._unmet_condition(request, key) or self._remove(key)
            case "POST", ["o", source, "rewriteTo", "b", self.name, "o", key]:
                return self._unmet_condition(request, key) or self._rewrite(request, source, key)
        return Response(404, b"Not Found")

    def _resource(self, key: str) -> dict[str, Any]:
        found = self._objects[key]
        names = {"kind": "storage#object", "bucket": self.name, "name": key}
        # 64-bit numbers are strings.
        numbers = {"size": str(len(found.contents)), "generation": str(found.generation), "metageneration": "1"}
        return names | numbers | {"timeCreated": found.time, "updated": found.time}

    def _unmet_condition(self, request: Request, key: str) -> Response | None:
        generation = str(self._objects[key].generation if key in self._objects else 0)
        if request.query.get("ifGenerationMatch", generation) == generation:
            return None
        return error(412, "conditionNotMet", "At least one of the pre-conditions you specified did not hold.")

    def _list(self, query: dict[str, str]) -> Response:
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        is_prefix = {}
        for key in self._objects:
            if key.startswith(prefix) and key >= query.get("startOffset", ""):
                end = key.find(delimiter, len(prefix)) + 1 if delimiter else 0
                is_prefix[key[:end] or key] = end > 0
        after = bytes.fromhex(query.get("pageToken", "")).decode()
        names = sorted(name for name in is_prefix if name > after)
        page = names[: min(self.page_size, int(query.get("maxResults", 1000)))]
        listing = {
            "kind": "storage#objects",
            "nextPageToken": page != names and page[-1].encode().hex(),
            "prefixes": [name for name in page if is_prefix[name]],
            "items": [self._resource(name) for name in page if not is_prefix[name]],
        }
        # An empty field is left out, and so is one that the client did not select.
        selected = query.get("fields", ",".join(listing))
        return answer({name: value for name, value in listing.items() if value and name in selected})

    def _read(self, request: Request, key: str) -> Response:
        contents = self.get(key)
        headers = {"x-goog-generation": str(self._objects[key].generation)}
        if "range" not in request.headers:
            return Response(200, contents, headers)
        first, last = request.headers["range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(len(contents) - int(last), 0)
        part = contents[start : int(last) + 1 if first and last else None]
        return Response(
            206, part, headers | {"content-range": f"bytes {start}-{start + len(part) - 1}/{len(contents)}"}
        )

    def _insert(self, request: Request) -> Response:
        kind = request.query["uploadType"]
        assert kind in ("media", "resumable"), kind
        key = request.query.get("name") or json.loads(request.body)["name"]
        if refusal := self._unmet_condition(request, key):
            return refusal
        if kind == "resumable":
            upload = uuid.uuid4().hex
            self._uploads[upload] = key, bytearray()
            return Response(200, headers={"location": f"{self.server}/resumable/{upload}"})
        self.put(key, request.body)
        return answer(self._resource(key))

    def _continue_upload(self, request: Request, upload: str) -> Response:
        key, contents = self._uploads[upload]
        contents += request.body
        if request.headers["content-range"].endswith("/*"):
            return Response(308, headers={"range": f"bytes=0-{len(contents) - 1}"} if contents else {})
        self.put(key, bytes(contents))
        return answer(self._resource(key))

    def _remove(self, key: str) -> Response:
        if key in self.retained:
            return error(403, "retentionPolicyNotMet", f"Object '{self.name}/{key}' is subject to a retention policy")
        self.delete(key)
        return Response(204)

    def _rewrite(self, request: Request, source: str, key: str) -> Response:
        size = len(self.get(source))
        written = min(size, int(request.query.get("rewriteToken", 0)) + self.bytes_per_rewrite)
        progress = {"kind": "storage#rewriteResponse", "totalBytesRewritten": str(written), "objectSize": str(size)}
        if written < size:
            return answer(progress | {"done": False, "rewriteToken": str(written)})
        self.put(key, self.get(source))
        return answer(progress | {"done": True, "resource": self._resource(key)})

    def _batch(self, request: Request) -> Response:
        calls = parts_of(request)
        if len(calls) > self.batch_size:
            return error(400, "invalid", "A batch holds at most 100 calls.")
        body = b""
        for headers, call in calls:
            assert headers.get_content_type() == "application/http"
            method, target = call.decode().split()[:2]
            reply = self._route(Request(method, target, {}, b""))
            lines = ["--batch_answer", "Content-Type: application/http"]
            if "content-id" in headers:
                lines.append(f"Content-ID: <response-{headers['content-id'].strip('<>')}>")
            lines += ["", f"HTTP/1.1 {reply.status} {HTTPStatus(reply.status).phrase}"]
            lines += [f"Content-Length: {len(reply.body)}", "", ""]
            body += "\r\n".join(lines).encode() + reply.body + b"\r\n"
        return Response(200, body + b"--batch_answer--\r\n", {"content-type": "multipart/mixed; boundary=batch_answer"})
