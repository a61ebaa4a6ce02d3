import json

import pytest

from gateway.model.version import VersionContent
from gateway.wire.body import Body
from gateway.wire.format import PromptText
from gateway.wire.gemini.endpoint import GeminiCountTokensEndpoint, GeminiEndpoint
from gateway.wire.registry import ENDPOINTS
from gateway.wire.responses.endpoint import InputTokensEndpoint

CONTENT = VersionContent(model="new", parameters={"temperature": 0.5, "max_tokens": 50, "seed": 7}, stop=("END",))
SHOT, HI = {"role": "assistant", "content": "Shot"}, {"role": "user", "content": "Hi"}
GEMINI_SHOT, GEMINI_HI = {"role": "model", "parts": [{"text": "Shot"}]}, {"parts": [{"text": "Hi"}]}


def applied(api, fields, content=CONTENT):
    raw = fields if isinstance(fields, bytes) else json.dumps(fields).encode()
    return api.with_prompt(
        api.read_request(Body(raw)), content, PromptText("Ours", [("assistant", "Shot"), ("user", " ")])
    )


@pytest.mark.parametrize(
    ("api", "given", "expected"),
    [
        (
            ENDPOINTS["chat"],
            {"messages": [{"role": "developer", "content": "Own"}, HI], "stop": "X", "max_tokens": 9, "temperature": 1},
            {
                "messages": [{"role": "system", "content": "Ours"}, {"role": "developer", "content": "Own"}, SHOT, HI],
                "stop": ["X", "END"],
                "max_tokens": 50,
                "temperature": 0.5,
                "seed": 7,
            },
        ),
        (
            ENDPOINTS["responses"],
            {"input": "Hi", "instructions": "Own"},
            {"input": [SHOT, HI], "instructions": "Ours\n\nOwn", "temperature": 0.5}
            | {"max_output_tokens": 50, "stop": ["END"]},
        ),
        (
            ENDPOINTS["messages"],
            {"messages": [HI], "system": "Own", "max_tokens": 9},
            {"messages": [SHOT, HI], "system": [{"type": "text", "text": text} for text in ("Ours", "Own")]}
            | {"max_tokens": 50, "temperature": 0.5, "stop_sequences": ["END"]},
        ),
        (ENDPOINTS["count_tokens"], {"messages": [HI]}, {"messages": [SHOT, HI], "system": "Ours"}),
        (
            InputTokensEndpoint(),
            {"input": [HI], "previous_response_id": "r"},
            {"input": [HI], "previous_response_id": "r", "instructions": "Ours"},
        ),
    ],
)
def test_a_version_is_written_in_the_callers_format(api, given, expected):
    request = applied(api, {"model": "old", "future": 1, **given})
    assert (request.model, request.body.fields) == ("new", {"model": "new", "future": 1, **expected})


def test_gemini_keeps_the_callers_spelling():
    own = {"system_instruction": {"parts": {"text": "Own"}}, "generation_config": {"max_output_tokens": 9, "top_k": 1}}
    request = applied(GeminiEndpoint("old"), {"contents": GEMINI_HI, **own})
    assert (request.model, request.output_cap, request.stops) == ("new", 50, ("END",))
    assert request.body.fields == {
        "contents": [GEMINI_SHOT, GEMINI_HI],
        "system_instruction": {"parts": [{"text": "Ours"}, {"text": "Own"}]},
        "generation_config": {"max_output_tokens": 50, "top_k": 1, "temperature": 0.5, "seed": 7}
        | {"stopSequences": ["END"]},
    }


def test_geminis_count_takes_the_long_form():
    inner = {"contents": [GEMINI_SHOT, GEMINI_HI], "systemInstruction": {"parts": [{"text": "Ours"}]}}
    for given in ({"contents": [GEMINI_HI]}, {"generateContentRequest": {"contents": [GEMINI_HI]}}):
        assert applied(GeminiCountTokensEndpoint("old"), given).body.fields == {"generateContentRequest": inner}


def test_fields_apply_to_their_own_api_and_keep_a_groups_other_settings():
    fields = {"responses": {"reasoning": {"summary": "auto"}, "store": False}, "chat": {"n": 2}}
    content = VersionContent(parameters={"reasoning_effort": "low"}, fields=fields)
    sent = applied(ENDPOINTS["responses"], {"model": "m", "reasoning": {"own": 1}}, content).body.fields
    assert (sent["reasoning"], sent["store"]) == ({"own": 1, "summary": "auto", "effort": "low"}, False)
    assert "n" not in sent


def test_the_callers_messages_keep_their_bytes():
    turn = b'{"role": "user", "id": 123456789012345678901234567890}'
    assert turn in applied(ENDPOINTS["messages"], b'{"model": "m", "messages": [%s]}' % turn).body.patched({})
