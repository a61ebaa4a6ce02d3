"""Works out which keys stay in force when a reload is refused.

Removing a key must not wait for an unrelated fault to be mended. So a key of the last good policy stays only while the
files still hold it, or while its file cannot be read. It never gets more than the last good policy gave it.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias, get_args

from gateway.config.policy import Key, Operator, Policy, Role
from gateway.config.schema.readers import moment
from gateway.config.source.document import PolicyDocument
from gateway.config.source.environment import expand
from gateway.config.source.key_scan import digests_in, settings_in, without_comments
from gateway.config.source.yaml_tree import YamlNode

Owner: TypeAlias = tuple[str, str]  # the section, and the name in it

_SECTIONS = ("tenants", "operators")
_ROLES: tuple[Role, ...] = get_args(Role)  # the highest first


@dataclass(slots=True)
class _KeyListing:
    """What the files say about one key, as it is written."""

    owner: Owner | None = None  # None: it was found only in a file's text
    expires: str = ""
    role: str = ""


def files_of_owners(document: PolicyDocument) -> dict[Owner, str]:
    """Return the file in which each tenant and operator is defined."""
    return {owner: node.file for owner, node in _entries(document)}


def keys_still_held(
    good: Policy, files: Mapping[Owner, str], in_force: Mapping[bytes, Key], document: PolicyDocument
) -> dict[bytes, Key]:
    """Return those of the `good` policy's keys that the refused `document` has not removed.

    `files` says where the good policy's owners were defined. Where the document cannot tell, `in_force` stands.
    """
    listed, defined = _listings(document), files_of_owners(document)
    unlisted = good.keys.keys() - listed.keys()
    mentioned = _mentions(document, good, unlisted) if unlisted else {}
    if unlisted == good.keys.keys() and not mentioned and _is_unfinished(document, files):
        return dict(in_force)
    held = {}
    for digest, key in good.keys.items():
        owner = _owner_of(key)
        if listings := listed.get(digest):
            listing = next((each for each in listings if each.owner == owner), listings[0])
            new_owner = listing.owner or owner
            is_renamed = owner not in defined and new_owner not in files and new_owner[0] == owner[0]
            if new_owner == owner or is_renamed:
                held[digest] = _narrowed(key, listing, good, document)
        elif digest in mentioned:
            held[digest] = _narrowed(key, mentioned[digest], good, document)
        elif digest in in_force and any(Path(files[owner]).is_relative_to(path) for path in document.unreadable):
            held[digest] = in_force[digest]
    return held


def describe_changes(good: Mapping[bytes, Key], held: Mapping[bytes, Key]) -> Iterator[str]:
    """Yield a line for each key that has been revoked or restricted. No line holds a key or its hash."""
    for digest, key in good.items():
        if (now := held.get(digest)) is key:
            continue
        section, name = _owner_of(key)
        which = f"{f'The key `{key.name}`' if key.name else 'A key'} of {section.removesuffix('s')} `{name}`"
        if now is None:
            yield f"{which} is revoked."
            continue
        if now.expires != key.expires:
            yield f"{which} expires sooner."
        if isinstance(now.owner, Operator) and now.owner != key.owner:
            yield f"{which} has only the role {now.owner.role}."


def _owner_of(key: Key) -> Owner:
    return "operators" if isinstance(key.owner, Operator) else "tenants", key.owner.name


def _entries(document: PolicyDocument) -> Iterator[tuple[Owner, YamlNode]]:
    for section in _SECTIONS:
        for name, node in _fields(document.top.get(section)).items():
            yield (section, name), node


def _fields(node: YamlNode | None) -> dict[str, YamlNode]:
    return node.value if node and isinstance(node.value, dict) else {}


def _text(node: YamlNode | None) -> str:
    return node.value if node and isinstance(node.value, str) else ""


def _listings(document: PolicyDocument) -> dict[bytes, list[_KeyListing]]:
    """Return the keys that stand where a key belongs, whatever else is wrong with their entries."""
    listed: dict[bytes, list[_KeyListing]] = {}
    for owner, entry in _entries(document):
        fields = _fields(entry)
        keys = fields.get("keys" if owner[0] == "tenants" else "key")
        for item in keys.value if keys and isinstance(keys.value, list) else [keys]:
            with suppress(ValueError):  # an unset variable, or a faulty hash
                digest = _digest_of(expand(_text(_fields(item).get("key") or item), document.environ).strip())
                listing = _KeyListing(owner, _text(_fields(item).get("expires")), _text(fields.get("role")))
                listed.setdefault(digest, []).append(listing)
    return listed


def _digest_of(text: str) -> bytes:
    return bytes.fromhex(text[7:]) if text[:7].lower() == "sha256:" else hashlib.sha256(text.encode()).digest()


def _mentions(document: PolicyDocument, good: Policy, unlisted: set[bytes]) -> dict[bytes, _KeyListing]:
    """Return the keys that are anywhere in a file with a fault, since a typo can hide a key that nobody removed."""
    # While one file cannot be parsed, the faults of the others are not known.
    suspects = {fault.file for fault in document.faults} if document.is_complete else document.texts.keys()
    mentioned: dict[bytes, _KeyListing] = {}
    for file in suspects & document.texts.keys():
        lines = without_comments(document.texts[file])
        found = digests_in(lines, document.environ) & good.keys.keys()
        if found.isdisjoint(unlisted):
            continue
        mentioned |= {digest: _KeyListing() for digest in found - mentioned.keys()}
        for name in ("expires", "role"):
            for value, mapping in settings_in(lines, name):
                if len(beside := [each for each in digests_in(mapping, document.environ) if each in mentioned]) == 1:
                    setattr(mentioned[beside[0]], name, value)
    return mentioned


def _is_unfinished(document: PolicyDocument, files: Mapping[Owner, str]) -> bool:
    """Whether the policy's only file ends before it comes to the tenants, as one does that is still being written."""
    if len(document.texts) != 1 or document.texts.keys() != set(files.values()):
        return False
    if document.is_complete:
        return "tenants" not in document.top
    (text,) = document.texts.values()
    return not any("keys" in line for line in without_comments(text))


def _narrowed(key: Key, listing: _KeyListing, good: Policy, document: PolicyDocument) -> Key:
    """Apply an earlier expiry or a lower role. A value that cannot be read changes nothing."""
    if listing.expires:
        with suppress(ValueError, OverflowError):
            written = moment(expand(listing.expires, document.environ).strip())
            expires = written.replace(tzinfo=written.tzinfo or good.timezone).timestamp()
            if key.expires is None or expires < key.expires:
                key = replace(key, expires=expires)
    if isinstance(key.owner, Operator):
        with suppress(ValueError):
            written_role = expand(listing.role, document.environ).strip().lower()
            for role in _ROLES[_ROLES.index(key.owner.role) + 1 :]:
                if role == written_role:
                    return replace(key, owner=Operator(key.owner.name, role))
    return key
