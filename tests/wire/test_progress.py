import pytest

from gateway.wire.stream import StreamProgress


def gemini(**part):
    return "", {"candidates": [{"content": {"parts": [{"text": "word", **part}]}}]}


@pytest.mark.parametrize(
    ("event", "tokens"),
    [
        (gemini(), 2),
        (gemini(thought=True), 0),
        (("contentBlockDelta", {"delta": {"text": "word"}}), 2),
        (("contentBlockDelta", {"delta": {"toolUse": {"input": "[12]"}}}), 4),
        (("contentBlockDelta", {"delta": {"reasoningContent": {"text": "word"}}}), 0),
        (("content_block_delta", {"delta": {"partial_json": "[12]"}}), 4),
        (("response.function_call_arguments.delta", {"delta": "[12]"}), 4),
        (("", {"choices": [{"delta": {"tool_calls": [{"function": {"arguments": "[12]"}}]}}]}), 4),
        (("", {"choices": [{"delta": {"content": "\ud83d"}}]}), 3),
    ],
)
def test_text_and_arguments_are_the_answer_and_reasoning_is_not(event, tokens):
    progress = StreamProgress()
    progress.note_event(*event)
    assert (progress.answer_tokens, progress.is_answering) == (tokens, tokens > 0)
