"""Checks a request's SigV4 signature with botocore, for servers that do not check it themselves."""

import hashlib
import re

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness.http_proxy import Request


def is_signed(request: Request, access_key: str, secret_key: str, region: str, service: str) -> bool:
    """By the rules of every AWS service but S3."""
    pattern = rf"AWS4-HMAC-SHA256 Credential={access_key}/\d+/{region}/{service}/aws4_request, ?SignedHeaders=(.+), ?"
    claim = re.fullmatch(pattern + "Signature=(.+)", request.headers.get("authorization", ""))
    body_hash = hashlib.sha256(request.body).hexdigest()
    if not claim or request.headers.get("x-amz-content-sha256", body_hash) != body_hash:
        return False
    headers = {name: request.headers[name] for name in claim[1].split(";")}
    url = f"http://{request.headers['host']}{request.target.partition('?')[0]}"
    signed = AWSRequest(request.method, url, headers, request.body, params=request.query)
    signed.context["timestamp"] = request.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(access_key, secret_key), service, region)
    return signer.signature(signer.string_to_sign(signed, signer.canonical_request(signed)), signed) == claim[2]
