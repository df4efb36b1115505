"""An S3 bucket with one table of millions of files. Its metadata is on disk, and its data files are only arithmetic."""

import re
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from email.utils import formatdate

from bench.avro import ADDED, Files, Manifest
from bench.options import Bench
from bench.tables import LONG_AGO, Writer, cached_folder, names_below, unique
from harness.http_proxy import Request, Response
from harness.s3_protocol import error, is_delete, is_list, is_read, key_of, keys_to_delete

# One file in this many is an orphan.
STRIDE = 11
FILES_A_DAY = 5_000 * STRIDE
STAMP = f"{datetime.fromtimestamp(LONG_AGO, UTC):%Y-%m-%dT%H:%M:%S}.000Z"
UUIDS = [unique(number) for number in range(1009)]


def data_key(number: int) -> str:
    """Keys ascend with their numbers."""
    return f"t/data/day={10_000 + number // FILES_A_DAY}/{number:09}-0-{UUIDS[number % 1009]}-00001.parquet"


class GeneratedBucket:
    """A rule for `HttpProxy`. It notes deletes in `deleted`, but goes on listing those keys."""

    url = "s3://lake/t"

    def __init__(self, bench: Bench, orphans: int) -> None:
        self.listed, self.deleted = orphans * STRIDE, set[str]()
        self._table = Writer(cached_folder(bench.cache, f"bucket-{orphans}"), self.url)
        with ThreadPoolExecutor(2) as pool:
            self._table.snapshot(list(pool.map(self._manifest, range(0, self.listed, FILES_A_DAY))), "append")
        self._table.commit()
        self._stored = sorted(f"t/{name}" for name in names_below(self._table.folder))
        self._indexes = range(self.listed + len(self._stored))

    def orphans(self) -> set[str]:
        return set(map(data_key, range(0, self.listed, STRIDE)))

    def _manifest(self, first: int) -> Manifest:
        numbers = range(first, min(first + FILES_A_DAY, self.listed))
        urls = (f"s3://lake/{data_key(number)}" for number in numbers if number % STRIDE)
        files = Files(ADDED, 1, 10_000 + first // FILES_A_DAY, urls)
        return self._table.cached_manifest(first, len(numbers) // STRIDE * (STRIDE - 1), [files])

    def __call__(self, request: Request) -> Response:
        if is_list(request):
            return self._list(request.query)
        if is_delete(request):
            self.deleted.update(keys_to_delete(request))
            return Response(200, b"<DeleteResult></DeleteResult>")
        assert is_read(request), f"a sweep has no need to {request.method} {request.target}"
        key = key_of(request)
        index = self._seek(key)
        if index == len(self._indexes) or self._key(index) != key or key in self.deleted:
            return error(404, "NoSuchKey")
        body = (self._table.folder / key.removeprefix("t/")).read_bytes() if index >= self.listed else bytes(1000)
        headers = {"content-length": str(len(body)), "last-modified": formatdate(LONG_AGO, usegmt=True)}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", "")):
            start, end = int(wanted[1]), min(int(wanted[2] or len(body)) + 1, len(body))
            return Response(206, body[start:end], headers | {"content-range": f"bytes {start}-{end - 1}/{len(body)}"})
        return Response(200, body, headers)

    def _key(self, index: int) -> str:
        return data_key(index) if index < self.listed else self._stored[index - self.listed]

    def _size(self, index: int) -> int:
        return 1000 if index < self.listed else (self._table.folder / self._key(index)[2:]).stat().st_size

    def _seek(self, key: str) -> int:
        return bisect_left(self._indexes, key, key=self._key)

    def _list(self, query: dict[str, str]) -> Response:
        prefix, limit = query.get("prefix", ""), min(1000, int(query.get("max-keys", 1000)))
        start = max(prefix, query["start-after"] + "\0") if "start-after" in query else prefix
        index, end = int(query.get("continuation-token") or self._seek(start)), self._seek(prefix + "\x7f")
        items: list[str] = []
        while index < end and len(items) < limit:
            key = self._key(index)
            if "delimiter" in query and (slash := key.find("/", len(prefix))) >= 0:
                items.append(f"<CommonPrefixes><Prefix>{key[: slash + 1]}</Prefix></CommonPrefixes>")
                index = self._seek(key[: slash + 1] + "\x7f")
                continue
            details = f"<LastModified>{STAMP}</LastModified><Size>{self._size(index)}</Size>"
            items.append(f"<Contents><Key>{key}</Key>{details}</Contents>")
            index += 1
        items.append(f"<IsTruncated>{str(index < end).lower()}</IsTruncated>")
        if index < end:
            items.append(f"<NextContinuationToken>{index}</NextContinuationToken>")
        return Response(200, f"<ListBucketResult>{''.join(items)}</ListBucketResult>".encode())
