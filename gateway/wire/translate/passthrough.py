"""Passes a call to a provider that speaks the caller's format."""

from functools import partial

from gateway.wire.body import REMOVED
from gateway.wire.endpoint import Endpoint
from gateway.wire.filters.base import FilterFactory
from gateway.wire.json import as_text
from gateway.wire.messages.translate_request import VERTEX_VERSION
from gateway.wire.reply import ReplyInfo
from gateway.wire.request import AttemptSettings, ParsedRequest
from gateway.wire.scan.server_tools import limit_tool_uses
from gateway.wire.stream import StreamRelay
from gateway.wire.translate.base import ChargedUsage, Translator
from gateway.wire.translate.native_signatures import (
    without_foreign_signatures,
    wrap_event_signatures,
    wrap_reply_signatures,
)
from gateway.wire.translate.signatures import WRAPPED_PREFIX, SignatureCodec

# A body with none of these holds no signature.
_SIGNED_FIELD_HINTS = (b'ignature"', b'thinking"', b'"reasoning"', b'"reasoning_details"', b'"encrypted_content"')


class Passthrough(Translator):
    """Patches a few top-level fields and keeps the bytes of the rest, so that new features work untouched."""

    translated = False
    _dropped: tuple[str, ...] = ()

    def __init__(
        self, endpoint: Endpoint, request: ParsedRequest, path: str, provider: str, owns_bare_signatures: bool
    ) -> None:
        self._endpoint, self._request, self._provider = endpoint, request, provider
        self._owns_bare_signatures = owns_bare_signatures
        self.path, self.needs_output_cap, self.takes_stops = path, endpoint.needs_output_cap, endpoint.takes_stops

    @property
    def dropped(self) -> tuple[str, ...]:
        return self._dropped

    def body(self, settings: AttemptSettings) -> bytes:
        body = self._request.body
        changes = self._changes(settings)
        changes["gateway"] = REMOVED
        if settings.max_tool_uses:
            changes |= limit_tool_uses(self._endpoint, body.fields, settings.max_tool_uses)
        if body.may_hold_wrapped_signatures or (
            not self._owns_bare_signatures and any(hint in body.raw for hint in _SIGNED_FIELD_HINTS)
        ):
            cleaned = without_foreign_signatures(
                self._endpoint.format.name, body.fields, partial(self._unwrap, self._codec())
            )
            self._dropped = ("thinking",) if "thinking" in cleaned else ()
            changes |= cleaned
        return body.patched(changes)

    def read_reply(
        self, raw: bytes, reply_info: ReplyInfo, new_filter: FilterFactory | None, charged: ChargedUsage
    ) -> bytes:
        reply = self._endpoint.read_reply(raw, reply_info, new_filter)
        return reply if self._owns_bare_signatures else wrap_reply_signatures(reply, self._codec())

    def relay(self, reply_info: ReplyInfo, new_filter: FilterFactory | None) -> StreamRelay:
        relay = self._endpoint.relay(self._request, reply_info, new_filter)
        if not self._owns_bare_signatures:
            relay.rewrite = partial(wrap_event_signatures, codec=self._codec())
        return relay

    def _changes(self, settings: AttemptSettings) -> dict[str, object]:
        return self._endpoint.changes(self._request, settings)

    def _codec(self) -> SignatureCodec:
        return SignatureCodec(self._provider, "untranslated")

    def _unwrap(self, codec: SignatureCodec, signature: str) -> str | None:
        """Return a signature as this provider issued it, or None if it is another provider's."""
        if not signature.startswith(WRAPPED_PREFIX):
            return signature if self._owns_bare_signatures else None
        blocks = codec.unwrap(signature)
        unwrapped = as_text(blocks[0].get("signature")) if blocks else ""
        return unwrapped if unwrapped and unwrapped.isascii() else None  # A caller can wrap half an emoji, say.


class VertexClaudePassthrough(Passthrough):
    """Claude on Vertex AI takes Messages, with the model in the URL and the API's version in the body."""

    def _changes(self, settings: AttemptSettings) -> dict[str, object]:
        return super()._changes(settings) | {"model": REMOVED, "anthropic_version": VERTEX_VERSION}
