"""Compiles the `providers` section."""

import re
import ssl
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import get_args

from gateway.config.addresses import crosses_network_unencrypted, lacks_version, normalise_base_url
from gateway.config.document import Document
from gateway.config.policy import ApiName, Kind, Limits, Provider, TokenCounting
from gateway.config.schema import ProviderSection
from gateway.config.section import given
from gateway.config.tree import KeyPath
from gateway.model.secret import Secret
from gateway.model.simulation import Simulation


@dataclass(frozen=True, slots=True)
class KindDefaults:
    apis: tuple[ApiName, ...]
    token_counting: TokenCounting = "actual"
    base_url: str | None = None
    catalogue: str | None = None


_OPENAI_APIS: tuple[ApiName, ...] = ("chat", "responses", "embeddings")

KINDS: dict[Kind, KindDefaults] = {
    "openai": KindDefaults(_OPENAI_APIS, "reserved", "https://api.openai.com/v1", "openai"),
    "azure": KindDefaults(_OPENAI_APIS, "reserved", catalogue="azure"),
    "compatible": KindDefaults(("chat", "embeddings")),
    "anthropic": KindDefaults(("messages", "count_tokens"), "uncached", "https://api.anthropic.com", "anthropic"),
    # Served inside the process. The reserved domain can never resolve.
    "simulated": KindDefaults(get_args(ApiName), base_url="http://simulated.invalid/v1"),
}

_ONLY_FOR_KIND = {"api_version": "azure", "simulation": "simulated"}
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_FRAMING_HEADERS = frozenset(
    {"host", "connection", "upgrade", "accept-encoding", "content-encoding", "content-length", "transfer-encoding"}
)


def compile_provider(document: Document, name: str, section: ProviderSection) -> Provider:
    path = ("providers", name)
    defaults = KINDS[section.kind]
    if not name.isascii():
        document.fault(path, "A provider's name goes into a reply header. Use ASCII characters only.")
    for key, kind in _ONLY_FOR_KIND.items():
        if key in section.model_fields_set and section.kind != kind:
            document.fault((*path, key), f"This only applies to `kind: {kind}`. Remove it, or change the kind.")
    if section.apis == []:
        document.fault((*path, "apis"), "This list is empty. Name an API, or remove it to get the kind's own.")
    base_url = _base_url(document, (*path, "base_url"), section)
    if base_url == defaults.base_url and section.kind != "simulated" and not (section.api_key or section.headers):
        document.fault(path, f"`api_key` is missing. Add `api_key: ${{{section.kind.upper()}_API_KEY}}`.")
    return Provider(
        name=name,
        kind=section.kind,
        base_url=base_url,
        apis=frozenset(section.apis or defaults.apis),
        api_key=section.api_key,
        api_version=section.api_version,
        headers=_headers(document, (*path, "headers"), section.headers),
        tls=_tls(document, (*path, "ca_file"), section.ca_file) if section.ca_file else None,
        stream_usage=section.stream_usage,
        limits=Limits(**given(section.limits)),
        token_counting=section.token_counting or defaults.token_counting,
        simulation=Simulation(**given(section.simulation)) if section.kind == "simulated" else None,
    )


def _base_url(document: Document, path: KeyPath, section: ProviderSection) -> str:
    default = KINDS[section.kind].base_url or ""
    if section.base_url is None:
        if not default:
            document.fault(path, f"`base_url` is missing, and `kind: {section.kind}` has no default. Add it.")
        return default
    if section.kind == "simulated":
        document.fault(path, "A simulated provider runs inside the gateway. Remove this, or use `kind: compatible`.")
        return default
    try:
        url = normalise_base_url(section.base_url.reveal(), section.kind)
    except ValueError as error:
        document.fault(path, str(error))
        return ""
    if section.kind in ("openai", "compatible") and lacks_version(section.base_url.reveal()):
        document.warn(path, "This path has no /v1. Add it, or end the URL in /chat/completions if it needs none.")
    if section.api_key and crosses_network_unencrypted(url):
        document.warn(path, "The provider's key will cross the network unencrypted. Use https:// if it has that.")
    return url


def _headers(document: Document, path: KeyPath, headers: dict[str, Secret]) -> dict[str, Secret]:
    lowered: dict[str, Secret] = {}
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            document.fault(path, "One of these is not a header's name. Use letters, digits and dashes.")
        elif name.lower() in _FRAMING_HEADERS:
            document.fault((*path, name), "The gateway sets this header itself. Remove it.")
        elif name.lower() in lowered:
            document.fault((*path, name), "This header is given twice, in different case. Remove one.")
        lowered[name.lower()] = value
    return lowered


def _tls(document: Document, path: KeyPath, ca_file: str) -> ssl.SSLContext | None:
    file = Path(document.locate(path)[0].file).parent / ca_file
    try:
        pem = file.read_text("ascii", errors="ignore")
    except (OSError, ValueError):
        document.fault(path, "This file cannot be read. Check the path, which is relative to this policy file.")
        return None
    try:
        # Given no data at all, ssl would trust the system's authorities instead.
        return _trusting(pem or "empty")
    except ssl.SSLError:
        document.fault(path, "This file holds no certificate. Name a PEM file, which has BEGIN CERTIFICATE lines.")
        return None


@lru_cache(maxsize=32)
def _trusting(pem: str) -> ssl.SSLContext:
    """Cached because connections are pooled by context, and a reload should not abandon them."""
    return ssl.create_default_context(cadata=pem)
