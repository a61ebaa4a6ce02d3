"""Where a URL's requests go, directly or through the environment's proxy, and how they begin."""

from base64 import b64encode
from collections.abc import Mapping
from typing import NamedTuple
from urllib import request as environment

import httpx

_PORTS = {"http": 80, "https": 443}


class Host(NamedTuple):
    name: str
    port: int
    is_secure: bool

    @property
    def authority(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"


class Way(NamedTuple):
    """Requests that go the same way can share connections."""

    host: Host
    proxy: Host | None = None
    proxy_login: bytes = b""  # a header's line


class Address(NamedTuple):
    way: Way
    opening: bytes  # of a request's head, from after its method to the end of a line


def address_of(text: str, proxies: Mapping[str, str]) -> Address:
    """Raises httpx.ConnectError."""
    url = _parse(text, "its address is not an http or https URL")
    way, target, lines = Way(_host_of(url)), url.raw_path, b"host: %b\r\n" % url.netloc
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if proxy and not environment.proxy_bypass_environment(f"{url.host}:{way.host.port}", proxies):  # type: ignore[attr-defined]
        through = _parse(proxy if "://" in proxy else f"http://{proxy}", "the proxy is not an http or https URL")
        way = Way(way.host, _host_of(through), _login(through))
        if not way.host.is_secure:  # The proxy reads these itself. The others go through a tunnel.
            target, lines = b"http://" + url.netloc + target, lines + way.proxy_login
    return Address(way, b" %b HTTP/1.1\r\n%b" % (target, lines))


def _parse(text: str, fault: str) -> httpx.URL:
    try:
        if (url := httpx.URL(text)).scheme in _PORTS and url.host and (url.port or 0) < 2**16:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise httpx.ConnectError(fault)


def _host_of(url: httpx.URL) -> Host:
    return Host(url.raw_host.decode(), url.port or _PORTS[url.scheme], url.scheme == "https")


def _login(proxy: httpx.URL) -> bytes:
    if not proxy.userinfo:
        return b""
    return b"proxy-authorization: Basic %b\r\n" % b64encode(f"{proxy.username}:{proxy.password}".encode())
