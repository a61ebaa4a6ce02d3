"""AWS credentials from botocore, which sign each request with SigV4."""

from functools import partial
from typing import Any

import httpx
from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
from botocore.exceptions import NoCredentialsError  # type: ignore[import-untyped]
from botocore.session import Session  # type: ignore[import-untyped]

from gateway.upstream.credentials.base import CloudCredential, CredentialSource

# botocore does not say when credentials expire, but renews those that have less than ten minutes left.
_LIFETIME = 300


def open_source(profile: str | None) -> CredentialSource:
    if (found := Session(profile=profile).get_credentials()) is None:
        raise NoCredentialsError

    def fetch() -> CloudCredential:
        frozen = found.get_frozen_credentials()
        secrets = tuple(filter(None, (frozen.access_key, frozen.secret_key, frozen.token)))
        return CloudCredential(partial(_sign, frozen), secrets, _LIFETIME)

    return fetch


def _sign(frozen: Any, request: httpx.Request, body: bytes, region: str | None) -> None:
    # Headers that a proxy may rewrite stay out of the signature.
    signed = {name: text for name, text in request.headers.items() if name.startswith(("x-amz", "content-type"))}
    signable = AWSRequest(request.method, str(request.url), signed, body)
    SigV4Auth(frozen, "bedrock", region).add_auth(signable)
    request.headers.update(dict(signable.headers))
