import math

import pytest


async def embed(simulator, given, model="any-model", **options):
    reply = await simulator.openai.embeddings.create(model=model, input=given, encoding_format="float", **options)
    return [item.embedding for item in reply.data]


async def test_a_vector_depends_on_its_input_and_model_alone(start_simulator):
    one, other = start_simulator(seed=1), start_simulator(seed=2)
    cat, dog = await embed(one, ["cat", "dog"])
    assert cat != dog
    assert await embed(other, "dog") == [dog]
    assert await embed(other, "dog", model="another-model") != [dog]


async def test_base64_holds_the_same_numbers_as_floats(simulator):
    # The SDK asks for base64 by default, and decodes it only after the point where strict validation would object.
    simulator.openai._strict_response_validation = False
    raw = await simulator.openai.embeddings.with_raw_response.create(model="any-model", input="cat")
    assert isinstance(raw.http_response.json()["data"][0]["embedding"], str)
    assert [raw.parse().data[0].embedding] == await embed(simulator, "cat")


@pytest.mark.parametrize(("options", "size"), [({}, 1536), ({"dimensions": 8}, 8)])
async def test_a_vector_has_unit_length_in_the_dimensions_asked_for(simulator, options, size):
    [vector] = await embed(simulator, "cat", **options)
    assert len(vector) == size
    assert math.hypot(*vector) == pytest.approx(1)


@pytest.mark.parametrize(("given", "vectors"), [([1, 2, 3], 1), ([[1, 2], [3]], 2)])
async def test_token_ids_are_counted_one_each(simulator, given, vectors):
    reply = await simulator.openai.embeddings.create(model="m", input=given, encoding_format="float")
    assert (len(reply.data), reply.usage.prompt_tokens) == (vectors, 3)
