import copy
import json

import pytest

from gateway.rules.normalise import normalised
from gateway.wire.body import Body
from gateway.wire.scan.cache_key import request_key


def key(fields, normalise="whitespace"):
    raw = json.dumps(fields).encode()
    parsed = Body(raw).fields
    before = copy.deepcopy(parsed)
    made = request_key(parsed, "context", normalise)
    assert parsed == before
    return made


def said(*contents, role="user"):
    return {"messages": [{"role": role, "content": content} for content in contents]}


def schema(*names):
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({"temperature": 0}, {"temperature": 0.0}),
        ({"generationConfig": {"temperature": 0, "topK": 1}}, {"generationConfig": {"topK": 1.0, "temperature": -0.0}}),
        ({}, {"stream": True, "stream_options": {}, "user": "u", "metadata": {"a": "b"}, "tools": None}),
        (said("Hi"), {"messages": [{"content": [{"text": "Hi", "type": "text"}], "role": "user"}]}),
        ({"system": "Hi"}, {"system": [{"type": "text", "text": "Hi"}]}),
        (
            {"input": "Hi"},
            {"input": [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}]},
        ),
    ],
)
def test_other_spellings_have_the_same_key(one, other):
    assert key(one, "exact") == key(other, "exact")


@pytest.mark.parametrize(
    "make",
    [
        lambda x: {"response_format": {"json_schema": {"schema": x}}},
        lambda x: {"text": {"format": {"schema": x}}},
        lambda x: {"tools": [{"function": {"parameters": x}}]},
        lambda x: {"tools": [{"input_schema": x}]},
        lambda x: {"generationConfig": {"responseJsonSchema": x}},
        lambda x: {"guided_json": x},
        lambda x: said([{"type": "tool_use", "input": x["properties"]}]),
    ],
)
def test_the_order_of_a_schema_or_a_tools_input_counts(make):
    assert key(make(schema("text", "content"))) != key(make(schema("content", "text")))


def test_whatever_else_differs_has_another_key():
    requests = [
        {},
        *({name: value} for name in ("num_ctx", "tool_choice", "instructions", "novel") for value in (1, "1", True)),
        {"temperature": 0},
        {"seed": 2**64 + 1},
        {"seed": 2**64 + 2},
        {"novel": {"const": None}},
        {"novel": {}},
        *({"messages": [{"role": "tool", "tool_call_id": call, "content": "x"}]} for call in "ab"),
        *(said(text, role=role) for text in ("a  b", "a b", "a b ") for role in ("tool", "assistant")),
        said([{"type": "text", "text": "Hi", "cache_control": {}}]),
        said("Hi"),
        said("H", "i"),
    ]
    assert len({key(request) for request in requests}) == len(requests)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        (" \n a   b \n", "a b"),
        ("if  a:\n    b(1,  2)\n\n\t  c", "if a:\n    b(1, 2)\n\n\t  c"),
        ("a  b\n```py\nx  =  '```'\ny  = 1\n```\nc  d", "a b\n```py\nx  =  '```'\ny  = 1\n```\nc d"),
        ("````\n```\na  b\n```\n````\nc  d", "````\n```\na  b\n```\n````\nc d"),
        ("fix  this: ~~~\na  b", "fix this: ~~~\na  b"),
        ("see  ```a  b```  now", "see ```a  b``` now"),
    ],
)
def test_only_spaces_in_prose_are_collapsed(text, plain):
    assert normalised(text) == plain


def test_question_ignores_case_and_end_marks_in_the_last_user_message_only():
    def asked(*texts):
        return key(said(*texts), "question")

    assert asked("One", "Is it  DUE ?!") == asked("One", "is it due")
    assert len({asked("One", "due"), asked("one", "due"), asked("One?", "due"), asked("One", "d.ue")}) == 4
    assert asked("```\nA\n```") != asked("```\na\n```")
    assert key(said("What is 5?"), "question") != key(said("What is 5!"), "question")
    assert key(said("What is 5!?"), "question") == key(said("what is 5!"), "question")
    gemini = [key({"contents": [{"parts": [{"text": text}]}]}, "question") for text in ("Due?", "due")]
    assert gemini[0] == gemini[1]
    assert key(said("Due?")) != key(said("due")) and key(said("a  b"), "exact") != key(said("a b"), "exact")


def test_the_deepest_body_that_is_accepted_has_a_key():
    nested = "x"
    for _ in range(255):
        nested = {"content": nested}
    assert len(request_key(nested, None, "exact")) == 64
