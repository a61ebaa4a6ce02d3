"""Reads a `state` or `cache_store` URL. It can hold passwords, so no message repeats a value from it."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from gateway.config.addresses import HOST

_LOGIN = r"(?:[^/?#\s]*@)?"
_QUERY = r"(?:\?[^#\s]*)?"
_URL = re.compile(
    rf"rediss?://{_LOGIN}(?P<host>{HOST})(?:/[0-9]*)?{_QUERY}"
    rf"|redis\+sentinel://{_LOGIN}(?P<hosts>{HOST}(?:,{HOST})*)/[^/?#\s]+(?:/[0-9]*)?{_QUERY}",
    re.ASCII,
)
_PARTS = re.compile(r"(?P<scheme>[^:]+)://(?:(?P<login>[^/?]*)@)?(?P<hosts>[^/?]+)(?P<path>[^?]*)\??(?P<query>.*)")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OPTIONS = ("namespace", "ssl", *_TLS_FILES, "sentinel_username", "sentinel_password")


@dataclass(frozen=True, slots=True)
class Address:
    hosts: tuple[tuple[str, int], ...]  # the server, or the sentinels
    service: str | None  # the name that the sentinels know the server by
    db: int
    namespace: str
    # These three are arguments for redis-py. `tls` is None without TLS.
    tls: dict[str, Any] | None = field(repr=False)
    login: dict[str, Any] = field(repr=False)
    sentinel_login: dict[str, Any] = field(repr=False)


def parse_address(url: str) -> Address:
    """Each fault is a ValueError that names the fix."""
    _check_form(url)
    parts = _PARTS.fullmatch(url)
    assert parts
    has_sentinels = parts["scheme"] == "redis+sentinel"
    options = _options(parts["query"])
    path = parts["path"].split("/")[1:]
    service = unquote(path.pop(0)) if has_sentinels else None
    user, colon, password = (parts["login"] or "").partition(":")
    if not colon:  # as redis-cli reads it
        user, password = "", user
    files = {name: options[name] for name in _TLS_FILES if name in options}
    has_tls = parts["scheme"] == "rediss" or options.get("ssl") == "true"
    if files and not has_tls:
        raise ValueError("The Redis URL names certificates but has no TLS. Start it with rediss:// or add ssl=true.")
    return Address(
        hosts=tuple(_host(host, 26379 if has_sentinels else 6379) for host in parts["hosts"].split(",")),
        service=service,
        db=int(path[0] or 0) if path else 0,
        namespace=options.get("namespace", "gateway"),
        tls=files if has_tls else None,
        login={"username": unquote(user) or None, "password": unquote(password) or None},
        sentinel_login={"username": options.get("sentinel_username"), "password": options.get("sentinel_password")},
    )


def _check_form(url: str) -> None:
    if not (match := _URL.fullmatch(url)):
        raise ValueError(
            "This is not a Redis URL. Write redis://host:6379/0, rediss://host:6379/0 or "
            "redis+sentinel://host:26379,host:26379/service/0, and percent-encode any / ? # in a password."
        )
    ports = re.findall(r":([0-9]+)(?:,|$)", match["host"] or match["hosts"])
    if not all(0 < int(port) < 65536 for port in ports):
        raise ValueError("The port is out of range. Write one from 1 to 65535.")


def _options(query: str) -> dict[str, str]:
    # Not parse_qs, which would turn a + in a password into a space.
    options = {name: unquote(value) for name, _, value in (pair.partition("=") for pair in query.split("&") if pair)}
    if options.keys() - set(_OPTIONS):
        raise ValueError(f"The Redis URL has an unknown option after its ?. The options are {', '.join(_OPTIONS)}.")
    if options.get("ssl", "true") not in ("true", "false"):
        raise ValueError("The Redis URL's `ssl` must be true or false.")
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", options.get("namespace", "gateway")):
        raise ValueError("The Redis URL's `namespace` must be 1 to 64 letters, digits, dots, dashes or underscores.")
    return options


def _host(text: str, default_port: int) -> tuple[str, int]:
    if match := re.fullmatch(r"(.+):([0-9]+)", text):
        return match[1].strip("[]"), int(match[2])
    return text.strip("[]"), default_port
