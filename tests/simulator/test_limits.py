import anthropic
import openai
import pytest

TEN_TOKENS = {"model": "m", "messages": [{"role": "user", "content": "a" * 24}]}


async def chat(simulator, **fields):
    return await simulator.http.post("/v1/chat/completions", json={**TEN_TOKENS, **fields})


async def message(simulator, output_tokens):
    body = {**TEN_TOKENS, "max_tokens": 50_000, "simulate": {"output_tokens": output_tokens}}
    return await simulator.http.post("/v1/messages", json=body)


async def admitted(simulator, calls):
    return [(await chat(simulator)).status_code for _ in range(calls)].count(200)


async def test_requests_are_checked_by_the_second(start_simulator):
    simulator = start_simulator(rpm=300)
    assert await admitted(simulator, 8) == 5
    simulator.now += 0.2
    assert await admitted(simulator, 3) == 1
    simulator.now += 600
    assert await admitted(simulator, 8) == 5
    assert (await simulator.stats())["statuses"] == {"200": 11, "429": 8}


async def test_jitter_is_forgiven_but_a_faster_pace_is_not(start_simulator):
    simulator = start_simulator(rpm=60)
    outcomes = []
    for arrival in (0, 0.96, 1.92, 2.88):
        simulator.now = arrival
        outcomes.append((await chat(simulator)).status_code)
    assert outcomes == [200, 200, 200, 429]


async def test_a_call_passes_once_its_retry_after_is_over_and_not_before(start_simulator):
    simulator = start_simulator(rpm=6)
    await chat(simulator)
    with pytest.raises(openai.RateLimitError) as refused:
        await simulator.openai.chat.completions.create(**TEN_TOKENS)
    headers = refused.value.response.headers
    assert (refused.value.code, refused.value.type) == ("rate_limit_exceeded", "requests")
    assert (headers["retry-after"], headers["x-ratelimit-remaining-requests"]) == ("10", "0")
    wait = int(headers["retry-after-ms"]) / 1000
    simulator.now = wait - 0.01
    assert await admitted(simulator, 1) == 0
    simulator.now = wait
    assert await admitted(simulator, 1) == 1


async def test_openai_charges_the_cap_of_every_choice_on_arrival_and_never_refunds(start_simulator):
    simulator = start_simulator(tpm=1000)
    assert (await chat(simulator, max_tokens=300, n=2)).headers["x-ratelimit-remaining-tokens"] == "390"
    refused = await chat(simulator, max_tokens=500)
    assert (refused.status_code, refused.json()["error"]["type"]) == (429, "tokens")
    assert (await simulator.stats())["charged_tokens"] == 610


async def test_without_a_cap_the_output_is_charged_as_it_is_generated(start_simulator):
    simulator = start_simulator(tpm=1000)
    await chat(simulator, simulate={"output_tokens": 100})
    assert (await chat(simulator)).headers["x-ratelimit-remaining-tokens"] == "880"


async def test_anthropic_reserves_no_output_but_its_debt_must_be_waited_off(start_simulator):
    simulator = start_simulator(tpm=600)
    assert (await message(simulator, output_tokens=690)).status_code == 200
    with pytest.raises(anthropic.RateLimitError) as refused:
        await simulator.anthropic.messages.create(**TEN_TOKENS, max_tokens=1)
    assert refused.value.response.headers["retry-after"] == "11"
    simulator.now += 11
    assert (await message(simulator, output_tokens=1)).status_code == 200


async def test_a_request_larger_than_the_whole_limit_is_not_invited_back(start_simulator):
    refused = await chat(start_simulator(tpm=100), max_tokens=91)
    assert refused.status_code == 429
    assert refused.json()["error"]["message"].startswith("Request too large")
    assert "retry-after" not in refused.headers


async def test_a_call_refused_by_one_limit_takes_nothing_from_the_other(start_simulator):
    simulator = start_simulator(rpm=60, tpm=100_000)
    await chat(simulator, max_tokens=90)
    refused = await chat(simulator, max_tokens=5000)
    assert (refused.status_code, refused.headers["x-ratelimit-remaining-tokens"]) == (429, "99900")


async def test_counting_tokens_is_outside_the_limits(start_simulator):
    simulator = start_simulator(rpm=1)
    await chat(simulator)
    assert (await simulator.anthropic.messages.count_tokens(**TEN_TOKENS)).input_tokens == 10


async def test_each_provider_reports_limits_in_its_own_headers(start_simulator):
    def limits(response):
        return {name: value for name, value in response.headers.items() if "ratelimit" in name}

    simulator = start_simulator(rpm=600, tpm=6000)
    assert limits(await chat(simulator, max_tokens=854)) == {
        "x-ratelimit-limit-requests": "600",
        "x-ratelimit-remaining-requests": "599",
        "x-ratelimit-reset-requests": "100ms",
        "x-ratelimit-limit-tokens": "6000",
        "x-ratelimit-remaining-tokens": "5136",
        "x-ratelimit-reset-tokens": "8.64s",
    }
    assert limits(await message(simulator, output_tokens=1)) == {
        "anthropic-ratelimit-requests-limit": "600",
        "anthropic-ratelimit-requests-remaining": "598",
        "anthropic-ratelimit-requests-reset": "2027-01-15T08:00:01Z",
        "anthropic-ratelimit-tokens-limit": "6000",
        "anthropic-ratelimit-tokens-remaining": "5000",
        "anthropic-ratelimit-tokens-reset": "2027-01-15T08:00:09Z",
    }
