"""Checks and parses the URLs in a policy: those of providers, webhooks, PostgreSQL and Redis.

An invalid URL raises a ValueError that says how to fix it. No message quotes a URL, since it can hold a password.
"""

import ipaddress
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, unquote

from gateway.providers.adapter import OPENAI_ROUTE, ProviderAdapter

_URL_PARTS = re.compile(r"(?:([^:/?#]+):)?(?://([^/?#]*))?([^?#]*)(?:\?([^#]*))?(?:#(.*))?")  # RFC 3986, appendix B
_HOST = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?"
_LOGIN = r"(?:[^/?#\s]*@)?"
_REDIS_URL = re.compile(
    rf"(?:rediss?://{_LOGIN}{_HOST}|redis\+sentinel://{_LOGIN}{_HOST}(?:,{_HOST})*/[^/?#\s]+)"
    r"(?:/[0-9]*)?(?:\?[^#\s]*)?",  # the database's number, and the options
    re.ASCII,
)
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OPTIONS = ("namespace", "ssl", *_TLS_FILES, "sentinel_username", "sentinel_password")


def split_url(url: str) -> SplitResult:
    """Split a URL like `urlsplit`, which is avoided because its cache would keep a rotated secret in memory."""
    parts = _URL_PARTS.match(url)
    assert parts
    scheme, *rest = parts.groups("")
    return SplitResult(scheme.lower(), *rest)


def normalise_base_url(url: str, adapter: ProviderAdapter) -> str:
    """Turn any form that people copy from a provider's pages into the one that `Provider.base_url` holds."""
    parts = _split_http_url(url)
    path = adapter.base_path(re.sub("/+", "/", parts.path).rstrip("/"))
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"


def lacks_version(url: str) -> bool:
    """Return whether an OpenAI-style URL may be missing its /v1, which is only added to a URL with no path."""
    path = split_url(url).path.rstrip("/")
    return bool(path) and not re.search(r"/v[0-9]", path) and not OPENAI_ROUTE.search(path)


def crosses_network_unencrypted(url: str) -> bool:
    parts = split_url(url)
    try:
        local = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        local = parts.hostname == "localhost"
    return parts.scheme == "http" and not local


def check_ledger_url(url: str) -> None:
    if not re.fullmatch(r"postgres(ql)?://\S*", url):
        raise ValueError("This is not a PostgreSQL URL. Write postgresql://user:password@host:5432/database.")


def check_http_url(url: str) -> None:
    _split_http_url(url.partition("?")[0])


def _split_http_url(url: str) -> SplitResult:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("Start the URL with https:// or http://.")
    try:
        parts = split_url(url)
        port_is_valid = parts.port != 0
        if "[" in parts.netloc:
            ipaddress.IPv6Address(parts.hostname)
    except ValueError:
        raise ValueError("The URL's host or port is not valid. Write it like https://host:8443/v1.") from None
    if "@" in parts.netloc:
        raise ValueError("The URL holds a user or password. Move it to `api_key` or `headers`.")
    if parts.query or parts.fragment:
        raise ValueError("The URL has a ? or # part. Remove it; Azure's version goes in `api_version`.")
    if not (port_is_valid and re.fullmatch(_HOST, parts.netloc) and re.fullmatch("[!-~]+", url)):
        raise ValueError("The URL needs a host, and no spaces or non-ASCII characters. Write it like https://host/v1.")
    return parts


@dataclass(frozen=True, slots=True)
class RedisAddress:
    """A parsed Redis URL: one server, or the sentinels that know where it is."""

    hosts: tuple[tuple[str, int], ...]  # the server, or the sentinels
    service: str | None  # the name that the sentinels know the server by
    db: int
    namespace: str
    # These three are arguments for redis-py. `tls` is None without TLS.
    tls: dict[str, Any] | None = field(repr=False)
    login: dict[str, Any] = field(repr=False)
    sentinel_login: dict[str, Any] = field(repr=False)


def parse_redis_url(url: str) -> RedisAddress:
    """Parse the URL of `state` or `cache_store`. redis-py's own parser knows neither sentinels nor `namespace`."""
    if not _REDIS_URL.fullmatch(url):
        raise ValueError(
            "This is not a Redis URL. Write redis://host:6379/0, rediss://host:6379/0 or "
            "redis+sentinel://host:26379,host:26379/service/0, and percent-encode any / ? # in a password."
        )
    parts = split_url(url)
    has_sentinels = parts.scheme == "redis+sentinel"
    options = _redis_options(parts.query)
    login, _, hosts = parts.netloc.rpartition("@")
    path = parts.path.split("/")[1:]
    service = unquote(path.pop(0)) if has_sentinels else None
    user, colon, password = login.partition(":")
    if not colon:  # A login with no colon is a password, as it is for redis-cli.
        user, password = "", user
    files = {name: options[name] for name in _TLS_FILES if name in options}
    has_tls = parts.scheme == "rediss" or options.get("ssl") == "true"
    if files and not has_tls:
        raise ValueError("The Redis URL names certificates but has no TLS. Start it with rediss:// or add ssl=true.")
    return RedisAddress(
        hosts=tuple(_host_and_port(host, 26379 if has_sentinels else 6379) for host in hosts.split(",")),
        service=service,
        db=int(path[0] or 0) if path else 0,
        namespace=options.get("namespace", "gateway"),
        tls=files if has_tls else None,
        login={"username": unquote(user) or None, "password": unquote(password) or None},
        sentinel_login={"username": options.get("sentinel_username"), "password": options.get("sentinel_password")},
    )


def _redis_options(query: str) -> dict[str, str]:
    # Not parse_qs, which would turn a + in a password into a space.
    options = {name: unquote(value) for name, _, value in (pair.partition("=") for pair in query.split("&") if pair)}
    if options.keys() - set(_OPTIONS):
        raise ValueError(f"The Redis URL has an unknown option after its ?. The options are {', '.join(_OPTIONS)}.")
    if options.get("ssl", "true") not in ("true", "false"):
        raise ValueError("The Redis URL's `ssl` must be true or false.")
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", options.get("namespace", "gateway")):
        raise ValueError("The Redis URL's `namespace` must be 1 to 64 letters, digits, dots, dashes or underscores.")
    return options


def _host_and_port(text: str, default_port: int) -> tuple[str, int]:
    match = re.fullmatch(r"(.+):([0-9]+)", text)
    host, port = (match[1], int(match[2])) if match else (text, default_port)
    if not 0 < port < 65536:
        raise ValueError("The port is out of range. Write one from 1 to 65535.")
    return host.strip("[]"), port
