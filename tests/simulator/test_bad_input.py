import copy
import json

import pytest

from gateway.model.simulation import Simulation
from gateway.simulator.provider import SimulatedProvider

CHAT, RESPONSES, EMBEDDINGS = "/v1/chat/completions", "/v1/responses", "/v1/embeddings"
MESSAGES, COUNT = "/v1/messages", "/v1/messages/count_tokens"
GOOD = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "input": "Hello", "max_tokens": 50}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def answer_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def assert_400_in_the_apis_shape(path, response):
    assert response.status_code == 400
    error = response.json()["error"]
    assert error["type"] == "invalid_request_error"
    assert set(error) == ({"type", "message"} if "messages" in path else {"type", "message", "param", "code"})


@pytest.mark.parametrize("path", [CHAT, RESPONSES, EMBEDDINGS, MESSAGES, COUNT])
async def test_a_body_that_is_no_request_gets_a_400(simulator, path):
    for body in (b"", b"{", b"[]", b"{}", b"\xff", b'{"model": "\\ud800"}', b"[" * 5000):
        assert_400_in_the_apis_shape(path, await simulator.http.post(path, content=body))


async def test_a_bad_field_is_named(simulator):
    endless = {"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}, "c": {"$ref": "#"}}, "required": ["a", "b", "c"]}
    for path, fields, named in [
        (CHAT, {"messages": [{"role": "robot"}]}, "'messages[0].role'"),
        (CHAT, {"n": True}, "'n'"),
        (CHAT, {"stop": list("abcde")}, "'stop'"),
        (CHAT, {"stream_options": {"include_usage": True}}, "'stream_options'"),
        (CHAT, {"tool_choice": "required"}, "'tool_choice'"),
        (CHAT, {"simulate": {"latency": 1}}, "'simulate.latency'"),
        (CHAT, answer_format(endless), "schema"),
        (CHAT, answer_format({"const": nested(300)}), "schema"),
        (RESPONSES, {"stop": ["a"]}, "'stop'"),
        (RESPONSES, {"metadata": nested(300)}, "'metadata'"),
        (EMBEDDINGS, {"input": ["a", ""]}, "'input'"),
        (EMBEDDINGS, {"input": "a" * 40_000}, "'input'"),
        (MESSAGES, {"max_tokens": None}, "'max_tokens'"),
        (MESSAGES, {"stop_sequences": ["\n"]}, "'stop_sequences'"),
    ]:
        response = await simulator.http.post(path, json={**GOOD, **fields})
        assert_400_in_the_apis_shape(path, response)
        assert named in response.json()["error"]["message"]


SCHEMA = {
    "type": "object",
    "properties": {"a": {"anyOf": [{"$ref": "#/$defs/a"}]}, "b": {"type": ["integer"], "minimum": 2}},
    "required": ["a", "b"],
    "$defs": {"a": {"type": "array", "minItems": 1, "items": {"enum": ["x"]}}},
}
PARTS = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
ASKED = {"first_token": 0, "output_tokens": 3, "error_after": 1}
FULL_REQUESTS = {
    CHAT: {
        "messages": PARTS,
        "n": 2,
        "stop": ["x"],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        **answer_format(SCHEMA),
    },
    RESPONSES: {
        "input": PARTS,
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": "f", "parameters": SCHEMA}],
        "tool_choice": {"type": "function", "name": "f"},
        "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
    },
    EMBEDDINGS: {"input": ["a", [1]], "dimensions": 2, "encoding_format": "base64"},
    MESSAGES: {
        "messages": PARTS,
        "max_tokens": 50,
        "system": "Be brief.",
        "stop_sequences": ["x"],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "f"},
    },
}


def with_one_value_replaced(value):
    yield from (None, True, -1, 1e300, "", "x", [], [[]], {}, {"type": {}})
    places = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for place in places:
        for replacement in with_one_value_replaced(value[place]):
            changed = copy.copy(value)
            changed[place] = replacement
            yield changed


@pytest.mark.parametrize("path", FULL_REQUESTS)
async def test_any_value_of_the_wrong_type_is_served_or_gets_a_400(path):
    provider = SimulatedProvider(Simulation(first_token=0, tokens_per_second=0, output_tokens=3))
    for extra in ({}, {"stream": True, "simulate": ASKED}):
        for body in with_one_value_replaced({"model": "m", **FULL_REQUESTS[path], **extra}):
            reply = provider.handle("POST", path, json.dumps(body).encode())
            assert [frame async for frame in reply], body
    assert {"200", "400"} <= set(provider.stats.statuses) <= {"200", "400", "503"}
    assert provider.stats.in_flight == 0
