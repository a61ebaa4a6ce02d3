from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.wire.sse import MAX_EVENT_BYTES, EventTooLarge, SseParser, StreamEvent
from tests.wire.traffic import DONE, EVENTS, STREAMED, chunk, framed, relay, seeded

ends = st.sampled_from(["\n", "\r\n", "\r"])
framings = st.fixed_dictionaries(
    {
        "end": ends,
        "space": st.sampled_from(["", " "]),
        "extra": st.lists(st.sampled_from([": wait", ":", ":data: x", "id: 7", "retry: 5", "other"]), max_size=2),
        "indent": st.sampled_from([None, 1]),
        "escape": st.booleans(),
    }
)


def split(raw, cuts):
    return [raw[start:end] for start, end in pairwise([0, *sorted(cut % (len(raw) + 1) for cut in cuts), len(raw)])]


def splits(raw):
    return [split(raw, range(len(raw))), *(split(raw, [cut]) for cut in range(len(raw)))]


def parsed(pieces, limit=MAX_EVENT_BYTES):
    parser, events = SseParser(limit), []
    try:
        for piece in pieces:
            events += parser.feed(piece)
    except EventTooLarge as error:
        return [*events, *error.earlier, "too large"]
    return events + parser.close()


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_fields_are_read_as_the_standard_says(end):
    raw = "\ufeffevent: a\ndata:  x\u2028\x85\ndata\ndata:y\n\n: c\n\nevent: b\n\nid: 1\ndata: z".encode()
    for pieces in splits(raw.replace(b"\n", end)):
        assert parsed(pieces) == [StreamEvent(b"a", " x\u2028\x85\n\ny".encode()), StreamEvent(b"", b"z")]


@seeded
@given(st.lists(st.sampled_from([b"data:", b"data: ", b"event:", b":", b"\r", b"\n", b"\n\n", b"xyz", b"\xff" * 7])))
def test_any_bytes_parse_alike_however_they_are_split(parts):
    raw = b"".join(parts)
    for pieces in splits(raw):
        assert parsed(pieces, limit=12) == parsed([raw], limit=12)


def test_a_byte_order_mark_does_not_count_towards_the_cap():
    raw = b"\xef\xbb\xbfdata: 1234\n\n"
    assert all(parsed(pieces, limit=4) == [StreamEvent(b"", b"1234")] for pieces in splits(raw))


def test_the_gateways_own_chunks_keep_the_id_whatever_else_has_arrived():
    said = {"id": "c1", "choices": [{"index": 0, "delta": {"content": "a<END>"}}]}
    raw = b"".join(map(framed, [said, {"id": "", "choices": []}]))
    assert relay("chat", [raw], ["<END>"], stream_options={"include_usage": True}).raw.count(b'"id":"c1"') == 3


def test_what_arrives_behind_a_stop_is_metered_but_does_not_rename_the_answer():
    said = {"choices": [{"index": 0, "delta": {"content": "a<END>"}}]}
    late = {"id": "c2", "model": "m2", "choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 3}}
    reply_info = relay("chat", [framed(said) + framed(late)], ["<END>"]).reply_info
    assert (reply_info.id, reply_info.model, reply_info.usage.input_tokens) == (None, None, 9)


@pytest.mark.parametrize("excess", [b"data: 12345", b"data: 12\ndata: 34\ndata: 5\n\n", b": an endless comment"])
def test_an_event_over_the_cap_is_refused_after_those_before_it(excess):
    assert parsed([b"data: 1234\n\n" + excess], limit=4) == [StreamEvent(b"", b"1234"), "too large"]


@pytest.mark.parametrize("api", STREAMED)
@seeded
@given(framings, st.lists(st.integers(0, 10**4), max_size=8), st.sampled_from([(), ("<END>",), ("<E!",)]))
def test_framing_and_splits_do_not_change_what_is_relayed(api, framing, cuts, stops):
    events = EVENTS[api](["a\u2028🌱 <E", "ND> b"])
    plain = relay(api, events, stops)
    other = relay(api, split(b"".join(framed(event, **framing) for event in events), cuts), stops)
    assert (other.events, other.relay.failure) == (plain.events, None)
    assert other.reply_info.finish_reason == plain.reply_info.finish_reason
    assert other.reply_info == plain.reply_info or other.relay.stopped


@pytest.mark.parametrize("stops", [(), ("<END>",)])
@pytest.mark.parametrize("api", STREAMED)
def test_a_stream_may_be_split_at_every_byte(api, stops):
    raw = b"".join(framed(event, end="\r\n", escape=False) for event in EVENTS[api](["a\u2028🌱 <E", "ND> b"]))
    expected = relay(api, [raw], stops).raw
    assert "a\u2028🌱 ".encode() in expected
    assert {relay(api, pieces, stops).raw for pieces in splits(raw)} == {expected}


@pytest.mark.parametrize("end", [b"\r\n", b"\r"])
def test_usage_is_found_in_an_event_of_several_lines(end):
    raw = b': wait\n\ndata:{"choices":[],\ndata:"usage":{"prompt_tokens":7,"completion_tokens":3}}\n\ndata:[DONE]\n\n'
    for pieces in splits(raw.replace(b"\n", end)):
        out = relay("chat", pieces)
        assert (out.reply_info.usage.input_tokens, out.reply_info.usage.output_tokens, out.events) == (7, 3, [DONE])


def test_a_large_event_passes_in_small_pieces():
    raw = framed(chunk("x" * 9_000_000, "stop"))
    assert relay("chat", split(raw, range(0, len(raw), 1024))).raw == raw + framed(DONE)


def test_an_event_over_the_cap_fails_the_stream():
    out = relay("chat", [framed(chunk("a")) + b"data: " + b"x" * (MAX_EVENT_BYTES + 1)])
    assert (out.events, str(out.relay.failure)) == ([chunk("a")], "sent an event of more than 32 MiB")
