"""Values that a parser takes and a writer cannot pass on as they are."""

import json
from math import inf, nan

import pytest

from gateway.wire.reply import UnusableReply
from gateway.wire.translate.signatures import SignatureCodec
from tests.wire.traffic import HI, chunk, framed
from tests.wire.translators import Attempt, Said, gemini_chunk
from tests.wire.vendors import sse_data

HALF_AN_EMOJI = "\ud83d"


@pytest.mark.parametrize("encoding", ["float", "base64"])
@pytest.mark.parametrize("value", [inf, -inf, nan, True, 10**400])
def test_a_vector_holds_only_finite_numbers(value, encoding):
    with pytest.raises(UnusableReply, match="not all numbers"):
        Attempt("embeddings", "converse", {"encoding_format": encoding}).receive({"embedding": [0.5, value]})


def test_a_translated_stream_names_one_model_however_it_is_split():
    chunks = [gemini_chunk([{"text": "a<END>"}]), gemini_chunk([{"text": "b"}]) | {"modelVersion": "m-2"}]
    for pieces in (chunks, [b"".join(map(framed, chunks))]):
        events = sse_data(Attempt("responses", "gemini", stream=True).receive(pieces, ["<END>"]))
        assert {event["response"]["model"] for event in events if "response" in event} == {"m-1"}


def test_a_translated_stream_keeps_one_id():
    chunks = [chunk("a") | {"id": None}, chunk("b", "stop")]
    assert len({event["responseId"] for event in sse_data(Attempt("gemini", "chat", stream=True).receive(chunks))}) == 1


def test_nan_beside_half_an_emoji_is_still_written_as_json():
    raw = Attempt("messages", "gemini").receive(Said(calls=[{"a": nan, "b": HALF_AN_EMOJI, "c": "NaN"}]))
    assert json.loads(raw)["content"][0]["input"] == {"a": None, "b": HALF_AN_EMOJI, "c": "NaN"}


def test_a_wrapped_signature_that_holds_no_possible_signature_is_left_out():
    wrapped = SignatureCodec("p", "untranslated").wrap([{"signature": HALF_AN_EMOJI}])
    turn = {"role": "assistant", "content": [{"type": "thinking", "signature": wrapped}]}
    assert Attempt("messages", "messages", {"messages": [*HI, turn]}).sent()["messages"] == HI
