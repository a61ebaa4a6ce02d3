import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.wire import traffic
from tests.wire.sdks import assemble
from tests.wire.traffic import DONE, EVENTS, STREAMED, chunk, read, relay, seeded, usage_chunk, whole

ASKS = {"stream_options": {"include_usage": True}}
# No field name or label has these letters, so each one in a relayed stream is answer text.
LETTERS = "XYZ"
blocks = st.lists(st.lists(st.text(LETTERS, max_size=3), max_size=4), min_size=1, max_size=3)
sequences = st.lists(st.text(LETTERS, min_size=1, max_size=4), min_size=1, max_size=3)


def before_first(text, stops):
    return text[: min((text.find(stop) for stop in stops if stop in text), default=None)]


def texts_in(value):
    if isinstance(value, dict | list):
        return "".join(map(texts_in, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) and set(value) <= set(LETTERS) else ""


def told(out, index=0):
    return [(c["delta"].get("content"), c["finish_reason"]) for c in out.choices if c["index"] == index]


@pytest.mark.parametrize("api", STREAMED)
@seeded
@given(blocks, sequences)
def test_a_stream_ends_properly_before_the_first_stop_and_no_event_leaks(api, blocks, stops):
    text = "".join(map("".join, blocks))
    kept = before_first(text, stops)
    out = relay(api, EVENTS[api](*blocks), stops, **ASKS)
    assembled, final = assemble(api, out.raw)
    assert assembled == kept
    assert final.usage is not None
    if api == "responses":
        for kind in ("output_text.delta", "output_text.done", "content_part.done", "output_item.done", "completed"):
            assert texts_in([event for event in out.events if event["type"] == f"response.{kind}"]) == kept
        assert [event["sequence_number"] for event in out.events] == list(range(len(out.events)))
        return
    assert texts_in([event for event in out.events if event == DONE or event.get("type") != "message_delta"]) == kept
    if api == "chat":
        assert [finish for _, finish in told(out) if finish] == ["length" if kept == text else "stop"]
    else:
        assert final.stop_reason == ("max_tokens" if kept == text else "stop_sequence")
        assert text.startswith(kept + (final.stop_sequence or ""))
        closed = [event["index"] for event in out.events if event["type"] == "content_block_stop"]
        assert closed == list(range(len(final.content)))


@pytest.mark.parametrize("api", STREAMED)
@seeded
@given(st.lists(st.text(LETTERS, max_size=6), min_size=1, max_size=3), sequences)
def test_a_whole_reply_is_cut_at_the_same_place(api, texts, stops):
    reply, _ = read(api, whole(api, *texts), stops)
    assert texts_in(reply | {"stop_sequence": None}) == before_first("".join(texts), stops)


@pytest.mark.parametrize("api", STREAMED)
def test_the_provider_is_left_at_once_and_the_caller_is_told_the_estimate(api):
    events = iter(EVENTS[api](["ok <E", "ND> more", "never"]))
    out = relay(api, events, ["<END>"], **ASKS)
    assert "never" in str(next(events))
    assert (out.relay.stopped, out.reply_info.usage_is_final) == (True, False)
    usage = assemble(api, out.raw)[1].usage
    assert (usage.completion_tokens if api == "chat" else usage.output_tokens) == 7


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([chunk("ok <E"), chunk("ND> more")], [("ok ", None), ("", None), (None, "stop")]),
        ([chunk("ok <E"), chunk(finish="length")], [("ok ", None), ("<E", None), (None, "length")]),
        ([chunk("<<EN"), chunk("D>")], [("<", None), ("", None), (None, "stop")]),
        ([chunk("ok <E"), DONE], [("ok ", None), ("<E", None)]),
        ([chunk("ok <END> x", "length"), usage_chunk()], [("ok ", "stop")]),
    ],
)
def test_chat_holds_and_releases_text(events, expected):
    out = relay("chat", events, ["<END>"])
    assert (told(out), out.events[-1]) == (expected, DONE)


def test_each_choice_is_stopped_by_itself():
    pieces = [chunk("a<E"), chunk("ND>b<", index=1), chunk("ND>"), chunk("x"), chunk("c", "length", index=1)]
    out = relay("chat", pieces, ["<END>"], n=2)
    assert told(out, 0) == [("a", None), ("", None), (None, "stop")]
    assert told(out, 1) == [("ND>b", None), ("<c", "length")]
    assert out.relay.stopped


def test_chat_reasoning_and_arguments_are_left_alone():
    call = {"tool_calls": [{"index": 0, "function": {"arguments": '{"s":"Q:"}'}}]}
    thought = chunk({"reasoning_content": "restating Q: first"})
    assert relay("chat", [thought, chunk(call, "tool_calls")], ["Q:"]).events[:2] == [
        thought,
        chunk(call, "tool_calls"),
    ]
    assert relay("chat", [thought, chunk("42 Q: next")], ["Q:"]).events[:2] == [thought, chunk("42 ")]


def test_content_in_parts_keeps_its_thinking():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Q:"}]}
    out = relay("chat", [chunk({"content": [thought, {"type": "text", "text": "42 Q: next"}]})], ["Q:"])
    assert told(out)[0] == ([thought, {"type": "text", "text": "42 "}], None)


def test_messages_thinking_and_arguments_are_left_alone():
    start, *ending = traffic.messages_events()
    thinking = {"type": "thinking", "thinking": "", "signature": ""}
    tool = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
    events = [
        start,
        *traffic.block_events(0, thinking, {"type": "thinking_delta", "thinking": "restating Q: first"}),
        *traffic.text_block_events(1, ["Q"]),
        *traffic.block_events(2, tool, {"type": "input_json_delta", "partial_json": '{"s":"Q:"}'}),
        *traffic.block_events(3, {"type": "text", "text": ": 42 Q: next"}),
    ]
    text, final = assemble("messages", relay("messages", events + ending, ["Q:"]).raw)
    assert (text, final.stop_reason, final.stop_sequence) == ("Q: 42 ", "stop_sequence", "Q:")
    assert (final.content[0].thinking, final.content[2].input) == ("restating Q: first", {"s": "Q:"})


def test_responses_keeps_the_items_that_came_before_the_stop():
    call = {"type": "function_call", "id": "f", "call_id": "c", "name": "f", "arguments": '{"s":"Q:"}'}
    events = [
        traffic.responses_events()[0],
        {"type": "response.output_item.added", "output_index": 0, "item": call},
        {"type": "response.function_call_arguments.delta", "output_index": 0, "item_id": "f", "delta": "Q:"},
        {"type": "response.output_item.done", "output_index": 0, "item": call},
        *traffic.text_item_events(1, ["42 Q: next"]),
    ]
    out = relay("responses", [{"sequence_number": n} | event for n, event in enumerate(events)], ["Q:"])
    text, final = assemble("responses", out.raw)
    assert (text, final.output_text, final.output[0].arguments) == ("42 ", "42 ", '{"s":"Q:"}')


def test_responses_text_that_was_in_no_delta_is_cut_too():
    events = [event for event in traffic.responses_events(["ok <END> more"]) if "delta" not in event]
    out = relay("responses", events, ["<END>"])
    assert b"<END>" not in out.raw
    assert assemble("responses", out.raw)[1].output_text == "ok "


def test_log_probabilities_and_repeated_text_do_not_spell_out_the_stop():
    pieces = [
        chunk(token, text=token, logprobs={"content": [{"token": token}]}) for token in ("a", "<", "b", "<E", "ND>")
    ]
    choices = relay("chat", pieces, ["<END>"]).choices[:-1]
    assert [[entry["token"] for entry in c["logprobs"]["content"]] for c in choices] == [["a"], [], ["<", "b"], [], []]
    assert [choice["text"] for choice in choices] == ["a", "", "<b", "", ""]


def test_a_whole_reply_loses_what_followed_the_stop():
    reply = whole("chat", "a<END>b")
    reply["choices"][0] |= {"logprobs": {"content": [{"token": "a"}, {"token": "<END>b"}]}, "text": "a<END>b"}
    reply["choices"][0]["message"]["tool_calls"] = [{"id": "t"}]
    cut, reply_info = read("chat", reply, ["<END>"])
    rest = {"finish_reason": "stop", "logprobs": {"content": [{"token": "a"}]}, "text": "a"}
    assert cut["choices"] == [{"index": 0, "message": {"role": "assistant", "content": "a"}, **rest}]
    assert (reply_info.finish_reason, reply_info.usage.output_tokens) == ("stop", 20)
