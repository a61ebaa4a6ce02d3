"""What each cloud's module gives the credential refresher."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import httpx

NETWORK_TIMEOUT = 5  # seconds for each request that a cloud's library makes

# Adds the credential's headers to a request, given its body and the provider's region.
Sign: TypeAlias = Callable[[httpx.Request, bytes, str | None], None]


@dataclass(frozen=True, slots=True)
class CloudCredential:
    """A credential that is valid for a limited time. Its `secrets` are redacted from providers' replies."""

    sign: Sign
    secrets: tuple[str, ...] = field(repr=False)
    lifetime: float  # seconds from now


# Fetches a new credential. It may block, and is never called twice at once.
CredentialSource: TypeAlias = Callable[[], CloudCredential]


def bearer(token: str, lifetime: float, extra_headers: Mapping[str, str] | None = None) -> CloudCredential:
    """Return a credential that sends a bearer token, and any `extra_headers`."""
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("the token cannot be sent in a header")
    headers = {"authorization": f"Bearer {token}", **(extra_headers or {})}
    return CloudCredential(lambda request, body, region: request.headers.update(headers), (token,), lifetime)
