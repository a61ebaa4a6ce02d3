"""What this worker knows of prompts beyond the policy. control/ keeps it in step with the ledger."""

from gateway.model.version import ServedContent, VersionContent, VersionKey
from gateway.rules.prompts.rollout import PromptVersion


class RolloutState:
    def __init__(self) -> None:
        self.rolled_back: dict[str, frozenset[str]] = {}  # versions, by prompt
        self.rolled_back_by_tenant: dict[str, dict[str, frozenset[str]]] = {}  # versions, by prompt and then by tenant
        self.served: dict[VersionKey, ServedContent] = {}
        self.unsaved: set[VersionKey] = set()  # first served here, and not yet in the ledger
        self._restored: dict[tuple[str, str], PromptVersion] = {}  # by number and digest

    def rolled_back_for(self, prompt: str, tenant: str) -> frozenset[str]:
        """The versions that are rolled back for this tenant, alone or with everyone."""
        own = self.rolled_back_by_tenant.get(prompt, {}).get(tenant, ())
        return self.rolled_back.get(prompt, frozenset()).union(own)

    def as_served(self, prompt: str, version: PromptVersion) -> PromptVersion:
        """The policy's version, unless it has been edited since it first served a call."""
        served = self.served.get((prompt, version.number))
        if served is None or served.digest == version.digest:
            return version
        if (key := (version.number, served.digest)) not in self._restored:
            self._restored[key] = PromptVersion.of(version.number, VersionContent.from_text(served.text))
        return self._restored[key]

    def record_use(self, prompt: str, version: PromptVersion) -> None:
        if (key := (prompt, version.number)) not in self.served:
            self.served[key] = ServedContent(version.digest, version.content.to_text())
            self.unsaved.add(key)
