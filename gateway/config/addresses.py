"""The URLs in a policy. They can hold passwords, so no message repeats one. Each fault is a ValueError."""

import ipaddress
import re
from urllib.parse import SplitResult

from gateway.config.policy import Kind

_OPENAI_ROUTE = re.compile(r"/(chat/completions|responses|embeddings)$")
_URL_PARTS = re.compile(r"(?:([^:/?#]+):)?(?://([^/?#]*))?([^?#]*)(?:\?([^#]*))?(?:#(.*))?")  # RFC 3986, appendix B
HOST = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?"


def split_url(url: str) -> SplitResult:
    """Split a URL as `urlsplit` does, whose own cache would keep a rotated token."""
    parts = _URL_PARTS.match(url)
    assert parts
    scheme, *rest = parts.groups("")
    return SplitResult(scheme.lower(), *rest)


def normalise_base_url(url: str, kind: Kind) -> str:
    """Takes the forms that people copy from a provider's pages, and gives the one that `Provider.base_url` holds."""
    parts = _split(url)
    path = re.sub("/+", "/", parts.path).rstrip("/")
    if kind == "anthropic":
        path = re.sub(r"/v1(/messages)?$", "", path)
    elif kind in ("gemini", "vertex"):
        if "/projects/" in path:
            raise ValueError("End the URL before /v1, and give the project and the location as `project` and `region`.")
        path = re.sub(r"/v1(beta1?|alpha)?(/models)?$", "", path)
    elif kind == "bedrock":
        path = path.removesuffix("/model")
    elif kind == "azure":
        if "/deployments/" in path:
            raise ValueError("End the URL before /openai, and give the deployment's name as the target's `model`.")
        path = re.sub(r"/openai(/v1)?$", "", _OPENAI_ROUTE.sub("", path))
    else:
        # A whole route shows where the base ends, which is how to name a server that has no /v1.
        path = _OPENAI_ROUTE.sub("", path) if path else "/v1"
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"


def lacks_version(url: str) -> bool:
    """Whether an OpenAI-style URL has a path, so that /v1 is not added, and yet may need it."""
    path = split_url(url).path.rstrip("/")
    return bool(path) and not re.search(r"/v[0-9]", path) and not _OPENAI_ROUTE.search(path)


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
    _split(url.partition("?")[0])


def _split(url: str) -> SplitResult:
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
    if not (port_is_valid and re.fullmatch(HOST, parts.netloc) and re.fullmatch("[!-~]+", url)):
        raise ValueError("The URL needs a host, and no spaces or non-ASCII characters. Write it like https://host/v1.")
    return parts
