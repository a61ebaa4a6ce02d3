"""Whatever stands in any field of a request or a reply, a translator raises only what it declares."""

import json
from contextlib import suppress

import pytest

from gateway.model.errors import CallError
from gateway.wire.reply import ReportedError, UnusableReply
from gateway.wire.scan.input_size import InputScan
from gateway.wire.translate.translation import UntranslatableRequest
from tests.wire.conversations import OPENING, with_results
from tests.wire.test_arbitrary_json import ODD, paths, replaced
from tests.wire.test_translated_embeddings import TARGETS, embed
from tests.wire.test_translated_requests import ATTACHMENTS, CLAUDE_CODE, CODEX, FORCED_AND_STRUCTURED
from tests.wire.translators import CALLERS, Attempt, Said
from tests.wire.vendors import hear

PROVIDERS = (*CALLERS, "converse")
SAID = Said(["a<E"], [{"k": 1}], "Hm.")


def variants(sound):
    return enumerate(replaced(sound, path, value) for path in list(paths(sound))[1:] for value in ODD)


def requests_of(caller):
    heard = hear(caller, Attempt(caller, "converse", OPENING[caller]).receive(SAID), False)
    fields = with_results(caller, heard) | FORCED_AND_STRUCTURED[caller]
    turns = fields.get("messages") or fields.get("input") or fields["contents"]
    turns.append({"role": "user", "parts" if caller == "gemini" else "content": ATTACHMENTS[caller]})
    return [fields, *{"messages": [CLAUDE_CODE], "responses": [CODEX]}.get(caller, [])]


@pytest.mark.parametrize("caller", CALLERS)
def test_every_field_of_a_request_may_hold_every_type(caller):
    for sound in requests_of(caller):
        for number, fields in variants(sound):
            # Providers take turns: their count and that of the values have no common factor.
            for provider in {caller, PROVIDERS[number % len(PROVIDERS)]}:
                with suppress(CallError, UntranslatableRequest):
                    attempt = Attempt(caller, provider, fields, owns_bare_signatures=False)
                    assert InputScan(attempt.request.body).size().likely >= 1
                    assert isinstance(attempt.api.format.first_user_text(attempt.request.body.fields), str)
                    assert attempt.sent(2000, ("s",))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_every_field_of_a_reply_may_hold_every_type(provider, stream):
    attempts = [
        Attempt(caller, provider, OPENING[caller], stream=stream, owns_bare_signatures=False) for caller in CALLERS
    ]
    sound = SAID.pieces(provider) if stream else SAID.whole(provider)
    binary = stream and provider == "converse"
    for number, reply in variants([payload for _, payload in sound] if binary else sound):
        attempt = attempts[(number + number // len(ODD)) % len(attempts)]
        with suppress(ReportedError, UnusableReply):
            raw = attempt.receive(
                list(zip((it[0] for it in sound), reply, strict=True)) if binary else reply, ["<END>"]
            )
            assert attempt.relay.over if stream else isinstance(json.loads(raw), dict)


@pytest.mark.parametrize("target", TARGETS)
def test_every_field_of_an_embedding_may_hold_every_type(target):
    for _, reply in variants(TARGETS[target][2]):
        with suppress(ReportedError, UnusableReply):
            assert len(json.loads(embed(target).receive(reply))["data"]) == 1
    for _, fields in variants(
        {"input": ["a"], "dimensions": 1, "encoding_format": "float", "input_type": "clustering"}
    ):
        with suppress(CallError, UntranslatableRequest):
            assert embed(target, **fields).sent()


def test_a_schema_nested_as_deeply_as_a_body_may_be_is_translated():
    schema = {"type": "STRING"}
    for _ in range(245):
        schema = {"type": "ARRAY", "items": schema}
    for provider in ("chat", "messages", "converse"):
        assert "string" in json.dumps(
            Attempt("gemini", provider, {"generationConfig": {"responseSchema": schema}}).sent()
        )
