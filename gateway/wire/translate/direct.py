from functools import partial

from gateway.rules.stops import Stops
from gateway.wire.api import Api
from gateway.wire.body import REMOVED
from gateway.wire.documents import as_text
from gateway.wire.messages.write_prompt import VERTEX_VERSION
from gateway.wire.reading import Reading
from gateway.wire.request import Outgoing, Request
from gateway.wire.server_tools import limit_tool_uses
from gateway.wire.stream import StreamRelay
from gateway.wire.translate.base import Bridge, ChargedUsage
from gateway.wire.translate.history import without_foreign_signatures
from gateway.wire.translate.marking import marked_event, marked_reply
from gateway.wire.translate.seals import MARK, Issuer

# A body with none of these holds nothing signed.
_SIGNS = (b'ignature"', b'thinking"', b'"reasoning"', b'"reasoning_details"', b'"encrypted_content"')


class Direct(Bridge):
    """A call in the provider's own format: patched, never rebuilt."""

    translated = False
    _dropped: tuple[str, ...] = ()

    def __init__(self, api: Api, request: Request, path: str, provider: str, owns_unmarked: bool) -> None:
        self._api, self._request, self._provider, self._owns_unmarked = api, request, provider, owns_unmarked
        self.path, self.needs_output_cap, self.takes_stops = path, api.needs_output_cap, api.takes_stops

    @property
    def dropped(self) -> tuple[str, ...]:
        return self._dropped

    def body(self, outgoing: Outgoing) -> bytes:
        body = self._request.body
        changes = self._changes(outgoing)
        changes["gateway"] = REMOVED
        if outgoing.max_tool_uses:
            changes |= limit_tool_uses(self._api.name, body.fields, outgoing.max_tool_uses)
        if body.may_hold_seals or (not self._owns_unmarked and any(hint in body.raw for hint in _SIGNS)):
            cleaned = without_foreign_signatures(self._api.name, body.fields, partial(self._own, self._issuer()))
            self._dropped = ("thinking",) if "thinking" in cleaned else ()
            changes |= cleaned
        return body.patched(changes)

    def read_reply(self, raw: bytes, reading: Reading, stops: Stops | None, charged: ChargedUsage) -> bytes:
        reply = self._api.read_reply(raw, reading, stops)
        return reply if self._owns_unmarked else marked_reply(reply, self._issuer())

    def relay(self, reading: Reading, stops: Stops | None) -> StreamRelay:
        relay = self._api.relay(self._request, reading, stops)
        if not self._owns_unmarked:
            relay.rewrite = partial(marked_event, issuer=self._issuer())
        return relay

    def _changes(self, outgoing: Outgoing) -> dict[str, object]:
        return self._api.changes(self._request, outgoing)

    def _issuer(self) -> Issuer:
        return Issuer(self._provider, "untranslated")

    def _own(self, issuer: Issuer, signature: str) -> str | None:
        if not signature.startswith(MARK):
            return signature if self._owns_unmarked else None
        blocks = issuer.open(signature)
        opened = as_text(blocks[0].get("signature")) if blocks else ""
        return opened if opened and opened.isascii() else None  # a caller can seal what no body may hold


class DirectToVertexClaude(Direct):
    def _changes(self, outgoing: Outgoing) -> dict[str, object]:
        return super()._changes(outgoing) | {"model": REMOVED, "anthropic_version": VERTEX_VERSION}
