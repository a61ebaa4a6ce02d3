import json

import pytest
from openai.types import CreateEmbeddingResponse

from gateway.wire.reply import UnusableReply
from gateway.wire.request import AttemptSettings
from gateway.wire.translate.translation import UntranslatableRequest
from tests.wire.translators import Attempt, charged

TITAN, COHERE = ("converse", "amazon.titan-embed-text-v2:0"), ("converse", "cohere.embed-v4:0")
GEMINI, VERTEX = ("gemini", "gemini-embedding-001"), ("vertex_gemini", "text-embedding-005")
TARGETS = {  # the path, what is sent, the reply, and whether that reports tokens
    GEMINI: (
        ":batchEmbedContents",
        {
            "requests": [
                {"model": f"models/{GEMINI[1]}", "content": {"parts": [{"text": "hi"}]}, "outputDimensionality": 1}
            ]
        },
        {"embeddings": [{"values": [1.0]}]},
        False,
    ),
    VERTEX: (
        ":predict",
        {"instances": [{"content": "hi"}], "parameters": {"autoTruncate": False, "outputDimensionality": 1}},
        {"predictions": [{"embeddings": {"values": [1.0], "statistics": {"token_count": 7}}}]},
        True,
    ),
    TITAN: ("/invoke", {"inputText": "hi", "dimensions": 1}, {"embedding": [1.0], "inputTextTokenCount": 7}, True),
    COHERE: (
        "/invoke",
        {"texts": ["hi"], "input_type": "search_document", "truncate": "NONE", "output_dimension": 1},
        {"embeddings": {"float": [[1.0]]}},
        False,
    ),
}


def embed(target, max_requests=1, **fields):
    return Attempt("embeddings", target[0], fields, model=target[1], max_requests=max_requests)


@pytest.mark.parametrize("target", TARGETS)
def test_a_text_becomes_a_vector_of_the_asked_size_and_encoding(target):
    path, body, reply, reported = TARGETS[target]
    attempt = embed(target, dimensions=1)
    assert (attempt.translator.path, attempt.sent()) == (path, body)
    result = CreateEmbeddingResponse.model_validate_json(attempt.receive(reply))
    assert (result.data[0].embedding, result.usage.prompt_tokens) == ([1.0], 7 if reported else 11)
    assert attempt.reply_info.usage_is_final == reported
    assert json.loads(embed(target, encoding_format="base64").receive(reply))["data"][0]["embedding"] == "AACAPw=="
    with pytest.raises(UnusableReply, match="wrong length"):
        embed(target, dimensions=2).receive(reply)


def test_a_batch_is_split_where_the_provider_takes_one_text_at_a_time():
    attempt = embed(TITAN, max_requests=2, input=["a", "b"])
    assert [json.loads(body) for body in attempt.translator.bodies(AttemptSettings("up"))] == [
        {"inputText": it} for it in "ab"
    ]
    replies = [json.dumps({"embedding": [value], "inputTextTokenCount": 3}).encode() for value in (0.5, 0.25)]
    data = json.loads(attempt.translator.read_replies(replies, attempt.reply_info, charged))["data"]
    assert [(it["index"], it["embedding"]) for it in data] == [(0, [0.5]), (1, [0.25])]
    assert attempt.reply_info.usage.input_tokens == 6


def test_a_missing_vector_is_a_failure():
    with pytest.raises(UnusableReply, match="one vector for each"):
        embed(GEMINI, input=["a", "b"]).receive(TARGETS[GEMINI][2])


@pytest.mark.parametrize(
    ("target", "fields", "words"),
    [
        (GEMINI, {"input": [[11, 22, 33]]}, "`input` must be text"),
        (TITAN, {"input": ["a", "b"]}, "takes 1 in a call"),
        (("converse", "cohere.embed-english-v3"), {"dimensions": 9}, "`dimensions`"),
        (("messages", "claude"), {}, "`model`"),
    ],
)
def test_what_the_target_cannot_embed_is_refused(target, fields, words):
    with pytest.raises(UntranslatableRequest, match=words):
        embed(target, **fields)
