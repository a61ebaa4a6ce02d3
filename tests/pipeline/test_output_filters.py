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
    def mask_password(call):
        return partial(MaskWord, "hunter2", "[password]")

    return lambda: monkeypatch.setattr(
        output_filters, "OUTPUT_FILTERS", [*output_filters.OUTPUT_FILTERS, mask_password]
    )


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


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", REPLIES)
async def test_a_filter_applies_to_an_answer_that_was_cached_before_it(rig, add_guardrail, api, stream):
    gateway = gateway_on(rig, api, cache={"ttl": "1h"})
    assert "hunter2" in (await gateway.call(api, temperature=0)).text
    add_guardrail()
    client = await gateway.call(api, temperature=0, stream=stream)
    assert client.record["cache"] == "hit"
    assert "It is [password] now." in client.text
    assert "hunter2" not in client.text
