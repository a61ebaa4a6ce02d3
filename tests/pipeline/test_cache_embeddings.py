import asyncio
import base64
import json
import struct
from decimal import Decimal

import pytest

from tests.pipeline.test_cache import cached
from tests.support.replies import says_json


def vectors(*items):
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in items]
    return says_json({"object": "list", "model": "e", "data": data, "usage": {"prompt_tokens": 7}}, before=1)


def backwards(dimensions=1):
    """The vector of a is [1], of b [2], and of token ids their sum."""

    def answer(heard):
        inputs = heard.json["input"]
        inputs = [inputs] if isinstance(inputs, str) or isinstance(inputs[0], int) else inputs
        found = [[ord(one[0]) - 96 if isinstance(one, str) else sum(one)] * dimensions for one in inputs]
        if heard.json.get("encoding_format") == "base64":
            found = [base64.b64encode(struct.pack(f"<{dimensions}f", *vector)).decode() for vector in found]
        return vectors(*reversed(list(enumerate(found))))

    return answer


@pytest.fixture
async def gateway(rig):
    made = rig(cached())
    made.script("first", backwards())
    return made


async def embed(gateway, inputs, **fields):
    client = await gateway.call("embeddings", input=inputs, **fields)
    data = json.loads(client.text)["data"]
    assert [item["index"] for item in data] == list(range(len(data)))
    return client.record["cache"], [item["embedding"] for item in data]


async def test_a_batch_sends_only_its_distinct_misses(gateway):
    assert await embed(gateway, "b") == ("miss", [[2]])
    assert await embed(gateway, ["a  x", "b", "c", "a x"]) == ("miss", [[1], [2], [3], [1]])
    assert await embed(gateway, ["c", "a x", "b"]) == ("hit", [[3], [1], [2]])
    assert [heard.json["input"] for heard in gateway.heard] == ["b", ["a  x", "c"]]


async def test_token_ids_are_inputs_too(gateway):
    assert await embed(gateway, [1, 2]) == ("miss", [[3]])
    assert await embed(gateway, [[5], [1, 2]]) == ("miss", [[5], [3]])
    assert gateway.heard[1].json["input"] == [[5]]


async def test_the_encoding_and_the_dimensions_are_in_the_key(gateway):
    gateway.script("first", backwards(2))
    asks = [{}, {"dimensions": 2}, {"dimensions": 2, "encoding_format": "base64"}]
    for expected in ("miss", "hit"):
        assert [(await embed(gateway, "a", **fields))[0] for fields in asks] == [expected] * 3


async def test_what_the_inputs_save_adds_up_to_what_their_batch_cost(gateway):
    miss = await gateway.call("embeddings", input=["a", "bb", "cccc"])
    hit, part = [await gateway.call("embeddings", input=inputs) for inputs in (["a"], ["bb", "cccc", "d"])]
    assert Decimal(hit.record["saved"]) + Decimal(part.record["saved"]) == Decimal(miss.record["cost"]) > 0
    assert (hit.record["cost"], part.record["input_tokens"]) == ("0", 7)
    assert json.loads((await gateway.call("embeddings", input=["a", "bb", "cccc"])).text) == json.loads(miss.text)


@pytest.mark.parametrize(
    "says",
    [
        vectors((0, [1, 1])),
        vectors((0, [1, 1]), (0, [2, 2])),
        vectors((1, [1, 1]), (2, [2, 2])),
        vectors((0, [1, 1]), (1, [2])),
        vectors((0, [1]), (1, [2])),
        vectors((0, [1, 1]), (1, [2, None])),
    ],
)
async def test_a_batch_that_does_not_fit_its_inputs_is_an_error_and_is_not_kept(gateway, says):
    gateway.script("first", says, backwards(2))
    client = await gateway.call("embeddings", input=["a", "b"], dimensions=2)
    assert (client.error, client.record["cost"]) == ((502, "provider_error"), "0.000014")
    assert await embed(gateway, ["a"], dimensions=2) == ("miss", [[1, 1]])


async def test_old_vectors_are_not_mixed_with_those_of_a_changed_model(gateway):
    await embed(gateway, "a")
    gateway.script("first", backwards(2))
    assert await embed(gateway, ["a", "b"]) == ("miss", [[1, 1], [2, 2]])
    assert await embed(gateway, "a") == ("hit", [[1, 1]])


async def test_identical_batches_at_once_make_one_provider_call(gateway):
    await embed(gateway, "b")
    results = await asyncio.gather(*(embed(gateway, ["a", "b"]) for _ in range(3)))
    assert (results, len(gateway.heard)) == ([(state, [[1], [2]]) for state in ("miss", "hit", "hit")], 2)
