"""Filters that rewrite text, alone and after stop sequences, however the text is divided."""

import json
from functools import partial

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gateway.wire.body import Body
from gateway.wire.filters.base import FilterChain
from gateway.wire.filters.stops import StopFilter
from gateway.wire.gemini.endpoint import GeminiEndpoint
from gateway.wire.registry import ENDPOINTS
from gateway.wire.reply import ReplyInfo
from tests.support.masking import MaskWord
from tests.wire.sdks import assemble
from tests.wire.test_stop_sequences import before_first, blocks, texts_in
from tests.wire.traffic import DONE, ESTIMATE, EVENTS, STREAMED, chunk, framed, request, seeded, whole

masks = st.sampled_from(["", "Z", "ZZZZZ"])
stop_lists = st.sampled_from([[], ["YY"], ["YXY", "XXX"]])


def chain(stops, mask):
    masking = partial(MaskWord, "XY", mask)
    return partial(FilterChain, [partial(StopFilter, stops), masking]) if stops else masking


def relayed(endpoint, parsed_request, events, new_filter):
    relay = endpoint.relay(parsed_request, ReplyInfo(), new_filter)
    sent = b"".join(relay.feed(framed(event)) for event in events if not relay.over) + relay.feed_end()
    assert relay.failure is None
    return sent + relay.ending(ESTIMATE)


def events_in(raw):
    return [json.loads(line[6:]) for line in raw.split(b"\n") if line.startswith(b"data: {")]


@pytest.mark.parametrize("api", STREAMED)
@seeded
@given(blocks, stop_lists, st.sampled_from(["ZZZZZ", "ZXYZ"]))  # A second pass would change the second mask.
@example([["X"], ["Y"], ["X"]], [], "ZZZZZ")
@example([["XY"]], [], "ZXYZ")
def test_a_stream_says_the_same_as_the_whole_reply(api, blocks, stops, mask):
    texts, new_filter = ["".join(block) for block in blocks], chain(stops, mask)
    expected = before_first("".join(texts), stops).replace("XY", mask)
    raw = relayed(ENDPOINTS[api], request(api, stream=True), EVENTS[api](*blocks), new_filter)
    assert assemble(api, raw)[0] == expected
    if api == "responses":
        for kind in ("output_text.done", "content_part.done", "output_item.done", "completed"):
            assert texts_in([event for event in events_in(raw) if event["type"] == f"response.{kind}"]) == expected
    reply = ENDPOINTS[api].read_reply(json.dumps(whole(api, *texts)).encode(), ReplyInfo(), new_filter)
    assert texts_in(json.loads(reply) | {"stop_sequence": None}) == expected


@seeded
@given(blocks, stop_lists, masks)
def test_text_may_grow_shrink_or_vanish(blocks, stops, mask):
    expected = before_first("".join(map("".join, blocks)), stops).replace("XY", mask)
    events = EVENTS["messages"](*blocks)
    raw = relayed(ENDPOINTS["messages"], request("messages", stream=True), events, chain(stops, mask))
    assert assemble("messages", raw)[0] == expected


def test_gemini_answers_are_rewritten_and_quote_nothing():
    def reply(*texts, **more):
        return {"candidates": [{"content": {"parts": [{"text": text} for text in texts]}, **more}]}

    ending = {"finishReason": "STOP", "groundingMetadata": {"groundingSupports": [{"segment": {"text": "XY"}}]}}
    endpoint = GeminiEndpoint("m", stream=True)
    parsed_request = endpoint.read_request(Body(b'{"contents": []}'))
    raw = relayed(endpoint, parsed_request, [reply("YX"), reply("Y"), reply("Y", **ending)], chain([], "Z"))
    assert texts_in(events_in(raw)) == "YZY"
    raw = endpoint.read_reply(json.dumps(reply("YX", "YY", **ending)).encode(), ReplyInfo(), chain([], "Z"))
    assert texts_in(json.loads(raw)) == "YZY"


def test_log_probabilities_do_not_spell_out_rewritten_text():
    def spelled(text):
        return {"content": [{"token": letter, "logprob": -1} for letter in text]}

    events = [chunk(piece, logprobs=spelled(piece)) for piece in ("X", "Y")] + [chunk(finish="stop"), DONE]
    assert texts_in(events_in(relayed(ENDPOINTS["chat"], request("chat", stream=True), events, chain([], "Z")))) == "Z"
    reply = whole("chat", "XY")
    reply["choices"][0]["logprobs"] = spelled("XY")
    assert (
        texts_in(json.loads(ENDPOINTS["chat"].read_reply(json.dumps(reply).encode(), ReplyInfo(), chain([], "Z"))))
        == "Z"
    )
