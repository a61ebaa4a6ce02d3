"""Opens a connection: the name's look-up, the socket, a proxy's tunnel and TLS."""

import asyncio
import errno
import socket
import ssl
from collections.abc import Sequence
from functools import cache
from typing import Any

import aiohappyeyeballs
import certifi
import httpx

from gateway.upstream.http.address import Host, Way
from gateway.upstream.http.connection import Connection
from gateway.upstream.network import Exchange, LocalConnectError

_NAME_LIFETIME = 10
# A long answer is minutes of silence, after which a NAT gateway would have forgotten the connection.
_PROBE_AFTER = 60
_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL})
_LONGEST_LAG = 1  # A timeout that fires later than this was held up by the event loop, and so may the connection be.


class _ProxyRefused(OSError):
    pass


class _ToBeTunnel(Connection):
    def on_message_complete(self) -> None:
        """Whatever the proxy's answer says about its body, the connection stays open."""


class Dialler:
    def __init__(self) -> None:
        self._look_ups: dict[Host, asyncio.Task[Sequence[Any]]] = {}
        self._turn = 0

    async def dial(self, way: Way, exchange: Exchange) -> Connection:
        """Only the kind of a fault is told: the system's own texts hold addresses."""
        now = asyncio.get_running_loop().time
        deadline = now() + exchange.connect_timeout
        try:
            async with asyncio.timeout_at(deadline):
                if way.proxy is None:
                    return await self._connect(way.host, exchange)
                return await self._through_proxy(way, way.proxy, exchange)
        except TimeoutError:
            if now() > deadline + _LONGEST_LAG:
                raise LocalConnectError("it is overloaded") from None
            raise httpx.ConnectTimeout("connecting took too long") from None
        except (OSError, UnicodeError) as error:
            fault = (
                LocalConnectError("it has run out of sockets")
                if _is_shortage(error)
                else httpx.ConnectError(_kind(error))
            )
        raise fault

    async def _through_proxy(self, way: Way, proxy: Host, exchange: Exchange) -> Connection:
        try:
            if not way.host.is_secure:
                return await self._connect(proxy, exchange)
            to_proxy = await self._connect(proxy, exchange, _ToBeTunnel)
            place = way.host.authority.encode()
            head = b"CONNECT %b HTTP/1.1\r\nhost: %b\r\n%b\r\n" % (place, place, way.proxy_login)
            await (response := to_proxy.send(head, b"", exchange)).wait_for_head()
        except (OSError, httpx.ReadError) as error:
            raise _ProxyRefused(getattr(error, "errno", None), "") from None
        try:
            if not 200 <= response.status < 300 or to_proxy.transport.is_closing():
                raise _ProxyRefused
            tunnel, tls = Connection(), exchange.tls or _usual_authorities()
            transport = await tunnel.loop.start_tls(to_proxy.transport, tunnel, tls, server_hostname=way.host.name)
        except BaseException:
            to_proxy.abort()
            raise
        assert transport
        tunnel.connection_made(transport)
        return tunnel

    async def _connect(self, host: Host, exchange: Exchange, kind: type[Connection] = Connection) -> Connection:
        tls, name = (exchange.tls or _usual_authorities(), host.name.rstrip(".")) if host.is_secure else (None, None)
        addresses = await self._addresses_of(host)
        line = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25, socket_factory=_socket_for)
        _, connection = await asyncio.get_running_loop().create_connection(
            kind, sock=line, ssl=tls, server_hostname=name
        )
        return connection

    async def _addresses_of(self, host: Host) -> list[Any]:
        """A burst of calls shares one look-up, and spreads over the addresses of the family that comes first."""
        if host not in self._look_ups:
            loop = asyncio.get_running_loop()
            self._look_ups[host] = loop.create_task(_look_up(host))
            self._look_ups[host].add_done_callback(lambda done: self._forget(host, done))
        found = await asyncio.shield(self._look_ups[host])
        first = [address for address in found if address[0] == found[0][0]]
        self._turn += 1
        start = self._turn % len(first)
        return [*first[start:], *first[:start], *(address for address in found if address not in first)]

    def _forget(self, host: Host, done: asyncio.Task[Sequence[Any]]) -> None:
        if done.cancelled() or done.exception():
            del self._look_ups[host]
        else:
            done.get_loop().call_later(_NAME_LIFETIME, self._look_ups.pop, host)


def _kind(error: Exception) -> str:
    match error:
        case _ProxyRefused():
            return "the proxy refused"
        case ssl.SSLCertVerificationError():
            return "its TLS certificate is not trusted"
        case ssl.SSLError() | ConnectionResetError():
            return "the TLS handshake failed"
        case socket.gaierror() | UnicodeError():
            return "its host name does not resolve"
    return "the connection was refused"


def _is_shortage(error: Exception) -> bool:
    if isinstance(error, socket.gaierror):
        # A resolver that has no descriptor for its own files reports an unknown name.
        try:
            socket.socket().close()
        except OSError as cause:
            return cause.errno in _SHORTAGES
        return False
    return isinstance(error, OSError) and not isinstance(error, ssl.SSLError) and error.errno in _SHORTAGES


def _socket_for(address: Any) -> socket.socket:
    line = socket.socket(*address[:3])
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    if hasattr(socket, "TCP_KEEPIDLE"):
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_AFTER)
    return line


async def _look_up(host: Host) -> Sequence[Any]:
    return await asyncio.get_running_loop().getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)


@cache
def _usual_authorities() -> ssl.SSLContext:
    """certifi's are added because slim images and macOS builds of Python have none of their own."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    context.set_alpn_protocols(["http/1.1"])
    return context


async def load_authorities() -> None:
    """Reads them ahead of the first call, and off the event loop."""
    await asyncio.to_thread(_usual_authorities)
