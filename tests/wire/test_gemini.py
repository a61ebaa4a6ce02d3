import json

import pytest

from gateway.model.errors import CallError, gateway_error
from gateway.wire.body import Body
from gateway.wire.errors import read_error
from gateway.wire.gemini.endpoint import gemini_endpoint
from gateway.wire.gemini.format import GeminiFormat
from gateway.wire.reply import ReportedError
from gateway.wire.request import AttemptSettings
from gateway.wire.scan.input_size import InputScan
from gateway.wire.translate.translation import UntranslatableRequest
from gateway.wire.translate.translator import make_translator
from tests.wire.traffic import framed
from tests.wire.translators import PLAIN, Attempt, Said, gemini_chunk
from tests.wire.vendors import hear, sse_data


def gemini(fields=None, **options):
    return Attempt("gemini", "gemini", fields, **options)


def test_the_url_names_the_model_and_the_method():
    request = gemini_endpoint("org/llama:8b:streamGenerateContent", None).read_request(Body(b'{"contents": []}'))
    assert (request.model, request.stream) == ("org/llama:8b", True)
    assert gemini(stream=True, alt=None).translator.path == ":streamGenerateContent?alt=sse"
    assert not gemini().api.heartbeat.strip()
    with pytest.raises(CallError, match="does not serve"):
        gemini_endpoint("m:predictLongRunning", None)


def test_its_own_traffic_is_untouched():
    fields = {"brandNew": {"b": 10**30, "a": 1}, "generation_config": {"top_k": 3}}
    attempt = gemini(fields | {"model": "models/dearer", "gateway": {"user": "u"}})
    assert (
        attempt.translator.bodies(AttemptSettings("up"))[0].replace(b" ", b"")
        == json.dumps(PLAIN["gemini"] | fields).replace(" ", "").encode()
    )
    raw = json.dumps(Said(["a"], [{}], "b").whole("gemini"), indent=1).encode()
    assert attempt.receive(raw, ["<END>"]) == raw


@pytest.mark.parametrize("config", ["generationConfig", "generation_config"])
@pytest.mark.parametrize("cap", ["maxOutputTokens", "max_output_tokens"])
@pytest.mark.parametrize("value", [9000, "9000"])
def test_the_cap_is_read_and_lowered_in_either_spelling(config, cap, value):
    attempt = gemini({config: {cap: value, "candidate_count": 3}})
    assert (attempt.request.output_cap, attempt.request.choices) == (9000, 3)
    assert attempt.sent(cap=50) == PLAIN["gemini"] | {config: {cap: 50, "candidate_count": 3}}


@pytest.mark.parametrize(
    "fields",
    [
        {"generationConfig": {"maxOutputTokens": 1}, "generation_config": {"maxOutputTokens": 9000}},
        {"generationConfig": {"maxOutputTokens": 1, "max_output_tokens": 9000}},
        {"generationConfig": {"candidateCount": 1, "candidate_count": 8}},
        {"generationConfig": {"MaxOutputTokens": 9000}},
        {"generationConfig": [{"maxOutputTokens": 9000}]},
        {"generationConfig": {"maxOutputTokens": 0}},
        {"generationConfig": {"maxOutputTokens": "9e3"}},
    ],
)
def test_a_cap_that_could_be_read_two_ways_is_refused(fields):
    with pytest.raises(CallError) as refusal:
        gemini(fields)
    assert refusal.value.status == 400


def test_input_is_measured_by_its_text_and_not_by_encoded_data():
    def size(*parts, **more):
        return InputScan(Body(json.dumps({"contents": [{"parts": parts}], **more}).encode())).size().likely

    assert size({"text": "x" * 4000, "thoughtSignature": "A" * 9000}) == 1004
    assert size({"inline_data": {"data": "A" * 900_000}}) == 1604
    assert size({"functionResponse": {"response": {"id": "x" * 4000}}}) > 1000
    assert size(system_instruction={"parts": {"text": "x" * 4000}}) > 1000
    assert size(messages=[{"role": "user", "content": "x" * 4000}]) > 1000
    assert (
        GeminiFormat().first_user_text({"contents": [{"role": "model"}, {"parts": [{"text": "a"}, {"text": "b"}]}]})
        == "ab"
    )


def test_usage_counts_thoughts_and_tool_prompts_and_the_last_figure_wins():
    usage = {
        "promptTokenCount": 79,
        "toolUsePromptTokenCount": 21,
        "candidatesTokenCount": 50,
        "thoughtsTokenCount": 950,
    }
    attempt = gemini(stream=True)
    attempt.receive([gemini_chunk([{"text": "a"}], "STOP"), {"usageMetadata": usage}, {"usageMetadata": {}}])
    usage = attempt.reply_info.usage
    assert (usage.input_tokens, usage.output_tokens, usage.reasoning_tokens) == (100, 1000, 950)
    assert attempt.reply_info.usage_is_final


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-flash", 1), ("gemini-3-flash", 2)])
def test_searches_are_counted(model, searches, stream):
    attempt, reply = gemini(stream=stream), gemini_chunk([{"text": "a"}], "STOP") | {"modelVersion": model}
    reply["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["a", "b"]}
    attempt.receive([reply] if stream else reply)
    assert attempt.reply_info.usage.web_searches == searches


def test_each_candidate_stops_by_itself():
    pieces = [("a<E", 0), ("b<E", 1), ("ND>x", 0), ("y", 0), ("N", 1)]
    chunks = [
        *(gemini_chunk([{"text": text}], index=index) for text, index in pieces),
        gemini_chunk([], "MAX_TOKENS", 1),
    ]
    raw = gemini({"generationConfig": {"candidateCount": 2}}, stream=True).receive(chunks, ["<END>"])
    for index, wanted in enumerate([("a", "STOP"), ("b<EN", "MAX_TOKENS")]):
        own = [it for chunk in sse_data(raw) for it in chunk["candidates"] if it["index"] == index]
        assert (
            "".join(part["text"] for it in own for part in it["content"]["parts"]),
            own[-1]["finishReason"],
        ) == wanted


@pytest.mark.parametrize("provider", ["gemini", "chat"])
def test_without_alt_sse_a_stream_is_one_array_however_it_ends(provider):
    def attempt():
        return Attempt("gemini", provider, stream=True, alt=None)

    said, error = Said(["a", "b<END>c"]), gateway_error("provider_error", "broke")
    assert attempt().api.stream_type == "application/json"
    assert hear("gemini", attempt().receive(said), True).text == "ab<END>c"
    assert hear("gemini", attempt().receive(said, ["<END>"]), True).text == "ab"
    for count in (0, 2):
        failing = attempt()
        with pytest.raises(ReportedError):
            failing.receive([*said.pieces(provider)[:count], {"error": {"message": "x"}}])
        whole = json.loads(failing.relayed + failing.api.error_event(error, failing.relay.events_sent))
        assert whole[-1] == {"error": {"code": 502, "message": "broke", "status": "UNAVAILABLE"}}


@pytest.mark.parametrize("indent", [None, 2])
def test_an_error_without_framing_is_read(indent):
    error = json.dumps({"error": {"code": 503, "message": "busy", "status": "UNAVAILABLE"}}, indent=indent).encode()
    raw = framed(gemini_chunk([{"text": "a"}]), end="\r\n") + error
    with pytest.raises(ReportedError) as failure:
        gemini(stream=True).receive([raw[index : index + 1] for index in range(len(raw))])
    report = read_error(failure.value.body)
    assert (report.status, report.message) == (503, "busy")


def test_tokens_are_counted_by_gemini_for_the_targets_model_or_else_estimated():
    api, options = gemini_endpoint("m:countTokens", None), {"model": "up", "request_id": "r", "created": 1}
    request = api.read_request(Body(json.dumps({"generateContentRequest": {"model": "m", **PLAIN["gemini"]}}).encode()))
    counting = make_translator(api, request, "gemini", "p", **options)
    assert counting.path == ":countTokens" and b'"models/up"' in counting.bodies(AttemptSettings("up"))[0]
    with pytest.raises(UntranslatableRequest):
        make_translator(api, request, "chat", "p", **options)
    assert json.loads(api.estimated_count(InputScan(request.body).size().likely)) == {"totalTokens": 5}
