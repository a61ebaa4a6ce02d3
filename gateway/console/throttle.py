"""Throttles guessing at operators' keys, in one worker's memory. The console and the operators' API share it."""

import ipaddress
import math
import re
from typing import NamedTuple

from starlette.requests import Request

WINDOW = 300.0  # seconds
PER_CLIENT = 10  # wrong keys in a window
# Behind a careless proxy a client can claim any address, so all clients of one peer also share this limit.
PER_PEER = 100
_MAX_TRACKED = 10_000
_RANDOM_HEXADECIMAL = re.compile(rb"[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_RANDOM_BASE64 = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])[\w+/=-]{40,}")


class ClientAddress(NamedTuple):
    peer: str  # the other end of the connection
    forwarded_for: str = ""  # the client behind that peer, if the peer is a proxy


def parse_client_address(peer: str, forwarded_for: str) -> ClientAddress:
    """Identify a client.

    Only a peer on a private network counts as a proxy. Only the last X-Forwarded-For entry, which it added, is trusted.
    """
    address = _parse_ip(peer)
    forwarded = _parse_ip(forwarded_for.rpartition(",")[2]) if address and address.is_private else None
    return ClientAddress(_network_of(address), _network_of(forwarded))


def client_address(request: Request) -> ClientAddress:
    forwarded_for = ",".join(request.headers.getlist("x-forwarded-for"))
    return parse_client_address(request.client.host if request.client else "", forwarded_for)


def is_too_long_to_guess(key: bytes) -> bool:
    """Return whether a key looks random and long.

    Such a key is checked even for a throttled client, so that nobody can lock its holder out by guessing.
    """
    return bool(_RANDOM_HEXADECIMAL.search(key) or _RANDOM_BASE64.fullmatch(key))


def throttled_message(seconds: int) -> str:
    return f"Too many wrong keys have come from your address. Try again in {math.ceil(seconds / 60)} min."


class KeyThrottle:
    """Counts wrong keys in a fixed window, for each client and for each proxy."""

    def __init__(self) -> None:
        # When each window ends, and how many wrong keys are in it.
        self._failures: dict[ClientAddress | str, tuple[float, int]] = {}

    def wait(self, client: ClientAddress, now: float) -> int:
        """Return the seconds until this client may try again, or 0 if it may now."""
        counts = ((self._failures.get(key, (now, 0)), limit) for key, limit in _limits(client))
        return math.ceil(max([0, *(end - now for (end, count), limit in counts if count >= limit)]))

    def failed(self, client: ClientAddress, now: float) -> None:
        """Count a wrong key. Do not call this while `wait` is above 0, or one client could use up its proxy's limit."""
        for key, _ in _limits(client):
            end, count = self._failures.pop(key, (now, 0))
            self._failures[key] = (end, count + 1) if now < end else (now + WINDOW, 1)
        while len(self._failures) > _MAX_TRACKED:
            del self._failures[next(iter(self._failures))]


class KeyThrottles(NamedTuple):
    """A throttle for each kind of route, so that an application with a stale key does not lock operators out."""

    operator_routes: KeyThrottle
    tenant_routes: KeyThrottle


def throttles_of(request: Request) -> KeyThrottles:
    """Return the throttles of the app that serves this request."""
    state = request.app.state
    if not hasattr(state, "throttles"):
        state.throttles = KeyThrottles(KeyThrottle(), KeyThrottle())
    throttles: KeyThrottles = state.throttles
    return throttles


def _limits(client: ClientAddress) -> list[tuple[ClientAddress | str, int]]:
    return [(client, PER_CLIENT), (client.peer, PER_PEER)]


def _parse_ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _network_of(address: ipaddress.IPv4Address | ipaddress.IPv6Address | None) -> str:
    """Return an IPv4 address as it is, and an IPv6 address as its /64, which commonly belongs to one machine."""
    if isinstance(address, ipaddress.IPv6Address):
        return str(ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address or "")
