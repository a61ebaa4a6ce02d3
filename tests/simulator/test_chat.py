import json

import openai
import pydantic
import pytest

HELLO = {"model": "any-model", "messages": [{"role": "user", "content": "Hello there"}]}


class Place(pydantic.BaseModel):
    city: str
    days: int


class Trip(pydantic.BaseModel):
    to: Place
    then: "Trip | None"


async def chunks_of(simulator, **options):
    return [chunk async for chunk in await simulator.openai.chat.completions.create(**HELLO, stream=True, **options)]


async def test_an_answer_says_that_it_is_simulated(simulator):
    reply = await simulator.openai.chat.completions.create(**HELLO)
    assert reply.choices[0].message.content.startswith("Simulated answer: no model wrote this.")
    assert (reply.model, reply.choices[0].finish_reason) == ("any-model", "stop")
    assert reply.usage.completion_tokens == len(reply.choices[0].message.content.split())
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens


async def test_the_usage_chunk_comes_only_when_asked_for(simulator):
    assert all(chunk.choices and "usage" not in chunk.model_fields_set for chunk in await chunks_of(simulator))
    *earlier, last = await chunks_of(simulator, stream_options={"include_usage": True})
    assert last.choices == []
    assert last.usage.completion_tokens == sum(bool(chunk.choices[0].delta.content) for chunk in earlier)


async def test_a_stream_ends_with_the_done_marker(simulator):
    response = await simulator.http.post("/v1/chat/completions", json={**HELLO, "stream": True})
    assert response.headers["content-type"].startswith("text/event-stream")
    assert response.text.endswith("\n\ndata: [DONE]\n\n")


async def test_several_choices_accumulate_to_the_unstreamed_answer(start_simulator):
    whole = await start_simulator().openai.chat.completions.create(**HELLO, n=3)
    async with start_simulator().openai.chat.completions.stream(**HELLO, n=3) as stream:
        streamed = await stream.get_final_completion()
    assert [choice.message.content for choice in streamed.choices] == [c.message.content for c in whole.choices]
    assert [choice.finish_reason for choice in streamed.choices] == ["stop"] * 3
    assert whole.usage.completion_tokens == sum(len(choice.message.content.split()) for choice in whole.choices)


@pytest.mark.parametrize("cap", ["max_tokens", "max_completion_tokens"])
async def test_the_output_cap_cuts_the_answer(simulator, cap):
    reply = await simulator.openai.chat.completions.create(**HELLO, **{cap: 1})
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("Simulated", "length")


@pytest.mark.parametrize("stop", ["del wr", ["this", "del wr", "absent"]])
async def test_the_earliest_stop_sequence_ends_the_answer_even_inside_a_token(simulator, stop):
    chunks = await chunks_of(simulator, stop=stop)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Simulated answer: no mo"
    assert chunks[-1].choices[0].finish_reason == "stop"


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "Trip"}}])
async def test_a_forced_tool_is_called_with_arguments_that_fit_its_schema(simulator, choice):
    options = {**HELLO, "tools": [openai.pydantic_function_tool(Trip)], "tool_choice": choice}
    whole = await simulator.openai.chat.completions.create(**options)
    async with simulator.openai.chat.completions.stream(**options) as stream:
        streamed = await stream.get_final_completion()
    for reply in (whole, streamed):
        [call] = reply.choices[0].message.tool_calls
        assert (call.function.name, reply.choices[0].finish_reason) == ("Trip", "tool_calls")
        assert json.loads(call.function.arguments) == {"to": {"city": "simulated", "days": 1}, "then": None}


async def test_a_tool_that_is_only_offered_is_not_called(simulator):
    reply = await simulator.openai.chat.completions.create(**HELLO, tools=[openai.pydantic_function_tool(Trip)])
    assert reply.choices[0].message.tool_calls is None


async def test_structured_output_parses(simulator):
    reply = await simulator.openai.chat.completions.parse(**HELLO, response_format=Place)
    assert reply.choices[0].message.parsed == Place(city="simulated", days=1)


async def test_input_is_counted_by_its_text_and_an_image_by_a_flat_amount(simulator):
    async def count(content):
        messages = [{"role": "user", "content": content}]
        return (await simulator.openai.chat.completions.create(model="m", messages=messages)).usage.prompt_tokens

    assert await count("a" * 400) == 104
    assert await count("字" * 400) == 304
    assert await count([{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 99_999}}]) == 804
