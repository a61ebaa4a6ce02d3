"""An output guardrail is one `TextFilter` and one line, and then holds for every kind of answer."""

from functools import partial

import pytest

from gateway.pipeline import output_filters
from tests.pipeline.rig import FIRST
from tests.support.masking import MaskWord
from tests.support.policies import policy_for
from tests.support.provider import Says
from tests.support.replies import (
    chat_body,
    chat_events,
    message_body,
    message_events,
    response_body,
    response_events,
    says_json,
)

REPLIES = {
    "chat": (chat_body, chat_events),
    "messages": (message_body, message_events),
    "responses": (response_body, response_events),
}
PIECES = ("It is hun", "ter2", " now. END hunter2")


@pytest.fixture
def add_guardrail(monkeypatch):
    def add(mask="[password]"):
        filters = [output_filters.stop_sequences, lambda call: partial(MaskWord, "hunter2", mask)]
        monkeypatch.setattr(output_filters, "OUTPUT_FILTERS", filters)

    return add


def gateway_on(rig, provider_api, **model):
    gateway = rig(policy_for(FIRST, kind="compatible", provider={"apis": [provider_api]}, model=model))
    whole, events = REPLIES[provider_api]
    gateway.script(
        "first", lambda heard: Says(events(*PIECES)) if heard.json.get("stream") else says_json(whole("".join(PIECES)))
    )
    return gateway


@pytest.mark.parametrize("stops", [[], ["END"]])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("provider_api", REPLIES)
@pytest.mark.parametrize("api", REPLIES)
async def test_a_filter_rewrites_whole_streamed_and_translated_answers(
    rig, add_guardrail, api, provider_api, stream, stops
):
    add_guardrail()
    client = await gateway_on(rig, provider_api, stop=stops).call(api, stream=stream)
    assert (client.status, client.record["outcome"]) == (200, "ok")
    assert "[password]" in client.text
    assert "hun" not in client.text.replace("chunk", "")
    assert "ter2" not in client.text
    assert client.record["stop_fired"] == bool(stops)


@pytest.mark.parametrize("api", REPLIES)
async def test_an_answer_that_was_cached_under_other_filters_is_not_served(rig, add_guardrail, api):
    gateway = gateway_on(rig, api, cache={"ttl": "1h"})
    assert "hunter2" in (await gateway.call(api, temperature=0)).text
    for mask in ("[password]", "[hidden]"):
        add_guardrail(mask)
        client = await gateway.call(api, temperature=0)
        assert client.record["cache"] == "miss"
        assert f"It is {mask} now." in client.text
        assert "hunter2" not in client.text


@pytest.mark.parametrize("first_streams", [False, True])
@pytest.mark.parametrize("provider_api", REPLIES)
@pytest.mark.parametrize("api", REPLIES)
async def test_a_filter_applies_once_and_a_hit_equals_the_original(
    rig, add_guardrail, api, provider_api, first_streams
):
    add_guardrail("<hunter2>")  # A second pass would add more brackets.
    gateway = gateway_on(rig, provider_api, cache={"ttl": "1h"}, stop=["END"])
    clients = [await gateway.call(api, temperature=0, stream=stream) for stream in (first_streams, False, True)]
    assert [client.record["cache"] for client in clients] == ["miss", "hit", "hit"]
    assert not any("<<" in client.text for client in clients)
    assert all("It is <hunter2> now. " in client.text for client in clients[1:])
    assert first_streams or clients[1].text == clients[0].text


async def test_a_hit_is_not_cut_at_a_stop_sequence_that_only_joining_its_blocks_made(rig):
    gateway = gateway_on(rig, "messages", cache={"ttl": "1h"}, stop=["END"])
    call = {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {}}
    content = [{"type": "text", "text": "THE E"}, call, {"type": "text", "text": "ND IS NEAR"}]
    gateway.script("first", lambda heard: says_json(message_body("") | {"content": content}))
    original, hit = [await gateway.call("chat", temperature=0) for _ in range(2)]
    assert "THE END IS NEAR" in original.text
    assert (hit.record["cache"], hit.text) == ("hit", original.text)
