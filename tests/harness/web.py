"""Plain HTTP requests to a binary, and its metrics."""

import ssl
import subprocess
import urllib.error
import urllib.request
from collections.abc import Mapping
from email.message import Message
from typing import NamedTuple


class Answer(NamedTuple):
    status: int
    text: str
    headers: Message


def fetch(
    url: str, body: str | None = None, headers: Mapping[str, str] = {}, tls: ssl.SSLContext | None = None
) -> Answer:
    request = urllib.request.Request(url, body.encode() if body is not None else None, dict(headers))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    try:
        response = opener.open(request)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return Answer(response.status, response.read().decode(), response.headers)


def metrics(http_address: str) -> dict[str, float]:
    """By name and labels, without the prefix. The page must pass promtool."""
    text = fetch(f"http://{http_address}/metrics").text
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    samples = [line.rpartition(" ") for line in text.splitlines() if not line.startswith("#")]
    assert all(name.startswith("icesweep_") for name, _, _ in samples), text
    return {name.removeprefix("icesweep_"): float(value) for name, _, value in samples}
