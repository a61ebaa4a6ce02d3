import anthropic
import openai
import pytest

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


async def test_errors_come_in_each_providers_own_shape(start_simulator):
    simulator = start_simulator(error_rate=1)
    with pytest.raises(openai.InternalServerError, match="simulated") as from_openai:
        await simulator.openai.chat.completions.create(**HELLO, stream=True)
    assert (from_openai.value.status_code, from_openai.value.code) == (503, "server_is_overloaded")
    with pytest.raises(anthropic.APIStatusError, match="simulated") as from_anthropic:
        await simulator.anthropic.messages.create(**HELLO, max_tokens=9, extra_body={"simulate": {"error_status": 529}})
    assert from_anthropic.value.body["error"]["type"] == "overloaded_error"
    assert from_anthropic.value.body["request_id"] == from_anthropic.value.request_id


async def test_a_seed_repeats_the_answers_and_the_share_that_fail(start_simulator):
    async def run(seed):
        http = start_simulator(error_rate=0.25, seed=seed).http
        return [(await http.post("/v1/chat/completions", json=HELLO)).json() for _ in range(60)]

    first = await run(seed=7)
    assert 8 <= sum("error" in reply for reply in first) <= 22
    assert first == await run(seed=7)
    assert first != await run(seed=8)


async def test_one_request_can_ask_for_an_error_and_the_next_is_served(simulator):
    asked = {"error_status": 429, "retry_after": 7}
    refused = await simulator.http.post("/v1/chat/completions", json={**HELLO, "simulate": asked})
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "7")
    assert (await simulator.http.post("/v1/chat/completions", json=HELLO)).status_code == 200


async def test_an_error_can_be_asked_of_one_model_only(simulator):
    asked = {**HELLO, "simulate": {"error_status": 503, "only_model": "large"}}
    for model, status in (("large", 503), ("small", 200)):
        assert (await simulator.http.post("/v1/chat/completions", json={**asked, "model": model})).status_code == status


@pytest.mark.parametrize(("after", "text"), [(0, ""), (2, "Simulated answer:"), (999, "Simulated answer: no")])
async def test_a_chat_stream_can_fail_part_way(simulator, after, text):
    asked = {"simulate": {"error_after": after, "output_tokens": 3}}
    choices = []
    with pytest.raises(openai.APIError, match="on purpose"):
        async for chunk in await simulator.openai.chat.completions.create(**HELLO, stream=True, extra_body=asked):
            choices += chunk.choices
    assert "".join(choice.delta.content for choice in choices) == text
    assert not any(choice.finish_reason for choice in choices)


async def test_a_responses_stream_can_fail_part_way(simulator):
    asked = {"simulate": {"error_after": 1}}
    stream = await simulator.openai.responses.create(model="m", input="Hello", stream=True, extra_body=asked)
    *_, delta, error = [event async for event in stream]
    assert (delta.delta, error.type, error.code) == ("Simulated", "error", "server_is_overloaded")
    assert error.sequence_number == delta.sequence_number + 1


async def test_a_messages_stream_can_fail_part_way(simulator):
    asked = {"simulate": {"error_after": 1, "error_status": 529}}
    async with simulator.anthropic.messages.stream(**HELLO, max_tokens=9, extra_body=asked) as stream:
        with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
            await stream.until_done()
        assert stream.current_message_snapshot.content[0].text == "Simulated"
