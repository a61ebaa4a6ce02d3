import pytest

from gateway.model.money import format_money
from gateway.model.usage import SideCall, Usage
from gateway.rules.prices import bill
from tests.rules.test_prices import PRICES
from tests.wire import traffic
from tests.wire.traffic import DONE, EVENTS, STREAMED, chunk, read, relay, usage_chunk, whole

CHAT = {"prompt_tokens": 10_000, "completion_tokens": 100}
LIFETIMES = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
REASONED = {"prompt_tokens": 100, "completion_tokens": 1000, "completion_tokens_details": {"reasoning_tokens": 950}}


def cost(reply_info):
    return format_money(bill(reply_info.usage, PRICES).cost)


@pytest.mark.parametrize(
    ("api", "usage", "expected"),
    [
        ("chat", CHAT | {"prompt_tokens_details": {"cached_tokens": 9000}}, "0.0048"),
        ("chat", CHAT | {"prompt_cache_hit_tokens": 9000, "prompt_cache_miss_tokens": 1000}, "0.0048"),
        ("chat", CHAT | {"num_cached_tokens": 9000}, "0.0048"),
        ("chat", CHAT | {"prompt_tokens_details": {"cache_write_tokens": 8000}}, "0.025"),
        ("chat", CHAT | {"prompt_tokens_details": {"audio_tokens": 1000}}, "0.059"),
        ("chat", REASONED, "0.0102"),
        ("chat", {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 1100}, "0.0102"),
        ("chat", {"completion_tokens": 1000, "total_tokens": 1100}, "0.0102"),
        ("chat", {"prompt_tokens": 0, "completion_tokens": 0}, "0"),
        ("messages", {"input_tokens": 1000, "cache_read_input_tokens": 9000, "output_tokens": 100}, "0.0048"),
        ("messages", {"input_tokens": 0, "cache_creation_input_tokens": 3000, "cache_creation": LIFETIMES}, "0.0105"),
        ("messages", {"input_tokens": 10_000, "cache_read_input_tokens": 195_000, "output_tokens": 1000}, "0.133"),
        ("messages", {"input_tokens": 1000, "server_tool_use": {"web_search_requests": 2}}, "0.022"),
        ("responses", {"input_tokens": 10_000, "input_tokens_details": {"cached_tokens": 9000}}, "0.0038"),
    ],
)
def test_reported_usage_has_an_exact_cost(api, usage, expected):
    _, reply_info = read(api, whole(api, "x") | {"usage": usage})
    assert (cost(reply_info), reply_info.usage_is_final) == (expected, True)


@pytest.mark.parametrize("api", STREAMED)
def test_a_stream_is_relayed_as_it_came_and_metered(api):
    events = [event if event == DONE else event | {"new": {"z": 1, "a": 2}} for event in EVENTS[api](["a", "b"])]
    out = relay(api, events, stream_options={"include_usage": True})
    assert out.raw == b"".join(map(traffic.framed, events))
    assert (cost(out.reply_info), out.reply_info.usage_is_final) == ("0.0004", True)
    assert (out.reply_info.id, out.reply_info.model) == ("c1", "m-1")


@pytest.mark.parametrize(("served", "expected"), [("default", "0.003"), ("flex", "0.0015")])
def test_the_tier_that_served_sets_the_price(served, expected):
    last = usage_chunk(prompt_tokens=1000, completion_tokens=100)
    out = relay("chat", [chunk("a", "stop") | {"service_tier": served}, last], service_tier="priority")
    reply = traffic.response(service_tier=served, usage={"input_tokens": 1000, "output_tokens": 100})
    assert cost(out.reply_info) == cost(read("responses", reply)[1]) == expected


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("chat", chunk("a") | {"service_tier": "priority"}),
        ("responses", {"type": "response.created", "response": {"service_tier": "priority"}}),
        ("messages", {"type": "message_start", "message": traffic.message(input_tokens=1, service_tier="priority")}),
    ],
)
def test_the_tier_is_known_before_the_final_usage(api, event):
    assert relay(api, [event]).reply_info.service_tier == "priority"


@pytest.mark.parametrize("options", [None, {}, {"include_usage": False}])
@pytest.mark.parametrize(
    "choices", [[], [{"index": 0, "delta": {}}], [{"delta": {"role": "assistant", "content": ""}}]]
)
def test_usage_is_hidden_from_a_caller_who_did_not_ask(options, choices):
    out = relay("chat", [chunk("a", "stop"), usage_chunk() | {"choices": choices}, DONE], stream_options=options)
    assert (out.events, cost(out.reply_info)) == ([chunk("a", "stop"), DONE], "0.0004")


def test_running_totals_are_not_summed_and_hiding_them_loses_no_chunk():
    chunks = [chunk({"role": "assistant"}), chunk("a"), chunk("b", "stop")]
    out = relay("chat", [c | {"usage": {"prompt_tokens": 9, "completion_tokens": n}} for n, c in enumerate(chunks)])
    assert (out.events, out.reply_info.usage) == ([*chunks, DONE], Usage(9, output_tokens=2))


def test_groq_usage_is_found():
    assert cost(relay("chat", [chunk("a", "stop") | {"x_groq": usage_chunk()}]).reply_info) == "0.0004"


def test_the_last_figure_of_each_kind_stands():
    start, delta, stop = traffic.messages_events()
    start["message"]["usage"] = {"input_tokens": 40, "cache_read_input_tokens": 500, "output_tokens": 2}
    delta["usage"] = {"input_tokens": 60, "cache_read_input_tokens": None, "output_tokens": 30}
    reply_info = relay("messages", [start, delta, stop]).reply_info
    assert (reply_info.usage, cost(reply_info)) == (Usage(560, cache_read_tokens=500, output_tokens=30), "0.00052")


@pytest.mark.parametrize(("api", "opening"), [("chat", 1), ("messages", 2), ("responses", 3)])
def test_a_stream_that_is_left_early_has_an_estimate_of_its_output(api, opening):
    reply_info = relay(api, EVENTS[api](["four"] * 300)[: opening + 200]).reply_info
    assert (reply_info.generated_tokens, reply_info.usage_is_final) == (200, False)


@pytest.mark.parametrize("api", STREAMED)
def test_a_reply_without_usage_has_an_estimate_of_its_output(api):
    _, reply_info = read(api, whole(api, "four" * 200) | {"usage": None})
    assert (reply_info.usage, reply_info.usage_is_final) == (None, False)
    assert 200 <= reply_info.generated_tokens <= 205


def test_searches_are_charged_when_the_stream_is_cut_before_its_usage():
    found = traffic.block_events(0, {"type": "web_search_tool_result", "content": []})
    failed = traffic.block_events(1, {"type": "web_search_tool_result", "content": {"error_code": "unavailable"}})
    assert relay("messages", [traffic.messages_events()[0], *found, *failed]).reply_info.usage.web_searches == 1
    done = {"type": "response.output_item.done", "item": {"type": "web_search_call"}}
    assert relay("responses", [done, done]).reply_info.usage.web_searches == 2


def test_iterations_that_the_totals_leave_out_are_side_calls():
    iterations = [
        {"type": "message", "input_tokens": 220},
        {"type": "compaction", "input_tokens": 55_000},
        {"type": "advisor_message", "model": "big", "input_tokens": 7},
    ]
    _, reply_info = read("messages", traffic.message(input_tokens=220, speed="fast", iterations=iterations))
    side_calls = (SideCall(None, Usage(55_000, service_tier="fast")), SideCall("big", Usage(7)))
    assert reply_info.usage == Usage(220, service_tier="fast", side_calls=side_calls)


def test_the_tools_of_a_response_are_counted():
    searches = [{"type": "web_search_call", "action": {"type": action}} for action in ("search", "open_page")]
    images = {"image_gen": {"input_tokens": 5, "output_tokens": 9}}
    usage = read("responses", traffic.response([*searches, {"type": "file_search_call"}], tool_usage=images))[1].usage
    assert (usage.web_searches, usage.file_searches) == (1, 1)
    assert usage.side_calls == (SideCall("gpt-image-1", Usage(5, output_tokens=9)),)


@pytest.mark.parametrize("usage", [{"prompt_tokens": 8, "total_tokens": 8}, {"total_tokens": 8}])
def test_embeddings_are_metered(usage):
    reply = {"data": [{"embedding": [0.5]}], "model": "e-1", "usage": usage}
    relayed, reply_info = read("embeddings", reply)
    assert (relayed, reply_info.usage, reply_info.model) == (reply, Usage(8), "e-1")


def test_filter_notes_are_neither_content_nor_usage_nor_an_end():
    first = {"id": "", "model": "", "created": 0, "choices": [], "prompt_filter_results": []}
    later = {"id": "", "choices": [{"index": 0, "content_filter_results": {}}]}
    notes = relay("chat", [first, later], ["<END>"])
    assert (notes.relay.has_content, notes.relay.ended, notes.reply_info.usage) == (False, False, None)
    out = relay("chat", [first, chunk("a"), later, chunk(finish="stop")], ["<END>"])
    assert out.events == [first, chunk("a"), later, chunk(finish="stop"), DONE]
    assert (out.reply_info.id, out.reply_info.model) == ("c1", "m-1")
