"""Limits failed sign-ins, in one worker's memory."""

import ipaddress
import math
from typing import NamedTuple

WINDOW = 300.0
PER_CLIENT = 10
# A client behind a careless proxy can claim any address, so all that come through one peer also have a limit together.
PER_PEER = 100
_MOST_KEPT = 10_000


class Client(NamedTuple):
    peer: str
    forwarded_for: str = ""


def client_of(peer: str, forwarded_for: str) -> Client:
    """Only a peer on a private network is taken for a proxy, and only the hop that it added is believed."""
    address = _address(peer)
    forwarded = _address(forwarded_for.rpartition(",")[2]) if address and address.is_private else None
    return Client(_network(address), _network(forwarded))


class Throttle:
    def __init__(self) -> None:
        self._failures: dict[Client | str, tuple[float, int]] = {}  # when the window ends, and how many are in it

    def wait(self, client: Client, now: float) -> int:
        """The seconds until this client may try again."""
        counts = ((self._failures.get(who, (now, 0)), most) for who, most in _limits(client))
        return math.ceil(max([0, *(end - now for (end, count), most in counts if count >= most)]))

    def failed(self, client: Client, now: float) -> None:
        """For an attempt that was let through, so that one client cannot use up its proxy's allowance."""
        for who, _ in _limits(client):
            end, count = self._failures.pop(who, (now, 0))
            self._failures[who] = (end, count + 1) if now < end else (now + WINDOW, 1)
        while len(self._failures) > _MOST_KEPT:
            del self._failures[next(iter(self._failures))]


def _limits(client: Client) -> list[tuple[Client | str, int]]:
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
