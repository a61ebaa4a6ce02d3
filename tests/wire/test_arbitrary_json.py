"""Whatever stands in any field, the only exceptions are the declared ones."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.model.errors import CallError
from gateway.rules.prices import bill
from gateway.wire.body import Body
from gateway.wire.errors import read_error
from gateway.wire.registry import ENDPOINTS
from gateway.wire.reply import ReportedError, UnusableReply
from gateway.wire.request import AttemptSettings
from gateway.wire.scan.input_size import InputScan
from tests.rules.test_prices import PRICES
from tests.wire import traffic
from tests.wire.traffic import EVENTS, HI, STREAMED, framed, read, relay, seeded, whole

ODD = [None, True, -1, 0.5, 10**30, float("nan"), "", "<END>", "\ud83e", [], [None], [{}], {}, {"type": []}]
values = st.recursive(
    st.sampled_from(ODD) | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["type", "text", "error", "content"]), inner),
    max_leaves=6,
)
REQUEST = {"model": "m", "messages": HI, "input": HI, "stream": True, "stream_options": {"include_usage": True}}
REQUEST |= {"n": 2, "max_tokens": 9, "max_completion_tokens": 9, "max_output_tokens": 9, "tools": [{}]}
REQUEST |= {"stop": ["a"], "stop_sequences": ["a"], "thinking": {"budget_tokens": 9000}, "background": False}
EXTRAS = {"error": None, "logprobs": {"content": [{"token": "a", "bytes": [97]}]}, "service_tier": "flex"}
REPLIES = {api: whole(api, "a<E", "ND>b") for api in STREAMED}
REPLIES |= {"embeddings": {"data": [{}], "usage": {"prompt_tokens": 1}}, "count_tokens": {"input_tokens": 1}}


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


def replaced(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], new)
    return copy


def check_failure(api, failure):
    if isinstance(failure, ReportedError):
        message = read_error(failure.body).message.encode().decode()
        body = failure.body if isinstance(failure.body, dict) else None
        assert ENDPOINTS[api].error_event(CallError(502, message, provider_body=body), 0).count(b"\n\n") == 1


def check_request(api, fields):
    with suppress(CallError):
        call = ENDPOINTS[api].read_request(Body(json.dumps(fields).encode()))
        assert (
            json.loads(call.body.patched(ENDPOINTS[api].changes(call, AttemptSettings("x", 2000, ("s",)))))["model"]
            == "x"
        )
        assert InputScan(call.body).size().likely >= 1


def check_reply(api, reply):
    try:
        _, reply_info = read(api, reply, ["<END>"])
    except (ReportedError, UnusableReply) as failure:
        check_failure(api, failure)
    else:
        assert reply_info.usage is None or 0 <= bill(reply_info.usage, PRICES).cost < 2**63


def check_stream(api, events):
    out = relay(api, events, ["<END>"])
    check_failure(api, out.relay.failure)
    assert out.relay.over
    assert out.reply_info.usage is None or 0 <= bill(out.reply_info.usage, PRICES).cost < 2**63


def stream_of(api, *pieces):
    events = EVENTS[api](pieces)
    if api == "chat":
        events[1]["choices"][0] |= EXTRAS
    return events


APIS = ("chat", "responses", "embeddings", "messages", "count_tokens")
CASES = {f"{api} request": (check_request, api, REQUEST) for api in APIS}
CASES |= {f"{api} reply": (check_reply, api, REPLIES[api] | EXTRAS) for api in APIS}
CASES |= {f"{api} stream": (check_stream, api, stream_of(api, "a<E")) for api in STREAMED}
CASES |= {f"{api} stopped stream": (check_stream, api, stream_of(api, "a<E", "ND>")) for api in STREAMED}


@pytest.mark.parametrize("case", CASES)
def test_every_field_may_hold_every_type(case):
    check, api, sound = CASES[case]
    for path in list(paths(sound))[1:]:
        for value in ODD:
            check(api, replaced(sound, path, value))


@seeded
@given(st.data())
def test_several_fields_may_hold_any_json(data):
    for check, api, value in data.draw(st.lists(st.sampled_from(list(CASES.values())), min_size=4, max_size=4)):
        for _ in range(3):
            value = replaced(value, data.draw(st.sampled_from(list(paths(value))[1:])), data.draw(values))
        check(api, value)


@pytest.mark.parametrize("depth", [300, 505, 950, 1015, 5000])
def test_deep_nesting_from_a_provider_is_relayed_or_refused(depth):
    def deep(raw):
        return raw.replace(b'"DEEP"', b"[" * depth + b"]" * depth)

    for field in ({"extra": "DEEP"}, {"error": {"message": "DEEP"}}):
        for api in set(APIS) - {"embeddings"} if "extra" in field else APIS:
            check_reply(api, deep(json.dumps(REPLIES[api] | field).encode()))
    out = relay("chat", [deep(framed(traffic.chunk("a<END>") | {"extra": "DEEP"}))], ["<END>"])
    assert out.relay.stopped == (depth < 512)
