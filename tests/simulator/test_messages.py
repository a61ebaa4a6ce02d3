import pydantic
import pytest

HELLO = {"model": "any-model", "messages": [{"role": "user", "content": "Hello there"}]}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"name": "weather", "input_schema": SCHEMA}]


@pytest.fixture(params=["whole", "streamed"])
def ask(request, simulator):
    async def ask(max_tokens=100, **options):
        if request.param == "whole":
            return await simulator.anthropic.messages.create(**HELLO, max_tokens=max_tokens, **options)
        async with simulator.anthropic.messages.stream(**HELLO, max_tokens=max_tokens, **options) as stream:
            return await stream.get_final_message()

    return ask


async def test_an_answer_says_that_it_is_simulated(ask):
    reply = await ask()
    assert reply.content[0].text.startswith("Simulated answer")
    assert (reply.stop_reason, reply.usage.output_tokens) == ("end_turn", len(reply.content[0].text.split()))


async def test_a_stream_has_the_whole_lifecycle(simulator):
    response = await simulator.http.post("/v1/messages", json={**HELLO, "max_tokens": 1, "stream": True})
    assert [line.removeprefix("event: ") for line in response.text.splitlines() if line.startswith("event:")] == [
        "message_start",
        "content_block_start",
        "ping",
        "content_block_delta",
        "content_block_stop",
        "message_delta",
        "message_stop",
    ]


@pytest.mark.parametrize(("cap", "texts"), [(0, []), (2, ["Simulated answer:"])])
async def test_the_output_cap_cuts_the_answer(ask, cap, texts):
    reply = await ask(max_tokens=cap)
    assert [block.text for block in reply.content] == texts
    assert (reply.stop_reason, reply.usage.output_tokens) == ("max_tokens", cap)


async def test_the_matching_stop_sequence_is_named_and_left_out(ask):
    reply = await ask(stop_sequences=["wrote", ": no"])
    assert (reply.content[0].text, reply.stop_reason) == ("Simulated answer", "stop_sequence")
    assert reply.stop_sequence == ": no"


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "weather"}])
async def test_a_forced_tool_is_called_and_stop_sequences_leave_it_alone(ask, choice):
    reply = await ask(tools=TOOLS, tool_choice=choice, stop_sequences=["city"])
    assert (reply.content[0].name, reply.content[0].input) == ("weather", {"city": "simulated"})
    assert reply.stop_reason == "tool_use"


async def test_the_output_cap_cuts_a_tool_call(ask):
    reply = await ask(max_tokens=1, tools=TOOLS, tool_choice={"type": "any"})
    assert (reply.content[0].input, reply.stop_reason) == ({}, "max_tokens")


async def test_structured_output_parses(simulator):
    class Place(pydantic.BaseModel):
        city: str

    reply = await simulator.anthropic.messages.parse(**HELLO, max_tokens=100, output_format=Place)
    assert reply.parsed_output == Place(city="simulated")


async def test_counting_tokens_agrees_with_the_usage_of_the_call(simulator, ask):
    count = simulator.anthropic.messages.count_tokens
    counted = await count(**HELLO, system="Be brief.", tools=TOOLS)
    assert counted.input_tokens == (await ask(system="Be brief.", tools=TOOLS)).usage.input_tokens
    assert counted.input_tokens > (await count(**HELLO)).input_tokens
