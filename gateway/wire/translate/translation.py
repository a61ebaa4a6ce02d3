"""One call's way to a provider of another format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2s

from gateway.model.chat_request import SignedReasoning
from gateway.wire.translate.signatures import SignatureCodec


class UntranslatableRequest(Exception):
    """The target cannot honour the call. `field` is the caller's name for it; `reason` completes "`field` …"."""

    def __init__(self, field: str, reason: str) -> None:
        self.field, self.reason = field[:80], reason
        super().__init__(f"`{self.field}` {reason}")


@dataclass(slots=True)
class Translation:
    issuer: SignatureCodec
    model: str
    request_id: str
    created: int
    on_vertex: bool = False
    field_names: Mapping[str, str] = field(default_factory=dict)  # the caller's, where they differ from chat's
    dropped: dict[str, None] = field(default_factory=dict)
    tool_names: dict[str, str] = field(default_factory=dict)  # the caller's, by those that the provider is given
    namespaces: dict[str, tuple[str, str]] = field(default_factory=dict)  # (namespace, name) by joined name
    free_text_tools: set[str] = field(default_factory=set)
    first_call_only: bool = False  # for a provider that cannot be told to make one call at a time

    def drop(self, name: str) -> None:
        self.dropped[self.field_names.get(name, name)] = None

    def unsupported(self, name: str, reason: str) -> UntranslatableRequest:
        return UntranslatableRequest(self.field_names.get(name, name), reason)

    def unseal(self, seal: str) -> list[SignedReasoning]:
        blocks = self.issuer.open(seal)
        if blocks is None:
            self.drop("earlier_reasoning")
        return [SignedReasoning(block) for block in blocks or ()]

    def new_id(self, position: int) -> str:
        return blake2s(f"{self.request_id}/{position}".encode(), digest_size=12).hexdigest()
