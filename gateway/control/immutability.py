"""A version that has served calls must stay as it was, or its figures would describe two prompts."""

from collections.abc import Iterator, Mapping

from gateway.config.faults import Fault
from gateway.config.policy import Policy
from gateway.model.version import Served, VersionKey
from gateway.rules.rollout import Version


def edited(policy: Policy, served: Mapping[VersionKey, Served]) -> Iterator[tuple[str, Version]]:
    for name, prompt in policy.prompts.items():
        for number, version in prompt.versions.items():
            if (original := served.get((name, number))) and original.digest != version.digest:
                yield name, version


def fault_for(name: str, version: Version) -> Fault:
    major, minor, patch = version.number.split(".")
    message = (
        "This version has served calls, so it cannot change. Undo the edit, and add a version with it, "
        f"such as {major}.{minor}.{int(patch) + 1}."
    )
    return Fault(message, *version.defined_at, f"prompts.{name}.versions.{version.number}")


def new_edits(old: Policy, new: Policy, served: Mapping[VersionKey, Served]) -> list[Fault]:
    """An edit that the gateway started with is already alerted on, and must not block, say, revoking a key."""
    known = {(name, version.number, version.digest) for name, version in edited(old, served)}
    return [fault_for(name, v) for name, v in edited(new, served) if (name, v.number, v.digest) not in known]
