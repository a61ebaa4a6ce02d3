"""Every caller's format on every provider's, judged by the vendors' own types."""

import json

import pytest

from gateway.wire.reply import ReportedError, TruncatedReply
from gateway.wire.translate.signatures import WRAPPED_PREFIX
from tests.wire.conversations import OPENING, calls_and_results, with_results
from tests.wire.translators import CALLERS, PAIRS, PROVIDERS, SIGNATURE, TRANSLATED, Attempt, Said
from tests.wire.vendors import check_request, hear

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
ARGUMENTS = [{"pattern": "é"}, {"pattern": "b"}]
CALLING = Said(["Check", "ing."], ARGUMENTS, thought="Let me see.")
FINISHES = {  # after calls, at the end, out of room, at a stop sequence
    "chat": ("tool_calls", "stop", "length", "stop"),
    "responses": ("completed", "completed", "incomplete", "completed"),
    "messages": ("tool_use", "end_turn", "max_tokens", "stop_sequence"),
    "gemini": ("STOP", "STOP", "MAX_TOKENS", "STOP"),
}


def first_turn(caller, provider, stream=False, said=CALLING, **options):
    attempt = Attempt(caller, provider, OPENING[caller], stream=stream, **options)
    return hear(caller, attempt.receive(said), stream)


@both_ways
@pytest.mark.parametrize(("caller", "provider"), PAIRS)
def test_a_tool_conversation_of_two_turns(caller, provider, stream):
    first = Attempt(caller, provider, OPENING[caller], stream=stream)
    check_request(provider, sent := first.sent())
    assert all(word in json.dumps(sent) for word in ("Be brief.", '"hi"', '"Search"', '"pattern"'))
    heard = hear(caller, first.receive(CALLING), stream)
    assert (heard.text, heard.thought, heard.finish) == ("Checking.", "Let me see.", FINISHES[caller][0])
    assert [call[1:] for call in heard.calls] == [("look", arguments) for arguments in ARGUMENTS]
    usage = first.reply_info.usage
    assert heard.usage == (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (100, 60, 20)
    assert first.reply_info.usage_is_final

    second = Attempt(caller, provider, with_results(caller, heard), stream=stream)
    check_request(provider, sent := second.sent())
    calls, results = calls_and_results(provider, sent)
    assert [json.loads(it) if isinstance(it, str) else it for _, it in calls] == ARGUMENTS
    assert [call[0] for call in calls] == [result[0] for result in results]
    assert "found é" in str(results[0]) and "found b" in str(results[1])
    assert WRAPPED_PREFIX not in json.dumps(sent)
    assert json.dumps(sent).count(SIGNATURE) == (0 if caller == provider == "chat" else 1)
    heard = hear(caller, second.receive(Said(["Do", "ne."])), stream)
    assert (heard.text, heard.calls, heard.finish) == ("Done.", [], FINISHES[caller][1])


@pytest.mark.parametrize(("caller", "provider"), PAIRS)
def test_a_signature_reaches_no_other_provider(caller, provider):
    history = with_results(caller, first_turn(caller, provider, owns_bare_signatures=False))
    for other in PROVIDERS:
        sent = Attempt(caller, other, history, issuer="other").sent()
        check_request(other, sent)
        assert SIGNATURE not in json.dumps(sent) and WRAPPED_PREFIX not in json.dumps(sent)
        calls, results = calls_and_results(other, sent)
        assert [call[0] for call in calls] == [result[0] for result in results] != []


@both_ways
@pytest.mark.parametrize("caller", CALLERS[1:])
def test_two_providers_of_the_callers_own_format_each_get_only_their_own_signatures(caller, stream):
    backup = {"issuer": "backup", "owns_bare_signatures": False}
    for issuing, other in (({}, backup), (backup, {})):
        history = with_results(caller, first_turn(caller, caller, stream, **issuing))
        assert SIGNATURE in json.dumps(Attempt(caller, caller, history, **issuing).sent())
        assert SIGNATURE not in (sent := json.dumps(Attempt(caller, caller, history, **other).sent()))
        assert WRAPPED_PREFIX not in sent


@both_ways
@pytest.mark.parametrize("caller", ["chat", "responses", "gemini"])
@pytest.mark.parametrize("thought", ["", "a" * 5000, "Très bien. "])
def test_claudes_thinking_returns_exactly_and_opens_its_turn(caller, thought, stream):
    heard = first_turn(caller, "messages", stream, Said(["Hm."], ARGUMENTS, thought))
    turn = Attempt(caller, "messages", with_results(caller, heard)).sent()["messages"][1]["content"]
    assert turn[0] == {"type": "thinking", "thinking": thought, "signature": SIGNATURE}
    assert [block["type"] for block in turn[1:]] == ["text", "tool_use", "tool_use"]


@pytest.mark.parametrize("caller", CALLERS)
def test_gemini_gets_a_placeholder_for_a_call_that_it_did_not_make(caller):
    history = with_results(caller, first_turn(caller, "converse"))
    parts = [part for turn in Attempt(caller, "gemini", history).sent()["contents"] for part in turn["parts"]]
    call = next(part for part in parts if "functionCall" in part or "function_call" in part)
    assert "skip_thought_signature_validator" in call.values()


@both_ways
@pytest.mark.parametrize(("caller", "provider"), PAIRS)
def test_a_stop_sequence_ends_the_answer_and_spares_reasoning(caller, provider, stream):
    said = Said(["one <", "b> two <E", "ND> three"], ARGUMENTS, thought="<END> in thought")
    attempt = Attempt(caller, provider, OPENING[caller], stream=stream)
    raw = attempt.receive(said, ["<END>"])
    heard = hear(caller, raw, stream)
    assert (heard.text, heard.thought, heard.calls) == ("one <b> two ", "<END> in thought", [])
    assert heard.finish == FINISHES[caller][3] and b"three" not in raw
    assert not stream or attempt.relay.stopped


@both_ways
@pytest.mark.parametrize(("caller", "provider"), PAIRS)
def test_an_answer_that_ran_out_of_room_says_so_and_keeps_its_held_text(caller, provider, stream):
    raw = Attempt(caller, provider, stream=stream).receive(Said(["a <", "EN"], out_of_room=True), ["<END>"])
    heard = hear(caller, raw, stream)
    assert (heard.text, heard.finish, heard.usage) == ("a <EN", FINISHES[caller][2], (100, 60, 20))


@pytest.mark.parametrize(("caller", "provider"), PAIRS)
def test_a_stream_that_closes_early_is_a_failure(caller, provider):
    with pytest.raises(TruncatedReply):
        Attempt(caller, provider, stream=True).receive(Said(list("abcdefgh")).pieces(provider)[:6])


@pytest.mark.parametrize(("caller", "provider"), TRANSLATED)
def test_an_error_before_any_content_leaves_room_for_another_attempt(caller, provider):
    pieces = Said(["", "Hello"]).pieces(provider)
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}
    error = ("throttlingException", {"message": "busy"}) if provider == "converse" else error
    first_text = next(index for index, piece in enumerate(pieces) if "Hello" in str(piece))
    for count, has_content in ((first_text, False), (first_text + 1, True)):
        attempt = Attempt(caller, provider, stream=True)
        with pytest.raises(ReportedError, match="busy"):
            attempt.receive([*pieces[:count], error])
        assert attempt.relay.has_content == has_content


@pytest.mark.parametrize(("caller", "provider"), PAIRS)
def test_each_attempt_starts_from_the_untouched_request(caller, provider):
    attempt = Attempt(caller, provider, with_results(caller, first_turn(caller, "converse")))
    before, plain = json.dumps(dict(attempt.request.body.fields)), attempt.sent()
    capped = json.dumps(attempt.sent(cap=3210, stops=("<END>",)))
    assert "3210" in capped and ("<END>" in capped) == attempt.translator.takes_stops
    assert attempt.sent() == plain and json.dumps(dict(attempt.request.body.fields)) == before
