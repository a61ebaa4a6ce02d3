import json

import pydantic

HELLO = {"model": "any-model", "input": "Hello there"}
SCHEMA = {"type": "object", "properties": {"unit": {"enum": ["C", "F"]}}, "required": ["unit"]}
WEATHER = {"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}


async def events_of(simulator, **options):
    return [event async for event in await simulator.openai.responses.create(**HELLO, stream=True, **options)]


async def test_an_answer_says_that_it_is_simulated(simulator):
    reply = await simulator.openai.responses.create(**HELLO)
    assert reply.status == "completed"
    assert reply.output_text.startswith("Simulated answer")
    assert reply.usage.output_tokens == len(reply.output_text.split())


async def test_a_stream_has_the_whole_lifecycle_in_sequence(simulator):
    events = await events_of(simulator, extra_body={"simulate": {"output_tokens": 2}})
    assert [event.type.removeprefix("response.") for event in events] == [
        "created",
        "in_progress",
        "output_item.added",
        "content_part.added",
        "output_text.delta",
        "output_text.delta",
        "output_text.done",
        "content_part.done",
        "output_item.done",
        "completed",
    ]
    assert [event.sequence_number for event in events] == list(range(10))
    assert events[6].text == events[7].part.text == events[9].response.output_text == "Simulated answer:"


async def test_the_sdk_accumulates_a_stream(simulator):
    async with simulator.openai.responses.stream(**HELLO) as stream:
        snapshots = [event.snapshot async for event in stream if event.type == "response.output_text.delta"]
        reply = await stream.get_final_response()
    assert (reply.output_text, reply.usage.output_tokens) == (snapshots[-1], len(snapshots))


async def test_the_output_cap_leaves_the_response_incomplete(simulator):
    last = (await events_of(simulator, max_output_tokens=3))[-1]
    assert (last.type, last.response.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    assert last.response.usage.output_tokens == 3


async def test_a_forced_tool_is_called(simulator):
    options = {"tools": [{**WEATHER, "name": "other"}, WEATHER], "tool_choice": {"type": "function", "name": "weather"}}
    async with simulator.openai.responses.stream(**HELLO, **options) as stream:
        deltas = [event.delta async for event in stream if event.type == "response.function_call_arguments.delta"]
        [call] = (await stream.get_final_response()).output
    assert (call.name, call.arguments) == ("weather", "".join(deltas))
    assert json.loads(call.arguments) == {"unit": "C"}


async def test_structured_output_parses(simulator):
    class Place(pydantic.BaseModel):
        city: str

    assert (await simulator.openai.responses.parse(**HELLO, text_format=Place)).output_parsed == Place(city="simulated")
