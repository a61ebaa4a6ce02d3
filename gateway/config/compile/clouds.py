"""A provider in Google's, Amazon's or Microsoft's cloud: where it is, and whose credentials stand in for a key."""

from importlib.util import find_spec
from pathlib import Path

from gateway.config.policy import Identity
from gateway.config.schema.providers import ProviderSection
from gateway.config.source.document import PolicyDocument
from gateway.config.source.yaml_tree import KeyPath

# The modules that each needs, and the extra that installs them.
_LIBRARIES = {
    "google": (("google.auth", "requests"), "google"),
    "aws": (("botocore",), "aws"),
    "entra": (("azure.identity",), "azure"),
}


def region_of(section: ProviderSection) -> str | None:
    return section.region or ("global" if section.kind == "vertex" else None)


def regional_url(section: ProviderSection) -> str | None:
    region = region_of(section)
    if section.kind == "bedrock" and region:
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    if section.kind != "vertex":
        return None
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    return "https://aiplatform.googleapis.com" if region == "global" else f"https://{region}-aiplatform.googleapis.com"


def identity_of(document: PolicyDocument, path: KeyPath, section: ProviderSection) -> Identity | None:
    if section.api_key or "authorization" in map(str.lower, section.headers):
        for key in ("auth", "credentials_file", "profile"):
            if getattr(section, key):
                document.fault((*path, key), "This provider has a key as well. Remove one of the two.")
        return None
    if section.kind == "vertex":
        if not section.project:
            document.fault(path, "`project` is missing. Add the id of the Google Cloud project, or an `api_key`.")
        identity = Identity("google", _credentials_file(document, (*path, "credentials_file"), section))
    elif section.kind == "bedrock":
        if section.base_url and not section.region:
            document.fault(path, "`region` is missing, and AWS signatures name it. Add it, or an `api_key`.")
        identity = Identity("aws", section.profile)
    elif section.auth:
        identity = Identity("entra")
    else:
        return None
    modules, extra = _LIBRARIES[identity.cloud]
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
    except ModuleNotFoundError:  # its parent is missing too
        return False
