"""Chooses the cloud credentials that stand in for a provider's key, and checks that they can be used."""

from importlib.util import find_spec
from pathlib import Path

from gateway.config.policy import Identity
from gateway.config.schema.providers import ProviderSection
from gateway.config.source.document import PolicyDocument
from gateway.config.source.yaml_tree import KeyPath
from gateway.providers.registry import ADAPTERS

# The modules that each cloud needs, and the extra that installs them.
_LIBRARIES = {
    "google": (("google.auth", "requests"), "google"),
    "aws": (("botocore",), "aws"),
    "entra": (("azure.identity",), "azure"),
}


def identity_of(document: PolicyDocument, path: KeyPath, section: ProviderSection) -> Identity | None:
    """Return where the provider's cloud credentials come from, or None if it has a key or needs none."""
    if section.api_key or "authorization" in map(str.lower, section.headers):
        for key in ("auth", "credentials_file", "profile"):
            if getattr(section, key):
                document.fault((*path, key), "This provider has a key as well. Remove one of the two.")
        return None
    if (cloud := ADAPTERS[section.kind].cloud or section.auth) is None:
        return None
    if cloud == "google" and not section.project:
        document.fault(path, "`project` is missing. Add the id of the Google Cloud project, or an `api_key`.")
    if cloud == "aws" and section.base_url and not section.region:
        document.fault(path, "`region` is missing, and AWS signatures name it. Add it, or an `api_key`.")
    identity = Identity(cloud, _credentials_file(document, (*path, "credentials_file"), section) or section.profile)
    modules, extra = _LIBRARIES[cloud]
    if not all(map(_is_installed, modules)):
        document.fault(path, f"Its credentials need a library. Run `pip install 'llm-policy-gateway[{extra}]'`.")
    return identity


def _credentials_file(document: PolicyDocument, path: KeyPath, section: ProviderSection) -> str | None:
    if section.credentials_file is None:
        return None
    file = Path(document.locate(path)[0].file).parent / section.credentials_file.reveal()
    try:
        file.open("rb").close()
    except (OSError, ValueError):
        document.fault(path, "This file cannot be read. Give its path, relative to this policy file, not its text.")
    return str(file.absolute())


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing too.
        return False
