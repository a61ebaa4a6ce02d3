import contextlib
import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.model.usage import Usage
from gateway.wire.body import Body
from gateway.wire.gemini.endpoint import GeminiEndpoint
from gateway.wire.json import encode_exact
from gateway.wire.registry import ENDPOINTS
from gateway.wire.replay.base import NotReplayable
from gateway.wire.request import ParsedRequest
from tests.support.replies import chat_body, chat_chunk, chat_events, message_events, response_events, sse, typed
from tests.wire.replay.samples import GEMINI, RESPONSE, SAMPLES, gemini_body
from tests.wire.sdks import assemble as by_the_sdk

REQUEST = ParsedRequest(Body(b"{}"), "m")


def assemble(api, events, usage=None):
    return ENDPOINTS[api].replay.assemble(ENDPOINTS[api].replay.parse_events(b"".join(events)), usage or Usage())


@pytest.mark.parametrize("api", SAMPLES)
def test_a_stream_assembles_into_the_whole_reply_and_back(api):
    whole, events = SAMPLES[api]
    assert assemble(api, events) == whole
    assert assemble(api, [ENDPOINTS[api].replay.as_stream(whole, REQUEST)]) == whole


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_the_sdk_makes_the_same_of_a_replay_as_of_the_original(api):
    whole, events = SAMPLES[api]
    text, replayed = by_the_sdk(api, ENDPOINTS[api].replay.as_stream(whole, REQUEST))
    original = by_the_sdk(api, b"".join(events))[1].to_dict(warnings=False)
    assert (text, replayed.to_dict(warnings=False)) == ("Checking.", original)


def test_a_gemini_stream_may_be_one_array():
    replay = GeminiEndpoint("m", stream=True, as_array=True).replay
    array = b"[" + b",\r\n".join(event.removeprefix(b"data:") for event in SAMPLES["gemini"][1]) + b"]"
    assert replay.assemble(replay.parse_events(array), Usage()) == GEMINI
    assert json.loads(replay.as_stream(GEMINI, REQUEST)) == [GEMINI]


def test_interleaved_choices_stay_apart():
    def chunk(index, text, finish=None):
        return sse({"choices": [{"index": index, "delta": {"content": text}, "finish_reason": finish}]})

    reply = assemble("chat", [chunk(1, "b"), chunk(0, "a"), chunk(1, "B", "length"), chunk(0, "A", "stop")])
    assert [choice["message"]["content"] for choice in reply["choices"]] == ["aA", "bB"]
    assert ENDPOINTS["chat"].replay.finish_reasons(
        assemble("chat", [ENDPOINTS["chat"].replay.as_stream(reply, REQUEST)])
    ) == [
        "stop",
        "length",
    ]


def test_a_response_echoes_its_own_caller():
    stored = RESPONSE | {"user": "ann", "metadata": {"trace": "1"}, "safety_identifier": "ann"}
    request = ParsedRequest(Body(b'{"user": "bob"}'), "m")
    own = RESPONSE | {"user": "bob", "metadata": {}, "safety_identifier": None}
    assert json.loads(ENDPOINTS["responses"].replay.as_reply(encode_exact(stored), request)) == own
    assert b'"ann"' not in ENDPOINTS["responses"].replay.as_stream(stored, request)


@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("chat", chat_events(chat_chunk(novel="a"), chat_chunk(novel="b"))),
        ("chat", chat_events(chat_chunk(content=[{"type": "thinking"}]))),
        ("chat", chat_events(chat_chunk(tool_calls=[{"index": 0, "id": "a"}, {"index": 0, "id": "b"}]))),
        ("messages", message_events(typed("novel_event"))),
        ("messages", message_events(typed("content_block_delta", index=0, delta={"type": "novel", "x": 1}))),
        (
            "messages",
            message_events(
                typed("content_block_delta", index=0, delta={"type": "input_json_delta", "partial_json": "{"})
            ),
        ),
        ("responses", [*response_events("a")[:-1], typed("response.completed", response={"output": []})]),
        ("responses", response_events("a")[:-1]),
        ("gemini", [sse(gemini_body({"functionCall": {"partialArgs": []}}))]),
    ],
)
def test_what_might_come_back_changed_is_refused(api, events):
    with pytest.raises(NotReplayable):
        assemble(api, events)


def test_audio_is_not_turned_into_a_stream():
    with pytest.raises(NotReplayable):
        ENDPOINTS["chat"].replay.as_stream(chat_body(choices=[{"message": {"audio": {"data": "AAAA"}}}]), REQUEST)


def places(value):
    for name in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, name
        yield from places(value[name])


@pytest.mark.parametrize("api", SAMPLES)
@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(place=st.integers(0, 10_000), odd=st.sampled_from([None, True, 7, 0.5, "", "x", [], [1], [{}], {}, {"a": []}]))
def test_a_value_of_any_type_anywhere_is_replayed_or_refused(api, place, odd):
    replay = ENDPOINTS[api].replay
    whole, events = copy.deepcopy(SAMPLES[api][0]), list(replay.parse_events(b"".join(SAMPLES[api][1])))
    for document in (whole, events):
        found = [(holder, name) for holder, name in places(document) if holder is not events]
        holder, name = found[place % len(found)]
        holder[name] = copy.deepcopy(odd)
    for make in (lambda: whole, lambda: replay.assemble(iter(events), Usage())):
        with contextlib.suppress(NotReplayable):
            reply = make()
            replay.finish_reasons(reply)
            assert encode_exact(reply) and replay.as_stream(reply, REQUEST).endswith(b"\n\n")
