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

# A body with none of these holds nothing signed.
_SIGNED_FIELD_HINTS = (b'ignature"', b'thinking"', b'"reasoning"', b'"reasoning_details"', b'"encrypted_content"')


class Passthrough(Translator):
    """A call in the provider's own format: patched, never rebuilt."""

    translated = False
    _dropped: tuple[str, ...] = ()

    def __init__(
        self, api: Endpoint, request: ParsedRequest, path: str, provider: str, owns_bare_signatures: bool
    ) -> None:
        self._api, self._request, self._provider, self._owns_bare_signatures = (
            api,
            request,
            provider,
            owns_bare_signatures,
        )
        self.path, self.needs_output_cap, self.takes_stops = path, api.needs_output_cap, api.takes_stops

    @property
    def dropped(self) -> tuple[str, ...]:
        return self._dropped

    def body(self, outgoing: AttemptSettings) -> bytes:
        body = self._request.body
        changes = self._changes(outgoing)
        changes["gateway"] = REMOVED
        if outgoing.max_tool_uses:
            changes |= limit_tool_uses(self._api, body.fields, outgoing.max_tool_uses)
        if body.may_hold_wrapped_signatures or (
            not self._owns_bare_signatures and any(hint in body.raw for hint in _SIGNED_FIELD_HINTS)
        ):
            cleaned = without_foreign_signatures(self._api.format.name, body.fields, partial(self._own, self._issuer()))
            self._dropped = ("thinking",) if "thinking" in cleaned else ()
            changes |= cleaned
        return body.patched(changes)

    def read_reply(
        self, raw: bytes, reply_info: ReplyInfo, new_filter: FilterFactory | None, charged: ChargedUsage
    ) -> bytes:
        reply = self._api.read_reply(raw, reply_info, new_filter)
        return reply if self._owns_bare_signatures else wrap_reply_signatures(reply, self._issuer())

    def relay(self, reply_info: ReplyInfo, new_filter: FilterFactory | None) -> StreamRelay:
        relay = self._api.relay(self._request, reply_info, new_filter)
        if not self._owns_bare_signatures:
            relay.rewrite = partial(wrap_event_signatures, issuer=self._issuer())
        return relay

    def _changes(self, outgoing: AttemptSettings) -> dict[str, object]:
        return self._api.changes(self._request, outgoing)

    def _issuer(self) -> SignatureCodec:
        return SignatureCodec(self._provider, "untranslated")

    def _own(self, issuer: SignatureCodec, signature: str) -> str | None:
        if not signature.startswith(WRAPPED_PREFIX):
            return signature if self._owns_bare_signatures else None
        blocks = issuer.open(signature)
        opened = as_text(blocks[0].get("signature")) if blocks else ""
        return opened if opened and opened.isascii() else None  # a caller can seal what no body may hold


class VertexClaudePassthrough(Passthrough):
    def _changes(self, outgoing: AttemptSettings) -> dict[str, object]:
        return super()._changes(outgoing) | {"model": REMOVED, "anthropic_version": VERTEX_VERSION}
