"""Limits guesses at operators' keys, in one worker's memory. The console and the operators' API share it."""

import ipaddress
import math
import re
from typing import NamedTuple

from starlette.requests import Request

WINDOW = 300.0
PER_CLIENT = 10
# A client behind a careless proxy can claim any address, so all that come through one peer also have a limit together.
PER_PEER = 100
_MOST_KEPT = 10_000
_RANDOM_HEXADECIMAL = re.compile(rb"[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_RANDOM_BASE64 = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])[\w+/=-]{40,}")


class ClientAddress(NamedTuple):
    peer: str
    forwarded_for: str = ""


def parse_client_address(peer: str, forwarded_for: str) -> ClientAddress:
    """Only a peer on a private network is taken for a proxy, and only the hop that it added is believed."""
    address = _address(peer)
    forwarded = _address(forwarded_for.rpartition(",")[2]) if address and address.is_private else None
    return ClientAddress(_network(address), _network(forwarded))


def client_address(request: Request) -> ClientAddress:
    forwarded_for = ",".join(request.headers.getlist("x-forwarded-for"))
    return parse_client_address(request.client.host if request.client else "", forwarded_for)


def is_too_long_to_guess(key: bytes) -> bool:
    """Such a key is checked even for a throttled client, so that no guesser can lock its holder out."""
    return bool(_RANDOM_HEXADECIMAL.search(key) or _RANDOM_BASE64.fullmatch(key))


def throttled_message(seconds: int) -> str:
    return f"Too many wrong keys have come from your address. Try again in {math.ceil(seconds / 60)} min."


class KeyThrottle:
    def __init__(self) -> None:
        self._failures: dict[
            ClientAddress | str, tuple[float, int]
        ] = {}  # when the window ends, and how many are in it

    def wait(self, client: ClientAddress, now: float) -> int:
        """The seconds until this client may try again."""
        counts = ((self._failures.get(who, (now, 0)), most) for who, most in _limits(client))
        return math.ceil(max([0, *(end - now for (end, count), most in counts if count >= most)]))

    def failed(self, client: ClientAddress, now: float) -> None:
        """For an attempt that was let through, so that one client cannot use up its proxy's allowance."""
        for who, _ in _limits(client):
            end, count = self._failures.pop(who, (now, 0))
            self._failures[who] = (end, count + 1) if now < end else (now + WINDOW, 1)
        while len(self._failures) > _MOST_KEPT:
            del self._failures[next(iter(self._failures))]


class KeyThrottles(NamedTuple):
    """They are apart so that an application with a stale key does not throttle the operators at its address."""

    operator_routes: KeyThrottle
    tenant_routes: KeyThrottle


def throttles_of(request: Request) -> KeyThrottles:
    """Return those of the worker that serves this request."""
    state = request.app.state
    if not hasattr(state, "throttles"):
        state.throttles = KeyThrottles(KeyThrottle(), KeyThrottle())
    throttles: KeyThrottles = state.throttles
    return throttles


def _limits(client: ClientAddress) -> list[tuple[ClientAddress | str, int]]:
    return [(client, PER_CLIENT), (client.peer, PER_PEER)]


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _network(address: ipaddress.IPv4Address | ipaddress.IPv6Address | None) -> str:
    """One machine commonly has a whole /64."""
    if isinstance(address, ipaddress.IPv6Address):
        return str(ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address or "")
