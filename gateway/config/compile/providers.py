"""Compiles the `providers` section."""

import re
import ssl
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from gateway.config.compile.clouds import identity_of, region_of, regional_url
from gateway.config.policy import ApiName, Kind, Limits, Provider
from gateway.config.presets import PRESETS, ProviderPreset
from gateway.config.schema.providers import ProviderSection
from gateway.config.schema.section import LimitsSection, given
from gateway.config.source.document import PolicyDocument
from gateway.config.source.yaml_tree import KeyPath
from gateway.config.urls import crosses_network_unencrypted, lacks_version, normalise_base_url
from gateway.model.secret import Secret
from gateway.model.simulation import Simulation

_OPENAI_APIS: tuple[ApiName, ...] = ("chat", "responses", "embeddings")
_COMMON_APIS: tuple[ApiName, ...] = (*_OPENAI_APIS, "messages", "count_tokens")

KINDS: dict[Kind, ProviderPreset] = {
    "openai": ProviderPreset("https://api.openai.com/v1", "openai", _OPENAI_APIS, "reserved"),
    "azure": ProviderPreset(None, "azure", _OPENAI_APIS, "reserved"),
    "compatible": ProviderPreset(),
    "anthropic": ProviderPreset("https://api.anthropic.com", "anthropic", ("messages", "count_tokens"), "uncached"),
    "gemini": ProviderPreset("https://generativelanguage.googleapis.com", "google", ("gemini", "embeddings")),
    "vertex": ProviderPreset(None, "google", ("gemini", "messages", "embeddings")),
    "bedrock": ProviderPreset(None, "aws", ("converse", "embeddings"), "uncached"),
    # Served inside the process. The reserved domain can never resolve.
    "simulated": ProviderPreset("http://simulated.invalid/v1", None, _COMMON_APIS, needs_key=False),
}

_ONLY_FOR_KINDS = {
    "api_version": ("azure",),
    "auth": ("azure",),
    "simulation": ("simulated",),
    "preset": ("compatible",),
    "region": ("vertex", "bedrock"),
    "project": ("vertex",),
    "credentials_file": ("vertex",),
    "profile": ("bedrock",),
}
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_FRAMING_HEADERS = frozenset(
    {"host", "connection", "upgrade", "accept-encoding", "content-encoding", "content-length", "transfer-encoding"}
)


def defaults_of(section: ProviderSection) -> ProviderPreset:
    return PRESETS[section.preset] if section.preset else KINDS[section.kind]


def compile_limits(section: LimitsSection | None, kind: Kind) -> Limits:
    """What the Gemini API calls TPM counts input alone."""
    limits = Limits(**given(section))
    return replace(limits, tpm=None, input_tpm=limits.tpm) if kind == "gemini" and not limits.input_tpm else limits


def compile_provider(document: PolicyDocument, name: str, section: ProviderSection) -> Provider:
    path = ("providers", name)
    defaults = defaults_of(section)
    if not name.isascii():
        document.fault(path, "A provider's name goes into a reply header. Use ASCII characters only.")
    for key, kinds in _ONLY_FOR_KINDS.items():
        if key in section.model_fields_set and section.kind not in kinds:
            named = " and ".join(f"`kind: {kind}`" for kind in kinds)
            document.fault((*path, key), f"This only applies to {named}. Remove it, or change the kind.")
    possible = defaults.apis if section.kind in ("gemini", "vertex", "bedrock") else _COMMON_APIS
    if not set(section.apis or ()) <= set(possible):
        document.fault((*path, "apis"), f"`kind: {section.kind}` can speak only {', '.join(possible)}. Name those.")
    if section.apis == []:
        document.fault((*path, "apis"), "This list is empty. Name an API, or remove it to get the kind's own.")
    base_url = _base_url(document, (*path, "base_url"), section)
    if base_url == defaults.base_url and defaults.needs_key and not (section.api_key or section.headers):
        vendor = section.preset or section.kind
        document.fault(path, f"`api_key` is missing. Add `api_key: ${{{vendor.upper()}_API_KEY}}`.")
    return Provider(
        name=name,
        kind=section.kind,
        base_url=base_url,
        apis=frozenset(section.apis or defaults.apis),
        api_key=section.api_key,
        api_version=section.api_version,
        headers=_headers(document, (*path, "headers"), section.headers),
        tls=_tls(document, (*path, "ca_file"), section.ca_file) if section.ca_file else None,
        stream_usage=defaults.stream_usage if section.stream_usage is None else section.stream_usage,
        limits=compile_limits(section.limits, section.kind),
        token_counting=section.token_counting or defaults.token_counting,
        simulation=Simulation(**given(section.simulation)) if section.kind == "simulated" else None,
        region=region_of(section),
        project=section.project,
        identity=identity_of(document, path, section),
        max_stops=defaults.max_stops,
        shared_ids=frozenset(section.shared_ids),
        id_owners=frozenset(section.id_owners.items()),
    )


def _base_url(document: PolicyDocument, path: KeyPath, section: ProviderSection) -> str:
    default = defaults_of(section).base_url or regional_url(section) or ""
    if section.base_url is None:
        if not default and section.kind == "bedrock":
            document.fault(path[:-1], "`region` is missing. Add it, such as `region: us-east-1`.")
        elif not default:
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
    has_credential = section.api_key or section.auth or section.kind in ("vertex", "bedrock")
    if has_credential and crosses_network_unencrypted(url):
        document.warn(path, "The provider's key will cross the network unencrypted. Use https:// if it has that.")
    return url


def _headers(document: PolicyDocument, path: KeyPath, headers: dict[str, Secret]) -> dict[str, Secret]:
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


def _tls(document: PolicyDocument, path: KeyPath, ca_file: str) -> ssl.SSLContext | None:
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
