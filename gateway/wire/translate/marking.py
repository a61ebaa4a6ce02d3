"""Where a model has several providers of the caller's format, the signatures of all but one must be told apart."""

from collections.abc import Iterator
from typing import Any

from gateway.wire.documents import Document, as_object, as_objects, as_text, dump, parse
from gateway.wire.gemini.fields import parts_of
from gateway.wire.translate.seals import Issuer, in_standard_alphabet

SIGNED_FIELDS = {
    "thinking": "signature",
    "signature_delta": "signature",
    "redacted_thinking": "data",
    "reasoning": "encrypted_content",
    "reasoning.text": "signature",
    "reasoning.encrypted": "data",
}
_HINTS = (b'ignature"', b'"redacted_thinking"', b'"encrypted_content"', b'"reasoning.encrypted"')
_DATA = b"data: "


def marked_reply(json: bytes, issuer: Issuer) -> bytes:
    """Takes a whole reply or one event's data, and changes nothing in it but signatures."""
    if not any(hint in json for hint in _HINTS):
        return json
    document, changed = as_object(parse(json)), False
    for holder, name in _places(document):
        if signature := as_text(holder.get(name)):
            holder[name], changed = in_standard_alphabet(issuer.seal([{"signature": signature}])), True
    return dump(document) if changed else json


def marked_event(event: bytes, issuer: Issuer) -> bytes:
    """Takes one event as a relay frames it: server-sent, or an entry of Gemini's array."""
    start, end = event.find(b"{", max(0, event.find(_DATA, 0, 300)) if event[:1] == b"e" else 0), event.rfind(b"}") + 1
    try:
        return event[:start] + marked_reply(event[start:end], issuer) + event[end:] if start >= 0 else event
    except ValueError:
        return event


def googles_extras(holder: Document) -> Document:
    """What Google's chat endpoint adds to a message or a call."""
    return as_object(as_object(holder.get("extra_content")).get("google"))


def _places(document: Document) -> Iterator[tuple[Document, str]]:
    lists: list[Any] = [document.get("content"), as_object(document.get("response") or document).get("output")]
    lists.append([document.get(name) for name in ("delta", "content_block", "item")])
    for choice in as_objects(document.get("choices")):
        message = as_object(choice.get("message") or choice.get("delta"))
        lists.append(message.get("reasoning_details"))
        for holder in (message, *as_objects(message.get("tool_calls"))):
            yield googles_extras(holder), "thought_signature"
    for entry in (entry for entries in lists for entry in as_objects(entries)):
        if name := SIGNED_FIELDS.get(as_text(entry.get("type"))):
            yield entry, name
    for candidate in as_objects(document.get("candidates")):
        yield from ((part, "thoughtSignature") for part in parts_of(candidate))
