"""What an S3 request asks for, and rules for `HttpProxy` that make an S3 server behave like a stranger one."""

import base64
import hashlib
import re
from collections.abc import Callable
from html import escape, unescape
from typing import Any
from urllib.parse import unquote_plus

from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

from harness.http_proxy import HttpProxy, Request, Response, Rule
from harness.minio import ACCESS_KEY, SECRET_KEY

KEY_ELEMENT = re.compile(r"<Key>(.*?)</Key>", re.DOTALL)
LISTED_ENTRY = re.compile(r"<Contents>.*?<Key>(.*?)</Key>.*?</Contents>", re.DOTALL)


def key_of(request: Request) -> str:
    """Of a path-style request."""
    return request.path[1:].partition("/")[2]


def is_list(request: Request) -> bool:
    return request.method == "GET" and "list-type" in request.query


def is_read(request: Request) -> bool:
    return request.method in ("GET", "HEAD") and not is_list(request)


def is_bulk_delete(request: Request) -> bool:
    return request.method == "POST" and "delete" in request.query


def is_delete(request: Request) -> bool:
    return is_bulk_delete(request) or (request.method == "DELETE" and "uploadId" not in request.query)


def is_write(request: Request) -> bool:
    return not (is_list(request) or is_read(request) or is_delete(request))


def is_copy(request: Request) -> bool:
    return "x-amz-copy-source" in request.headers


def keys_to_delete(request: Request) -> list[str]:
    if is_bulk_delete(request):
        return [unescape(key) for key in KEY_ELEMENT.findall(request.body.decode())]
    return [key_of(request)] if is_delete(request) else []


def error(status: int, code: str) -> Response:
    body = f"<Error><Code>{code}</Code><Message>injected by a test</Message></Error>"
    return Response(status, body.encode(), {"content-type": "application/xml"})


def slow_down(_: Request) -> Response:
    return error(503, "SlowDown")


def forward_changed(proxy: HttpProxy, request: Request, body: bytes | None = None) -> Response:
    """Passes on a request whose target or headers were changed. The proxy's record keeps the body that came."""
    changed = Request(request.method, request.target, dict(request.headers), request.body if body is None else body)
    if body is not None:
        changed.headers = {name: value for name, value in changed.headers.items() if "checksum" not in name}
        changed.headers["content-md5"] = base64.b64encode(hashlib.md5(body).digest()).decode()
    changed.sign(ACCESS_KEY, SECRET_KEY)
    return proxy.forward(changed)


def small_pages(proxy: HttpProxy, size: int) -> Rule:
    """S3 may give fewer keys than were asked for, so few objects make a long flat listing."""

    def rule(request: Request) -> Response | None:
        if not is_list(request) or "delimiter" in request.query:
            return None
        request.set_query(request.query | {"max-keys": str(min(size, int(request.query.get("max-keys", size))))})
        return forward_changed(proxy, request)

    return rule


def unordered_pages(proxy: HttpProxy, size: int, rank: Callable[[str], Any]) -> Rule:
    """The same in the order of `rank`. The whole listing must fit in one real page."""

    def rule(request: Request) -> Response | None:
        if not is_list(request) or "delimiter" in request.query:
            return None
        query, whole = request.query, Request("GET", request.target, request.headers, b"")
        start = int(query.pop("continuation-token", 0))
        whole.set_query(query | {"max-keys": "1000", "encoding-type": "url"})
        listing = forward_changed(proxy, whole).body.decode()
        entries = {unquote_plus(entry[1]): entry[0] for entry in LISTED_ENTRY.finditer(listing)}
        keys = sorted(entries, key=rank)
        page = "".join(entries[key] for key in keys[start : start + size])
        page += f"<EncodingType>url</EncodingType><IsTruncated>{str(start + size < len(keys)).lower()}</IsTruncated>"
        if start + size < len(keys):
            page += f"<NextContinuationToken>{start + size}</NextContinuationToken>"
        return Response(200, f"<ListBucketResult>{page}</ListBucketResult>".encode())

    return rule


def failing_keys(proxy: HttpProxy, code_for: Callable[[str], str | None]) -> Rule:
    """A bulk delete answers 200, but keeps each key that `code_for` gives an error code."""

    def rule(request: Request) -> Response | None:
        if not is_bulk_delete(request):
            return None
        codes = {escape(key): code_for(key) for key in keys_to_delete(request)}
        objects = "".join(f"<Object><Key>{key}</Key></Object>" for key, code in codes.items() if not code)
        if objects:
            assert forward_changed(proxy, request, f"<Delete>{objects}</Delete>".encode()).status == 200
        errors = (
            f"<Error><Key>{key}</Key><Code>{code}</Code><Message>injected by a test</Message></Error>"
            for key, code in codes.items()
            if code
        )
        deleted = (f"<Deleted><Key>{key}</Key></Deleted>" for key, code in codes.items() if not code)
        results = [*errors, *([] if b"<Quiet>true" in request.body else deleted)]
        return Response(200, f"<DeleteResult>{''.join(results)}</DeleteResult>".encode())

    return rule


# MinIO refuses a key with an empty, `.` or `..` segment, which S3 allows. It stores this in front of such a segment.
PADDING = "PADDING"


def padded(key: str) -> str:
    return re.sub(r"(?<=/)(?=\.{0,2}/)", PADDING, key)


def any_key(proxy: HttpProxy) -> Rule:
    """Shows an object that is stored as `padded(key)` under `key`."""

    def rule(request: Request) -> Response:
        query = {
            name: padded(value) if name in ("prefix", "start-after") else value for name, value in request.query.items()
        }
        changed = Request(request.method, padded(request.target.partition("?")[0]), dict(request.headers), request.body)
        if query:
            changed.set_query(query)
        if is_copy(request):
            changed.headers["x-amz-copy-source"] = padded(request.headers["x-amz-copy-source"].replace("%2F", "/"))
        body = None
        if is_bulk_delete(request):
            body = KEY_ELEMENT.sub(lambda element: padded(element[0]), request.body.decode()).encode()
        response = forward_changed(proxy, changed, body)
        if is_list(request) or is_bulk_delete(request):
            response.body = response.body.replace(PADDING.encode(), b"")
        return response

    return rule


class ExactKeyFileIO(PyArrowFileIO):
    """For `py-io-impl`: keeps the two slashes of a path in its key, as Java's S3FileIO does."""

    def stored_as(self, path: str) -> str:
        return padded(path)

    def new_input(self, location: str) -> PyArrowFile:
        scheme, _, path = location.partition("://")
        file = super().new_input(f"{scheme}://{self.stored_as(path)}")
        file._location = location
        return file

    new_output = new_input


class TidyKeyFileIO(ExactKeyFileIO):
    """Makes two slashes one, as Hadoop's S3A does."""

    def stored_as(self, path: str) -> str:
        return path.replace("//", "/")
